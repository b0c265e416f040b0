#pragma once

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include "text/text.hpp"

namespace tensorheap::testing {

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", what);
  std::abort();
}

/// An error is shown to people, so it must say something, and stay text.
inline void require_readable(const Error& error) {
  require(error.code != Code::ok && !error.message.empty(), "an error has a code and a message");
  require(printable(error.message) == error.message, "an error's message is printable");
}

/// A fuzzer's bytes, taken apart. Past the end, everything is zero.
class FuzzInput {
 public:
  FuzzInput(const std::uint8_t* data, std::size_t size)
      : rest_(reinterpret_cast<const char*>(data), size) {}

  [[nodiscard]] bool empty() const { return rest_.empty(); }
  [[nodiscard]] std::string_view rest() const { return rest_; }

  std::string_view bytes(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  template <typename T = std::uint8_t>
  T number() {
    T value = 0;
    bytes(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  /// Up to 255 bytes, after their count.
  std::string_view text() { return bytes(number()); }

  /// Mostly small, or near a power of two, where the edges are.
  std::uint64_t size() {
    const std::uint8_t kind = number();
    if (kind < 128) return kind;
    if (kind < 192) return (std::uint64_t{1} << kind % 64) + number() % 3 - 1;
    return kind < 224 ? number<std::uint16_t>() : number<std::uint64_t>();
  }

 private:
  std::string_view rest_;
};

}  // namespace tensorheap::testing

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);
