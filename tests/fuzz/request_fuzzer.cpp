// Sequences of requests and notes, with deaths and restarts between them.
#include "unit/ledger/walk.hpp"

using namespace tensorheap::testing;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  Walk walk(size > 0 && data[0] >= 128);
  const auto outcome = walk.run({data, size}).and_then([&] { return walk.finish(); });
  if (!outcome) require(false, outcome.error().message.c_str());
  return 0;
}
