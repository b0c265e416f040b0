#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tensorheap/result.hpp"

namespace tensorheap {

inline constexpr std::size_t max_rank = 8;
inline constexpr std::size_t max_planes = 4;
inline constexpr std::size_t max_quantization_channels = 65536;
inline constexpr std::uint32_t max_image_side = 65536;
inline constexpr std::uint64_t max_buffer_size = std::uint64_t{1} << 46;

/// Of a record.
inline constexpr std::size_t max_fields = 32;
inline constexpr std::size_t max_field_name_size = 63;
/// Of one layout, over all its fields.
inline constexpr std::size_t max_varying_sizes = 64;

/// A length that each frame chooses, from 0 to `most`. It can stand for any axis of a Tensor and
/// for an Image's width and height: `Tensor{{UpTo{100}, 6}, DType::float32}`. `most` is at least 1.
/// The layout of a frame or a buffer has actual sizes only.
///
/// A resized tensor is row-major at its actual shape. A resized image keeps its planes' offsets;
/// its rows are packed, unless the needs or its stated planes pad them, and then they keep their
/// stride.
struct UpTo {
  std::uint64_t most = 0;

  /// The top bit marks a bound. One that does not fit becomes the largest, which is refused later.
  template <std::unsigned_integral Length>
  constexpr operator Length() const {  // NOLINT(*-explicit-*): it is written in a length's place.
    constexpr Length mark = Length{1} << (sizeof(Length) * 8 - 1);
    return mark | (most < mark ? static_cast<Length>(most) : mark - 1);
  }
};

/// Whether an axis, a width or a height was given as UpTo.
template <std::unsigned_integral Length>
[[nodiscard]] constexpr bool varies(Length length) {
  return length >> (sizeof(Length) * 8 - 1) != 0;
}
/// Its bound if so, and else itself.
template <std::unsigned_integral Length>
[[nodiscard]] constexpr Length at_most(Length length) {
  return static_cast<Length>(length << 1) >> 1;
}

/// A tensor's element type. The numbers are part of the protocol.
enum class DType : std::uint32_t {
  uint8 = 1,
  int8 = 2,
  uint16 = 3,
  int16 = 4,
  uint32 = 5,
  int32 = 6,
  uint64 = 7,
  int64 = 8,
  float16 = 9,
  bfloat16 = 10,
  float32 = 11,
  float64 = 12,
  boolean = 13,
  complex64 = 14,
  complex128 = 15,
  float8_e4m3fn = 16,
  float8_e4m3fnuz = 17,
  float8_e5m2 = 18,
  float8_e5m2fnuz = 19,
  float8_e8m0fnu = 20,
};

/// Bytes per element; 0 for a value that is no DType.
[[nodiscard]] std::size_t element_size(DType dtype);
/// NumPy's name for it: "float32", "bool".
[[nodiscard]] std::string_view to_string(DType dtype);
[[nodiscard]] Result<DType> parse_dtype(std::string_view name);

/// real = scale * (stored - zero_point). No scales: not quantized. One: per tensor. More: one for
/// each index along `axis`.
struct Quantization {
  std::vector<float> scales;
  /// As many as `scales`, or none for all zero.
  std::vector<std::int64_t> zero_points;
  std::uint32_t axis = 0;
  bool operator==(const Quantization&) const = default;
};

struct Field;

/// Plain bytes; or with `fields` a record, which is several arrays in one buffer. See record().
struct Blob {
  /// For a record, leave it 0 to have it and the fields' offsets computed.
  std::uint64_t size = 0;
  /// It has no default initializer, since Clang would need Field to be complete for that.
  std::vector<Field> fields;
  bool operator==(const Blob&) const;
};

struct Tensor {
  std::vector<std::uint64_t> shape;
  DType dtype = DType::uint8;
  /// In bytes. Leave it empty for row-major order; a buffer's layout always has it filled in.
  std::vector<std::uint64_t> strides;
  Quantization quantization;
  bool operator==(const Tensor&) const = default;
};

struct Plane {
  std::uint64_t offset = 0;
  /// Bytes from one row to the next.
  std::uint64_t stride = 0;
  bool operator==(const Plane&) const = default;
};

/// The matrix between an image's YUV and RGB. The numbers are part of the protocol.
enum class Color : std::uint32_t { unknown = 0, bt601 = 1, bt709 = 2, bt2020 = 3 };

/// "bt709", "unknown" and so on.
[[nodiscard]] std::string_view to_string(Color color);
/// In any letter case, and also as "BT.709".
[[nodiscard]] Result<Color> parse_color(std::string_view name);

struct Image {
  /// By byte order in memory, in any letter case: "NV12", "RGB", "BGRA". See pixel_formats().
  std::string format;
  /// The visible size, in pixels.
  std::uint32_t width = 0;
  std::uint32_t height = 0;
  /// Leave it empty to have it computed from the needs; a buffer's layout always has it filled in.
  std::vector<Plane> planes;
  /// A DRM format modifier; 0 is linear.
  std::uint64_t modifier = 0;
  Color color = Color::unknown;
  /// Y, U and V span 0 to 255, as in JPEG, and not video's 16 to 235 or 240.
  bool full_range = false;
  bool operator==(const Image&) const = default;
};

using Layout = std::variant<Blob, Tensor, Image>;

/// One named array of a record.
struct Field {
  std::string name;
  /// Anything but a record.
  Layout layout;
  /// From the start of the buffer. It stays the same however a frame is resized.
  std::uint64_t offset = 0;
  bool operator==(const Field&) const = default;
};

inline bool Blob::operator==(const Blob&) const = default;

/// `record({{"boxes", boxes}, {"mask", mask}})`
[[nodiscard]] inline Layout record(std::vector<Field> fields) { return Blob{0, std::move(fields)}; }
/// Empty unless `layout` is a record.
[[nodiscard]] std::span<const Field> fields_of(const Layout& layout);
/// Never null. Code::not_found lists the fields that there are.
[[nodiscard]] Result<const Field*> find_field(const Layout& layout, std::string_view name);
/// Whether any of its sizes is an UpTo.
[[nodiscard]] bool varies(const Layout& layout);
/// With every UpTo at its bound.
[[nodiscard]] Layout largest(Layout layout);

/// How one plane of a format stores its pixels.
struct PlaneFormat {
  /// Samples side by side for each column of the plane: 3 for RGB, 2 for NV12's chroma.
  std::uint32_t channels = 1;
  /// The image's width and height are divided by these, rounding up.
  std::uint32_t horizontal_subsampling = 1;
  std::uint32_t vertical_subsampling = 1;
};

struct PixelFormat {
  std::string_view name;
  std::uint32_t drm_fourcc = 0;
  /// uint8, or uint16 for formats of more than 8 bits.
  DType sample = DType::uint8;
  /// Columns are stored in groups of this many: 2 for YUYV.
  std::uint32_t column_group = 1;
  std::vector<PlaneFormat> planes;
};

[[nodiscard]] const std::vector<PixelFormat>& pixel_formats();
/// Finds a format by its name or a common alias, in any letter case. Never null.
[[nodiscard]] Result<const PixelFormat*> find_format(std::string_view name);

/// Where the samples of one plane are: an array of (rows, columns, channels).
struct PlaneGeometry {
  std::uint64_t offset = 0;
  std::uint64_t stride = 0;
  std::uint64_t rows = 0;
  std::uint64_t columns = 0;
  std::uint32_t channels = 1;
  DType sample = DType::uint8;

  [[nodiscard]] std::uint64_t row_bytes() const {
    return columns * channels * element_size(sample);
  }
};

/// The planes of `image`, packed one after another if it gives none. Empty for an unknown format.
[[nodiscard]] std::vector<PlaneGeometry> plane_geometry(const Image& image);

/// Checks `layout`, and fills in what it leaves open with packed strides and planes.
[[nodiscard]] Result<Layout> complete(Layout layout);

/// The bytes that a valid `layout` spans at its largest, from offset 0. A record must be complete.
[[nodiscard]] std::uint64_t byte_size(const Layout& layout);

/// Whether `actual` has the kind, shape, type and format of `expected`. Strides, planes and
/// quantization count only where `expected` states them, and colour where both do. An UpTo admits
/// any size or bound within it. Records need the same fields, in any order.
[[nodiscard]] bool matches(const Layout& actual, const Layout& expected);

/// "4096 bytes", "float32[1,3,224,224]", "NV12 1920x1080 bt709", "{boxes: float32[<=100,6]}".
[[nodiscard]] std::string to_string(const Layout& layout);

}  // namespace tensorheap
