#include "api.hpp"

#include <algorithm>
#include <array>

#include "error/fail.hpp"

namespace tensorheap::ort {
namespace {

using TypePair = std::pair<DType, ONNXTensorElementDataType>;
constexpr auto type_pairs = std::to_array<TypePair>({
    {DType::uint8, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8},
    {DType::int8, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8},
    {DType::uint16, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16},
    {DType::int16, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16},
    {DType::uint32, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32},
    {DType::int32, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32},
    {DType::uint64, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64},
    {DType::int64, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64},
    {DType::float16, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16},
    {DType::bfloat16, ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16},
    {DType::float32, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT},
    {DType::float64, ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE},
    {DType::boolean, ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL},
    {DType::complex64, ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX64},
    {DType::complex128, ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX128},
    {DType::float8_e4m3fn, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E4M3FN},
    {DType::float8_e4m3fnuz, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E4M3FNUZ},
    {DType::float8_e5m2, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E5M2},
    {DType::float8_e5m2fnuz, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E5M2FNUZ},
});

const OrtApi* loaded_api() {
  static const OrtApi* const loaded = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  return loaded;
}

Result<> read_type(const OrtTypeInfo* type, Port& port) {
  const OrtTensorTypeAndShapeInfo* tensor = nullptr;
  TH_TRY(check(api().CastTypeInfoToTensorInfo(type, &tensor)));
  if (tensor == nullptr) return {};
  ONNXTensorElementDataType element{};
  std::size_t rank = 0;
  TH_TRY(check(api().GetTensorElementType(tensor, &element)));
  TH_TRY(check(api().GetDimensionsCount(tensor, &rank)));
  const auto* pair = std::ranges::find(type_pairs, element, &TypePair::second);
  if (pair != type_pairs.end()) port.dtype = pair->first;
  port.shape.resize(rank);
  return check(api().GetDimensions(tensor, port.shape.data(), rank));
}

Result<Ports> read_ports(const OrtSession* session, const char* direction, auto get_count,
                         auto get_name, auto get_type) {
  TH_TRY(check_version());
  if (session == nullptr) return fail(Code::invalid_argument, "the session is null");
  OrtAllocator* strings = nullptr;
  std::size_t count = 0;
  TH_TRY(check(api().GetAllocatorWithDefaultOptions(&strings)));
  TH_TRY(check((api().*get_count)(session, &count)));
  Ports ports{direction};
  for (std::size_t index = 0; index < count; ++index) {
    char* name = nullptr;
    TH_TRY(check((api().*get_name)(session, index, strings, &name)));
    ports.all.push_back({name, concat(direction, ' ', quote(name))});
    strings->Free(strings, name);
    OrtTypeInfo* type = nullptr;
    TH_TRY(check((api().*get_type)(session, index, &type)));
    TH_TRY(read_type(Owned<OrtTypeInfo>(type).get(), ports.all.back()));
  }
  return ports;
}

/// "float32[?,3,224,224]".
std::string type_text(const Port& port) {
  std::vector<std::string> lengths;
  lengths.reserve(port.shape.size());
  for (const std::int64_t length : port.shape) lengths.push_back(length < 0 ? "?" : concat(length));
  return concat(to_string(*port.dtype), '[', join(lengths, ","), ']');
}

Failure fail_not_a_tensor(const Port& port) {
  return fail(Code::unsupported, port.label, " is not a tensor of numbers of a byte or more, so ",
              "it cannot live in a buffer");
}

Result<Tensor> tensor_of_image(const Image& image) {
  const auto planes = plane_geometry(image);
  if (planes.size() != 1 || image.modifier != 0 || planes[0].offset != 0) {
    return fail(Code::layout_mismatch, "it is not one linear plane at offset 0");
  }
  const PlaneGeometry& plane = planes[0];
  if (plane.stride != plane.row_bytes()) {
    return fail(Code::layout_mismatch, "its rows of ", plane.row_bytes(), " bytes are padded to ",
                plane.stride, ". Ask for needs.packed_rows");
  }
  return Tensor{{plane.rows, plane.columns, plane.channels}, plane.sample};
}

Result<Tensor> tensor_of_tensor(const Tensor& tensor) {
  std::uint64_t step = element_size(tensor.dtype);
  if (!tensor.strides.empty() && tensor.strides.size() != tensor.shape.size()) {
    return fail(Code::layout_mismatch, "it needs one stride for each axis");
  }
  if (byte_size(tensor) == 0) return Tensor{tensor.shape, tensor.dtype};
  for (std::size_t axis = tensor.strides.size(); axis-- > 0; step *= tensor.shape[axis]) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != step) {
      return fail(Code::layout_mismatch,
                  "it is padded or not row-major. Ask for needs.packed_rows");
    }
  }
  return Tensor{tensor.shape, tensor.dtype};
}

Result<Tensor> fit_to_port(const Port& port, const Layout& layout) {
  if (varies(layout) || !fields_of(layout).empty()) {
    return fail(Code::layout_mismatch, "it is not one array of a known size");
  }
  if (const auto* blob = std::get_if<Blob>(&layout)) {
    auto tensor = port.layout({});
    if (!tensor) return fail(Code::layout_mismatch, "a blob does not give the open lengths");
    if (byte_size(*tensor) > blob->size) {
      return fail(Code::layout_mismatch, "it takes ", byte_size(*tensor), " bytes");
    }
    return tensor;
  }
  const auto* image = std::get_if<Image>(&layout);
  TH_ASSIGN(Tensor tensor,
            image ? tensor_of_image(*image) : tensor_of_tensor(std::get<Tensor>(layout)));
  if (tensor.dtype != port.dtype) return fail(Code::layout_mismatch, "the types differ");
  if (port.shape.empty()) return tensor;

  if (tensor.shape.size() < port.shape.size()) {
    tensor.shape.insert(tensor.shape.begin(), port.shape.size() - tensor.shape.size(), 1);
  }
  const auto agree = [](std::uint64_t length, std::int64_t wanted) {
    return wanted < 0 || length == static_cast<std::uint64_t>(wanted);
  };
  if (!std::ranges::equal(tensor.shape, port.shape, agree)) {
    return fail(Code::layout_mismatch, "the shapes differ");
  }
  return tensor;
}

Result<Tensor> layout_among(const Result<Ports>& ports, const std::string& name,
                            const std::vector<std::uint64_t>& open_lengths) {
  TH_TRY(ports);
  TH_ASSIGN(const std::size_t index, ports->find(name));
  return ports->all[index].layout(open_lengths);
}

}  // namespace

Result<> check_version() {
  if (loaded_api() != nullptr) return {};
  return fail(Code::unsupported, "ONNX Runtime ", OrtGetApiBase()->GetVersionString(),
              " was loaded, and this adapter was built for 1.", ORT_API_VERSION, " or later");
}

const OrtApi& api() { return *loaded_api(); }

Result<> check(OrtStatus* status) {
  if (status == nullptr) return {};
  const bool our_fault = api().GetErrorCode(status) == ORT_INVALID_ARGUMENT;
  Failure failure = fail(our_fault ? Code::invalid_argument : Code::system,
                         "ONNX Runtime: ", printable(api().GetErrorMessage(status)));
  api().ReleaseStatus(status);
  return failure;
}

Result<Owned<OrtMemoryInfo>> cpu_memory_info() {
  TH_TRY(check_version());
  OrtMemoryInfo* info = nullptr;
  // RegisterAllocator refuses OrtArenaAllocator, even for an allocator that is an arena.
  TH_TRY(check(api().CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &info)));
  return Owned<OrtMemoryInfo>(info);
}

ONNXTensorElementDataType to_onnx(DType dtype) {
  const auto* pair = std::ranges::find(type_pairs, dtype, &TypePair::first);
  return pair != type_pairs.end() ? pair->second : ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
}

Result<Tensor> Port::interpret(const Layout& given) const {
  if (!dtype) return fail_not_a_tensor(*this);
  auto tensor = fit_to_port(*this, given);
  if (tensor) return tensor;
  return fail(Code::layout_mismatch, "cannot bind ", to_string(given), " as ", label, ", which is ",
              type_text(*this), ": ", tensor.error().message);
}

bool Port::has_fixed_shape() const { return !shape.empty() && std::ranges::min(shape) >= 0; }

Result<Tensor> Port::layout(const std::vector<std::uint64_t>& open_lengths) const {
  if (!dtype) return fail_not_a_tensor(*this);
  const auto open = std::ranges::count_if(shape, [](std::int64_t length) { return length < 0; });
  if (open != std::ssize(open_lengths)) {
    return fail(Code::invalid_argument, label, " is ", type_text(*this), ", so it needs ", open,
                " open lengths, not ", open_lengths.size());
  }
  Tensor tensor{.dtype = *dtype};
  auto next = open_lengths.begin();
  for (const std::int64_t length : shape) tensor.shape.push_back(length < 0 ? *next++ : length);
  return tensor;
}

std::vector<std::string> Ports::names() const {
  std::vector<std::string> names(all.size());
  std::ranges::transform(all, names.begin(), &Port::name);
  return names;
}

Result<std::size_t> Ports::find(const std::string& name) const {
  const auto found = std::ranges::find(all, name, &Port::name);
  if (found != all.end()) return found - all.begin();
  return fail(Code::not_found, "the model has no ", direction, ' ', quote(name), ". Its ",
              direction, "s are: ", printable(join(names())));
}

Result<Ports> inputs_of(const OrtSession* session) {
  return read_ports(session, "input", &OrtApi::SessionGetInputCount, &OrtApi::SessionGetInputName,
                    &OrtApi::SessionGetInputTypeInfo);
}

Result<Ports> outputs_of(const OrtSession* session) {
  return read_ports(session, "output", &OrtApi::SessionGetOutputCount,
                    &OrtApi::SessionGetOutputName, &OrtApi::SessionGetOutputTypeInfo);
}

Result<Tensor> input_layout(const OrtSession* session, const std::string& name,
                            const std::vector<std::uint64_t>& open_lengths) {
  return layout_among(inputs_of(session), name, open_lengths);
}

Result<Tensor> output_layout(const OrtSession* session, const std::string& name,
                             const std::vector<std::uint64_t>& open_lengths) {
  return layout_among(outputs_of(session), name, open_lengths);
}

}  // namespace tensorheap::ort
