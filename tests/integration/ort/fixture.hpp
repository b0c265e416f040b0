#pragma once

#include <gmock/gmock.h>
#include <onnxruntime_cxx_api.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>

#include "support/daemon.hpp"
#include "tensorheap/onnxruntime.hpp"

namespace tensorheap::testing {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

inline std::string from_environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) throw std::runtime_error(std::string(name) + " is not set");
  return value;
}

inline std::span<const std::byte> bytes_of(Ort::ConstValue value) {
  return {static_cast<const std::byte*>(value.GetTensorRawData()), value.GetTensorSizeInBytes()};
}

inline ino_t inode_of(const MemoryHandle& memory) {
  struct stat status{};
  fstat(must(memory.fd()), &status);
  return status.st_ino;
}

class Runtime : public ::testing::Test {
 public:
  Ort::Session load(const std::string& model, ort::Allocator* with) {
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(1);
    if (with != nullptr) must(with->install(env, options));
    return {env, (from_environment("MODELS") + '/' + model).c_str(), options};
  }

  Buffer floats(const std::vector<float>& values) {
    Buffer buffer = must(client.allocate(Tensor{{values.size()}, DType::float32}));
    std::ranges::copy(values, must(buffer.write()).as<float>().begin());
    return buffer;
  }
  static std::vector<float> values_of(const ReadView& view) {
    return {view.as<float>().begin(), view.as<float>().end()};
  }

  /// Whether a new process finds `expected` in the very same file.
  bool another_process_reads(const Buffer& buffer, std::uint64_t offset,
                             std::span<const std::byte> expected) {
    const std::string token = must(buffer.share());
    const ino_t inode = inode_of(buffer);
    const pid_t child = fork();
    if (child == 0) {
      Client other = daemon.connect();
      const Buffer same = must(other.open(token));
      const ReadView view = must(same.read());
      const bool equal =
          std::ranges::equal(view.bytes().subspan(offset, expected.size()), expected);
      _exit(equal && inode_of(same) == inode ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status == 0;
  }

  Daemon daemon;
  Client client = daemon.connect();
  std::unique_ptr<Pool> pool = must(Pool::create(client));
  Ort::Env env{ORT_LOGGING_LEVEL_FATAL};
  std::unique_ptr<ort::Allocator> allocator = must(ort::Allocator::create(*pool));
};

}  // namespace tensorheap::testing
