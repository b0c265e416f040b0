#include "dump/elements.hpp"

#include <bit>
#include <cmath>

namespace tensorheap::cli {
namespace {

/// A sign, an exponent and a fraction. With `ieee`, the highest exponent is infinity or NaN.
double small_float(unsigned bits, int exponent_bits, int fraction_bits, int bias, bool ieee) {
  const unsigned one = 1U << fraction_bits;
  const unsigned highest = (1U << exponent_bits) - 1;
  const unsigned exponent = bits >> fraction_bits & highest;
  const unsigned fraction = bits & (one - 1);
  double size = std::ldexp(exponent == 0 ? 2 * fraction : one + fraction,
                           static_cast<int>(exponent) - bias - fraction_bits);
  if (ieee && exponent == highest) size = fraction == 0 ? HUGE_VAL : std::nan("");
  return (bits >> (exponent_bits + fraction_bits)) != 0 ? -size : size;
}

}  // namespace

double element_value(const std::byte* address, DType dtype) {
  const auto byte = load_element<std::uint8_t>(address);
  switch (dtype) {
    case DType::int8:
      return load_element<std::int8_t>(address);
    case DType::uint16:
      return load_element<std::uint16_t>(address);
    case DType::int16:
      return load_element<std::int16_t>(address);
    case DType::uint32:
      return load_element<std::uint32_t>(address);
    case DType::int32:
      return load_element<std::int32_t>(address);
    case DType::uint64:
      return static_cast<double>(load_element<std::uint64_t>(address));
    case DType::int64:
      return static_cast<double>(load_element<std::int64_t>(address));
    case DType::float16:
      return small_float(load_element<std::uint16_t>(address), 5, 10, 15, true);
    case DType::bfloat16:
      return std::bit_cast<float>(std::uint32_t{load_element<std::uint16_t>(address)} << 16);
    case DType::float32:
      return load_element<float>(address);
    case DType::float64:
      return load_element<double>(address);
    case DType::float8_e4m3fn:
      return (byte & 0x7F) == 0x7F ? std::nan("") : small_float(byte, 4, 3, 7, false);
    case DType::float8_e4m3fnuz:
      return byte == 0x80 ? std::nan("") : small_float(byte, 4, 3, 8, false);
    case DType::float8_e5m2:
      return small_float(byte, 5, 2, 15, true);
    case DType::float8_e5m2fnuz:
      return byte == 0x80 ? std::nan("") : small_float(byte, 5, 2, 16, false);
    case DType::float8_e8m0fnu:
      return byte == 0xFF ? std::nan("") : std::ldexp(1, byte - 127);
    default:
      return byte;
  }
}

}  // namespace tensorheap::cli
