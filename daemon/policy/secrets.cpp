#include "policy/secrets.hpp"

#include <sys/random.h>

#include <cstdlib>
#include <utility>

namespace tensorheap::daemon {

std::string random_hex(std::size_t bytes) {
  std::string raw(bytes, '\0');
  // A guessable secret would be worse than no daemon.
  if (std::cmp_not_equal(getrandom(raw.data(), bytes, 0), bytes)) std::abort();
  constexpr std::string_view digits = "0123456789abcdef";
  std::string hex;
  for (const unsigned char byte : raw) hex += {digits[byte / 16], digits[byte % 16]};
  return hex;
}

std::uint64_t random_epoch() {
  constexpr int hexadecimal = 16;
  return std::stoull(random_hex(sizeof(std::uint64_t)), nullptr, hexadecimal) % INT64_MAX + 1;
}

}  // namespace tensorheap::daemon
