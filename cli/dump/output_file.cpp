#include "dump/output_file.hpp"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "error/fail.hpp"

namespace tensorheap::cli {

OutputFile::~OutputFile() {
  if (file_ != nullptr) std::fclose(file_);
  if (!draft_.empty()) unlink(draft_.c_str());
}

Result<> OutputFile::open(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  path_ = path;
  if (path == "-") {
    if (isatty(STDOUT_FILENO) != 0) {
      return fail(Code::invalid_argument, "will not write binary data to a terminal. Name a file");
    }
    file_ = stdout;
  } else if (const auto status = fs::symlink_status(path, ignored);
             fs::exists(status) && !fs::is_regular_file(status)) {
    file_ = std::fopen(path.c_str(), "we");
  } else {
    std::string draft = fs::path(path).replace_filename(".tensorheap-XXXXXX");
    if (const int fd = mkstemp(draft.data()); fd >= 0) {
      draft_ = draft;
      file_ = fdopen(fd, "w");
    }
  }
  if (file_ == nullptr) return fail_errno("cannot write ", quote(path));
  return {};
}

void OutputFile::write(std::span<const std::byte> bytes) {
  if (error_ != 0 || bytes.empty()) return;
  if (std::fwrite(bytes.data(), bytes.size(), 1, file_) != 1) error_ = errno;
}

Result<> OutputFile::finish() {
  if (std::fclose(std::exchange(file_, nullptr)) != 0 && error_ == 0) error_ = errno;
  if (error_ == EPIPE) std::_Exit(128 + SIGPIPE);
  if (error_ == 0 && !draft_.empty() && std::rename(draft_.c_str(), path_.c_str()) != 0) {
    error_ = errno;
  }
  if (error_ != 0) return fail_with_errno(error_, "cannot write " + quote(path_));
  draft_.clear();
  return {};
}

}  // namespace tensorheap::cli
