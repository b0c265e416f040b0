// Inference with the session's tensors in a Pool, beside ONNX Runtime's own arena:
// bench_onnxruntime MODEL...
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <filesystem>
#include <tensorheap/onnxruntime.hpp>

#include "../../examples/pool/must.hpp"
#include "../pool/interleave.hpp"

namespace {

namespace th = tensorheap;

/// A session and its inputs. Only the allocator differs between ours and the peer's.
class Model {
 public:
  Model(Ort::Env& env, const char* path, th::ort::Allocator* allocator) {
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(1);
    if (allocator != nullptr) must(allocator->install(env, options));
    session_ = Ort::Session(env, path, options);
    names_ = {session_.GetInputNames(), session_.GetOutputNames()};
    for (const std::string& name : names_.first) {
      const auto type = session_.GetInputTypeInfo(inputs_.size());
      const auto info = type.GetTensorTypeAndShapeInfo();
      const auto shape = info.GetShape();
      Ort::Value& value = inputs_.emplace_back(Ort::Value::CreateTensor(
          Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size(), info.GetElementType()));
      // An ordinary number as uint8, float16 and float32.
      std::fill_n(value.GetTensorMutableData<char>(), value.GetTensorSizeInBytes(), 0x3c);
      input_names_.push_back(name.c_str());
    }
    for (const std::string& name : names_.second) output_names_.push_back(name.c_str());
  }

  void operator()() const {
    session_.Run({}, input_names_.data(), inputs_.data(), inputs_.size(), output_names_.data(),
                 output_names_.size());
  }

 private:
  mutable Ort::Session session_{nullptr};
  std::pair<std::vector<std::string>, std::vector<std::string>> names_;
  std::vector<const char*> input_names_;
  std::vector<const char*> output_names_;
  std::vector<Ort::Value> inputs_;
};

}  // namespace

int main(int argc, char** argv) {
  auto client = must(th::connect());
  Ort::Env env(ORT_LOGGING_LEVEL_ERROR);
  for (const char* path : std::span(argv, argc).subspan(1)) {
    // Which cache sets a session's pages happen to fall in is worth a few percent by itself.
    for (int pair = 0; pair < 10; ++pair) {
      const auto pool = must(th::Pool::create(client));
      const auto allocator = must(th::ort::Allocator::create(*pool));
      interleave(std::filesystem::path(path).stem(), 20, 1, Model(env, path, allocator.get()),
                 Model(env, path, nullptr));
    }
  }
}
