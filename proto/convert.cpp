#include "proto/convert.hpp"

#include "layout/lengths.hpp"
#include "layout/need_fields.hpp"

namespace tensorheap {
namespace {

void encode(const Tensor& tensor, v1::Tensor& out) {
  const auto& [scales, zero_points, axis] = tensor.quantization;
  const PlainShape shape = split_shape(tensor.shape);
  out.mutable_shape()->Add(shape.lengths.begin(), shape.lengths.end());
  out.set_varying_axes(shape.varying_axes);
  out.set_dtype(static_cast<v1::DType>(tensor.dtype));
  out.mutable_strides()->Add(tensor.strides.begin(), tensor.strides.end());
  out.mutable_scales()->Add(scales.begin(), scales.end());
  out.mutable_zero_points()->Add(zero_points.begin(), zero_points.end());
  out.set_axis(axis);
}

void encode(const Image& image, v1::Image& out) {
  out.set_format(image.format);
  out.set_width(at_most(image.width));
  out.set_height(at_most(image.height));
  out.set_width_varies(varies(image.width));
  out.set_height_varies(varies(image.height));
  for (const Plane& plane : image.planes) {
    out.add_offsets(plane.offset);
    out.add_strides(plane.stride);
  }
  out.set_modifier(image.modifier);
  out.set_color(static_cast<v1::Image::Color>(image.color));
  out.set_full_range(image.full_range);
  if (const auto format = find_format(image.format)) out.set_fourcc((*format)->drm_fourcc);
}

template <typename Repeated>
auto to_vector(const Repeated& values) {
  return std::vector<typename Repeated::value_type>(values.begin(), values.end());
}

/// Sets the tensor or the image of a Layout or a Field. False for a blob.
template <typename Message>
bool encode_array(const Layout& layout, Message& message) {
  if (const auto* tensor = std::get_if<Tensor>(&layout)) encode(*tensor, *message.mutable_tensor());
  if (const auto* image = std::get_if<Image>(&layout)) encode(*image, *message.mutable_image());
  return !std::holds_alternative<Blob>(layout);
}

Tensor decode(const v1::Tensor& in) {
  return {join_shape({to_vector(in.shape()), in.varying_axes()}),
          static_cast<DType>(in.dtype()),
          to_vector(in.strides()),
          {to_vector(in.scales()), to_vector(in.zero_points()), in.axis()}};
}

Image decode(const v1::Image& in) {
  Image image{in.format(),
              length_or_bound(in.width(), in.width_varies()),
              length_or_bound(in.height(), in.height_varies()),
              {},
              in.modifier(),
              static_cast<Color>(in.color()),
              in.full_range()};
  image.planes.resize(std::max(in.offsets_size(), in.strides_size()));
  for (int i = 0; i < in.offsets_size(); ++i) image.planes[i].offset = in.offsets(i);
  for (int i = 0; i < in.strides_size(); ++i) image.planes[i].stride = in.strides(i);
  return image;
}

Field decode(const v1::Field& in) {
  Field field{in.name(), Blob{in.blob_size()}, in.offset()};
  if (in.has_tensor()) field.layout = decode(in.tensor());
  if (in.has_image()) field.layout = decode(in.image());
  return field;
}

}  // namespace

v1::Layout to_proto(const Layout& layout) {
  v1::Layout message;
  if (encode_array(layout, message)) return message;
  message.mutable_blob()->set_size(byte_size(layout));
  for (const Field& field : fields_of(layout)) {
    v1::Field& out = *message.mutable_blob()->add_fields();
    out.set_name(field.name);
    out.set_offset(field.offset);
    if (!encode_array(field.layout, out)) out.set_blob_size(byte_size(field.layout));
  }
  return message;
}

Layout from_proto(const v1::Layout& layout) {
  if (layout.has_tensor()) return decode(layout.tensor());
  if (layout.has_image()) return decode(layout.image());
  Blob blob{layout.blob().size()};
  for (const v1::Field& field : layout.blob().fields()) blob.fields.push_back(decode(field));
  return blob;
}

v1::Needs to_proto(const Needs& needs) {
  v1::Needs message;
  message.mutable_heaps()->Add(needs.heaps.begin(), needs.heaps.end());
  for_each_field(need_fields, [&](const auto& field) { field.set(message, field.in(needs)); });
  return message;
}

Needs from_proto(const v1::Needs& needs) {
  Needs out{.heaps = to_vector(needs.heaps())};
  for_each_field(need_fields, [&](const auto& field) {
    auto& value = field.in(out);
    value = static_cast<std::remove_reference_t<decltype(value)>>(field.get(needs));
  });
  return out;
}

v1::Traits to_proto(const Traits& traits) {
  v1::Traits message;
  message.set_kind(static_cast<v1::Traits::Kind>(traits.kind));
  message.set_contiguous(traits.contiguous);
  message.set_below_4gib(traits.below_4gib);
  message.set_cached(traits.cached);
  message.set_needs_sync(traits.needs_sync);
  if (traits.device_uuid != Traits{}.device_uuid) {
    message.set_device_uuid(std::string(traits.device_uuid.begin(), traits.device_uuid.end()));
  }
  message.set_memory_type(traits.memory_type);
  return message;
}

Traits from_proto(const v1::Traits& traits) {
  Traits out{static_cast<MemoryKind>(traits.kind()), traits.contiguous(), traits.below_4gib(),
             traits.cached(), traits.needs_sync()};
  if (traits.device_uuid().size() == out.device_uuid.size()) {
    std::ranges::copy(traits.device_uuid(), out.device_uuid.begin());
  }
  out.memory_type = traits.memory_type();
  return out;
}

v1::Error to_proto(const Error& error) {
  v1::Error message;
  message.set_code(static_cast<std::uint32_t>(error.code));
  message.set_message(error.message);
  return message;
}

}  // namespace tensorheap
