// The numbers in a tensor's bytes.
#pragma once

#include <cstring>

#include "tensorheap/layout.hpp"

namespace tensorheap::cli {

template <typename T>
T load_element(const std::byte* address) {
  T value{};
  std::memcpy(&value, address, sizeof value);
  return value;
}

/// Of any type but the complex ones.
[[nodiscard]] double element_value(const std::byte* address, DType dtype);

}  // namespace tensorheap::cli
