#include "dump/contents.hpp"

#include <algorithm>

namespace tensorheap::cli {
namespace {

void visit_tensor_runs(std::span<const std::byte> bytes, const Tensor& tensor,
                       const RunVisitor& visit) {
  if (std::ranges::count(tensor.shape, 0U) != 0) return;
  std::uint64_t run = element_size(tensor.dtype);
  std::size_t outer = tensor.shape.size();
  while (outer > 0 && (tensor.strides[outer - 1] == run || tensor.shape[outer - 1] == 1)) {
    run *= tensor.shape[--outer];
  }
  std::vector<std::uint64_t> index(outer);
  for (std::uint64_t offset = 0;;) {
    visit(bytes.subspan(offset, run));
    std::size_t axis = outer;
    for (; axis > 0 && ++index[axis - 1] == tensor.shape[axis - 1]; --axis) {
      offset -= (tensor.shape[axis - 1] - 1) * tensor.strides[axis - 1];
      index[axis - 1] = 0;
    }
    if (axis == 0) return;
    offset += tensor.strides[axis - 1];
  }
}

}  // namespace

Contents image_plane(const Contents& image, std::size_t index) {
  const PlaneGeometry plane = plane_geometry(std::get<Image>(image.layout))[index];
  const std::uint64_t sample = element_size(plane.sample);
  // The planes of an empty image may begin past its bytes.
  return {image.bytes.subspan(std::min<std::uint64_t>(plane.offset, image.bytes.size())),
          Tensor{.shape = {plane.rows, plane.columns, plane.channels},
                 .dtype = plane.sample,
                 .strides = {plane.stride, plane.channels * sample, sample}}};
}

Contents record_field(const Contents& record, const Field& field) {
  const std::uint64_t size = byte_size(field.layout);
  return {record.bytes.subspan(size == 0 ? 0 : field.offset, size), field.layout};
}

void for_each_run(const Contents& contents, const RunVisitor& visit) {
  if (const auto* tensor = std::get_if<Tensor>(&contents.layout)) {
    visit_tensor_runs(contents.bytes, *tensor, visit);
  } else if (const auto* image = std::get_if<Image>(&contents.layout)) {
    for (std::size_t plane = 0; plane < image->planes.size(); ++plane) {
      for_each_run(image_plane(contents, plane), visit);
    }
  } else if (const auto fields = fields_of(contents.layout); !fields.empty()) {
    for (const Field& field : fields) for_each_run(record_field(contents, field), visit);
  } else {
    visit(contents.bytes.first(byte_size(contents.layout)));
  }
}

}  // namespace tensorheap::cli
