#pragma once

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "tensorheap/model.hpp"

namespace tensorheap::planner {

inline const Options fuzzing_budget{.steps = 20'000};

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", what);
  std::abort();
}

/// Input that a reader accepts may be too large or pinned wrongly, and nothing else.
template <typename T>
bool planned(const Result<T>& result) {
  if (result) return true;
  require(result.error().code == Code::too_large || result.error().code == Code::conflict,
          result.error().message.c_str());
  return false;
}

}  // namespace tensorheap::planner
