// The saved state: any bytes at all, and a real journal with some of them changed.
#include "persistence/journal.hpp"
#include "unit/ledger/damage.hpp"

using namespace tensorheap;
using namespace tensorheap::testing;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const FuzzInput input(data, size);
  if (const auto saved = daemon::parse_journal(input.rest()); !saved)
    require_readable(saved.error());
  if (const auto outcome = restore_damaged(input); !outcome)
    require(false, outcome.error().message.c_str());
  return 0;
}
