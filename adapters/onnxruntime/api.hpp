// ONNX Runtime's C API, with its errors as Results and its types as ours.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensorheap/onnxruntime.hpp"

namespace tensorheap::ort {

/// Fails if the library that was loaded is older than the headers of the build.
[[nodiscard]] Result<> check_version();
/// Needs check_version().
[[nodiscard]] const OrtApi& api();
/// Frees `status`.
[[nodiscard]] Result<> check(OrtStatus* status);

struct Releaser {
  void operator()(OrtValue* value) const { api().ReleaseValue(value); }
  void operator()(OrtIoBinding* binding) const { api().ReleaseIoBinding(binding); }
  void operator()(OrtMemoryInfo* info) const { api().ReleaseMemoryInfo(info); }
  void operator()(OrtTypeInfo* info) const { api().ReleaseTypeInfo(info); }
  void operator()(OrtTensorTypeAndShapeInfo* info) const {
    api().ReleaseTensorTypeAndShapeInfo(info);
  }
};
template <typename T>
using Owned = std::unique_ptr<T, Releaser>;

[[nodiscard]] Result<Owned<OrtMemoryInfo>> cpu_memory_info();

[[nodiscard]] ONNXTensorElementDataType to_onnx(DType dtype);

/// An input or output of a model.
struct Port {
  std::string name;
  /// `input "x"`.
  std::string label;
  /// Unset for what cannot live in a buffer: strings, sequences, maps and types that we lack.
  std::optional<DType> dtype;
  /// Negative where the model leaves a length open. Empty for a scalar, and for an open rank.
  std::vector<std::int64_t> shape;

  [[nodiscard]] bool has_fixed_shape() const;
  /// The tensor that `layout` is to this port.
  [[nodiscard]] Result<Tensor> interpret(const Layout& layout) const;
  [[nodiscard]] Result<Tensor> layout(const std::vector<std::uint64_t>& open_lengths) const;
};

struct Ports {
  /// "input" or "output".
  std::string direction;
  std::vector<Port> all;
  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] Result<std::size_t> find(const std::string& name) const;
};

[[nodiscard]] Result<Ports> inputs_of(const OrtSession* session);
[[nodiscard]] Result<Ports> outputs_of(const OrtSession* session);

}  // namespace tensorheap::ort
