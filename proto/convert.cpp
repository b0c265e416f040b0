#include "proto/convert.hpp"

#include "layout/need_fields.hpp"

namespace tensorheap {
namespace {

void encode(const Blob& blob, v1::Layout& message) { message.mutable_blob()->set_size(blob.size); }

void encode(const Tensor& tensor, v1::Layout& message) {
  const auto& [scales, zero_points, axis] = tensor.quantization;
  v1::Tensor& out = *message.mutable_tensor();
  out.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
  out.set_dtype(static_cast<v1::DType>(tensor.dtype));
  out.mutable_strides()->Add(tensor.strides.begin(), tensor.strides.end());
  out.mutable_scales()->Add(scales.begin(), scales.end());
  out.mutable_zero_points()->Add(zero_points.begin(), zero_points.end());
  out.set_axis(axis);
}

void encode(const Image& image, v1::Layout& message) {
  v1::Image& out = *message.mutable_image();
  out.set_format(image.format);
  out.set_width(image.width);
  out.set_height(image.height);
  for (const Plane& plane : image.planes) {
    out.add_offsets(plane.offset);
    out.add_strides(plane.stride);
  }
  out.set_modifier(image.modifier);
  if (const auto format = find_format(image.format)) out.set_fourcc((*format)->drm_fourcc);
}

template <typename Repeated>
auto to_vector(const Repeated& values) {
  return std::vector<typename Repeated::value_type>(values.begin(), values.end());
}

}  // namespace

v1::Layout to_proto(const Layout& layout) {
  v1::Layout message;
  std::visit([&](const auto& kind) { encode(kind, message); }, layout);
  return message;
}

Layout from_proto(const v1::Layout& layout) {
  if (layout.has_tensor()) {
    const v1::Tensor& in = layout.tensor();
    return Tensor{to_vector(in.shape()),
                  static_cast<DType>(in.dtype()),
                  to_vector(in.strides()),
                  {to_vector(in.scales()), to_vector(in.zero_points()), in.axis()}};
  }
  if (layout.has_image()) {
    const v1::Image& in = layout.image();
    Image image{in.format(), in.width(), in.height(), {}, in.modifier()};
    image.planes.resize(std::max(in.offsets_size(), in.strides_size()));
    for (int i = 0; i < in.offsets_size(); ++i) image.planes[i].offset = in.offsets(i);
    for (int i = 0; i < in.strides_size(); ++i) image.planes[i].stride = in.strides(i);
    return image;
  }
  return Blob{layout.blob().size()};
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
  return message;
}

Traits from_proto(const v1::Traits& traits) {
  return {static_cast<MemoryKind>(traits.kind()), traits.contiguous(), traits.below_4gib(),
          traits.cached(), traits.needs_sync()};
}

v1::Error to_proto(const Error& error) {
  v1::Error message;
  message.set_code(static_cast<std::uint32_t>(error.code));
  message.set_message(error.message);
  return message;
}

}  // namespace tensorheap
