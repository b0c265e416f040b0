// NumPy's .npy format, version 1.0.
#include <bit>

#include "dump/contents.hpp"
#include "dump/elements.hpp"
#include "layout/checked.hpp"
#include "text/text.hpp"

namespace tensorheap::cli {
namespace {

/// The shape and type of the array that the packed contents make.
Tensor packed_array(const Contents& contents) {
  if (const auto* tensor = std::get_if<Tensor>(&contents.layout)) return *tensor;
  const auto* image = std::get_if<Image>(&contents.layout);
  if (image == nullptr) return {.shape = {byte_size(contents.layout)}};
  if (image->planes.size() == 1) return packed_array(image_plane(contents, 0));

  // Planes follow one another, as OpenCV has them: NV12 is (height * 3 / 2, width).
  const auto planes = plane_geometry(*image);
  std::uint64_t samples = 0;
  for (const PlaneGeometry& plane : planes) samples += plane.rows * plane.columns * plane.channels;
  Tensor array{.shape = {samples}, .dtype = planes[0].sample};
  if (image->width != 0 && samples % image->width == 0)
    array.shape = {samples / image->width, image->width};
  return array;
}

std::string npy_header(const Tensor& array) {
  constexpr std::string_view magic("\x93NUMPY\x01\x00", 8);
  constexpr std::size_t before_text = magic.size() + 2;
  // NumPy's letter for a kind of number is the first of its name: int, uint, float, complex, bool.
  std::string text = concat("{'descr': '", std::endian::native == std::endian::little ? '<' : '>',
                            to_string(array.dtype)[0], element_size(array.dtype),
                            "', 'fortran_order': False, 'shape': (");
  for (const std::uint64_t length : array.shape) text += concat(length, ", ");
  text += ")}";
  text.resize(round_up(before_text + text.size() + 1, 64) - before_text, ' ');
  text.back() = '\n';
  return concat(magic, static_cast<char>(text.size()), static_cast<char>(text.size() >> 8), text);
}

void write_widened(std::span<const std::byte> run, DType dtype, const RunVisitor& write) {
  for (; !run.empty(); run = run.subspan(element_size(dtype))) {
    const auto value = static_cast<float>(element_value(run.data(), dtype));
    write(std::as_bytes(std::span(&value, 1)));
  }
}

}  // namespace

void write_npy(const Contents& contents, const RunVisitor& write) {
  Tensor array = packed_array(contents);
  const DType stored = array.dtype;
  // The format has no such types, and a float32 holds all their values.
  const bool widen = stored == DType::bfloat16 || stored >= DType::float8_e4m3fn;
  if (widen) array.dtype = DType::float32;
  const std::string header = npy_header(array);
  write(std::as_bytes(std::span(header)));
  for_each_run(contents, [&](auto run) { widen ? write_widened(run, stored, write) : write(run); });
}

}  // namespace tensorheap::cli
