#pragma once

#include <cstdio>
#include <cstdlib>
#include <type_traits>

#include "tensorheap/result.hpp"

/// The value of `result`. An error ends the program, with its message.
template <typename T>
T must(tensorheap::Result<T> result) {
  if (!result) {
    std::fprintf(stderr, "%s\n", result.error().message.c_str());
    std::exit(1);
  }
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}
