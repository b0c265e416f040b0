#include <cstdlib>

#include "wire.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  namespace wire = tensorheap::wire;
  const auto description = wire::decode({reinterpret_cast<const char*>(data), size});
  if (!description) return 0;
  std::ignore = wire::written_pools(description->outputs, description->tokens.size());
  const auto again = wire::decode(wire::encode(*description));
  if (!again || *again != *description) std::abort();
  return 0;
}
