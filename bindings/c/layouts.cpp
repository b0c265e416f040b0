// Layouts, both ways.
#include <algorithm>
#include <cstring>

#include "convert.hpp"

namespace tensorheap::c {
namespace {

static_assert(TENSORHEAP_MAX_RANK == max_rank && TENSORHEAP_MAX_PLANES == max_planes &&
              TENSORHEAP_MAX_FIELDS == max_fields);
static_assert(TENSORHEAP_UP_TO == static_cast<std::uint64_t>(UpTo{0}) &&
              TENSORHEAP_UP_TO_PIXELS == static_cast<std::uint32_t>(UpTo{0}));

/// Where a record's fields are: in the program's array, or in a Layout of ours. A tensorheap_layout
/// is returned by value and so cannot grow. This lies in its `shape`, beyond a `rank` of 0, where a
/// program that knows no records carries it along unread.
struct RecordFields {
  const tensorheap_field* given = nullptr;
  const Field* own = nullptr;
  std::size_t count = 0;
};
static_assert(sizeof(RecordFields) <= sizeof(tensorheap_layout::shape));

void store(const RecordFields& fields, tensorheap_layout& layout) {
  layout.kind = TENSORHEAP_RECORD;
  std::memcpy(layout.shape, &fields, sizeof fields);
}

RecordFields fields_in(const tensorheap_layout* layout) {
  RecordFields fields;
  if (layout == nullptr || layout->kind != TENSORHEAP_RECORD || layout->rank != 0) return fields;
  std::memcpy(static_cast<void*>(&fields), layout->shape, sizeof fields);
  return fields.given != nullptr || fields.own != nullptr ? fields : RecordFields{};
}

/// An image's color lies in its `shape` too. Older programs may have left anything there, so it
/// counts only after this mark.
constexpr std::uint64_t color_mark = 0x7468'636F'6C6F'7221;

bool has_color(const tensorheap_layout* layout) {
  return layout != nullptr && layout->kind == TENSORHEAP_IMAGE && layout->shape[0] == color_mark;
}

Result<Layout> read_record(const tensorheap_layout& in) {
  const auto [given, own, count] = fields_in(&in);
  if (count == 0) {
    return fail(Code::invalid_argument,
                "a record has no fields. Make it with tensorheap_record(), of one field or more");
  }
  if (count > max_fields) {
    return fail(Code::too_large, "a record has ", count, " fields; the limit is ", max_fields);
  }
  if (own != nullptr) return Blob{in.size, {own, own + count}};
  Blob record{in.size};
  for (const tensorheap_field& field : std::span(given, count)) {
    TH_REQUIRE(field.name);
    if (field.layout.kind == TENSORHEAP_RECORD) {
      return fail(Code::invalid_argument, "field ", quote(field.name),
                  " is a record, and records do not nest");
    }
    TH_ASSIGN(Layout layout, from_c(&field.layout));
    record.fields.push_back({field.name, std::move(layout), field.offset});
  }
  return record;
}

Result<Layout> read_tensor(const tensorheap_layout& in) {
  if (in.rank > max_rank) {
    return fail(Code::too_large, "a tensor has rank ", in.rank, "; the limit is ", max_rank);
  }
  if (in.scale_count > max_quantization_channels) {
    return fail(Code::too_large, "scale_count is ", in.scale_count, "; the limit is ",
                max_quantization_channels);
  }
  Tensor tensor{{in.shape, in.shape + in.rank}, static_cast<DType>(in.dtype)};
  if (std::any_of(in.strides, in.strides + in.rank, [](auto stride) { return stride != 0; })) {
    tensor.strides.assign(in.strides, in.strides + in.rank);
  }
  if (in.scale_count != 0) {
    if (in.scales == nullptr) return fail_null("layout->scales");
    tensor.quantization.scales.assign(in.scales, in.scales + in.scale_count);
    tensor.quantization.axis = in.quantization_axis;
    if (in.zero_points != nullptr) {
      tensor.quantization.zero_points.assign(in.zero_points, in.zero_points + in.scale_count);
    }
  }
  return tensor;
}

Result<Layout> read_image(const tensorheap_layout& in) {
  if (in.format == nullptr) return fail_null("layout->format");
  if (in.plane_count > max_planes) {
    return fail(Code::too_large, "an image has ", in.plane_count, " planes; the limit is ",
                max_planes);
  }
  Image image{.format = in.format,
              .width = in.width,
              .height = in.height,
              .modifier = in.modifier,
              .color = static_cast<Color>(tensorheap_layout_color(&in)),
              .full_range = tensorheap_layout_full_range(&in)};
  for (std::size_t plane = 0; plane < in.plane_count; ++plane) {
    image.planes.push_back({in.plane_offsets[plane], in.plane_strides[plane]});
  }
  return image;
}

}  // namespace

Result<Layout> from_c(const tensorheap_layout* layout) {
  TH_REQUIRE(layout);
  switch (layout->kind) {
    case TENSORHEAP_BLOB:
      return Blob{layout->size};
    case TENSORHEAP_TENSOR:
      return read_tensor(*layout);
    case TENSORHEAP_IMAGE:
      return read_image(*layout);
    case TENSORHEAP_RECORD:
      return read_record(*layout);
    default:
      return fail(Code::invalid_argument, "a layout's `kind` is ", layout->kind,
                  ". Use TENSORHEAP_BLOB, TENSORHEAP_TENSOR or TENSORHEAP_IMAGE, ",
                  "or tensorheap_record()");
  }
}

tensorheap_layout to_c(const Layout& layout) {
  tensorheap_layout out{.size = byte_size(layout)};
  if (const auto fields = fields_of(layout); !fields.empty()) {
    store({.own = fields.data(), .count = fields.size()}, out);
  } else if (const auto* tensor = std::get_if<Tensor>(&layout)) {
    const auto& [scales, zero_points, axis] = tensor->quantization;
    out.kind = TENSORHEAP_TENSOR;
    out.dtype = static_cast<std::uint32_t>(tensor->dtype);
    out.rank = static_cast<std::uint32_t>(tensor->shape.size());
    std::ranges::copy(tensor->shape, out.shape);
    std::ranges::copy(tensor->strides, out.strides);
    out.scales = scales.empty() ? nullptr : scales.data();
    out.zero_points = zero_points.empty() ? nullptr : zero_points.data();
    out.scale_count = static_cast<std::uint32_t>(scales.size());
    out.quantization_axis = axis;
  } else if (const auto* image = std::get_if<Image>(&layout)) {
    out.kind = TENSORHEAP_IMAGE;
    out.format = image->format.c_str();
    out.width = image->width;
    out.height = image->height;
    out.modifier = image->modifier;
    if (image->color != Color::unknown || image->full_range) {
      tensorheap_layout_set_color(&out, static_cast<std::uint32_t>(image->color),
                                  image->full_range);
    }
    for (const Plane& plane : image->planes) {
      out.plane_offsets[out.plane_count] = plane.offset;
      out.plane_strides[out.plane_count++] = plane.stride;
    }
  }
  return out;
}

}  // namespace tensorheap::c

tensorheap_layout tensorheap_record(const tensorheap_field* fields, size_t count) {
  tensorheap_layout layout{};
  tensorheap::c::store({.given = fields, .count = count}, layout);
  return layout;
}

size_t tensorheap_layout_field_count(const tensorheap_layout* layout) {
  return tensorheap::c::fields_in(layout).count;
}

tensorheap_field tensorheap_layout_field(const tensorheap_layout* layout, size_t index) {
  const auto [given, own, count] = tensorheap::c::fields_in(layout);
  if (index >= count) return {};
  if (own == nullptr) return given[index];
  return {own[index].name.c_str(), tensorheap::c::to_c(own[index].layout), own[index].offset};
}

void tensorheap_layout_set_color(tensorheap_layout* layout, uint32_t color, bool full_range) {
  if (layout == nullptr || layout->kind != TENSORHEAP_IMAGE) return;
  layout->shape[0] = tensorheap::c::color_mark;
  layout->shape[1] = color;
  layout->shape[2] = full_range ? 1 : 0;
}

uint32_t tensorheap_layout_color(const tensorheap_layout* layout) {
  return tensorheap::c::has_color(layout) ? static_cast<uint32_t>(layout->shape[1]) : 0;
}

bool tensorheap_layout_full_range(const tensorheap_layout* layout) {
  return tensorheap::c::has_color(layout) && layout->shape[2] != 0;
}
