#pragma once

#include <fstream>
#include <sstream>
#include <stdexcept>

#include "heaps/discover.hpp"
#include "text/text.hpp"

namespace tensorheap::testing {

/// The value of `result`. An error throws, which fails the test with its message.
template <typename T>
T value_of(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

/// Null if this machine has none of that name.
inline std::unique_ptr<heaps::Heap> find_heap(
    const std::string& name, const std::map<std::string, heaps::Description>& descriptions = {}) {
  for (auto& heap : heaps::discover(descriptions)) {
    if (heap->info().name == name) return std::move(heap);
  }
  return nullptr;
}

inline std::string read_file(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

inline std::string fdinfo(int fd) { return read_file(concat("/proc/self/fdinfo/", fd)); }

}  // namespace tensorheap::testing
