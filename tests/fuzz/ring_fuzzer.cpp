// Both ends of a link, while a third party writes anything into the memory between them.
#include <set>

#include "../unit/ring/rings.hpp"
#include "input.hpp"

using namespace tensorheap;
using namespace tensorheap::testing;

namespace {

void scribble(std::span<std::byte> link, FuzzInput& input) {
  // Most of a link is slots and counters that nobody acts on, so aim at the rest.
  const std::size_t words = link.size() / 8;
  const std::size_t base = input.number() % 2 == 0 ? 0 : sizeof(abi::Link) / 8;
  const std::uint64_t value = input.size();
  std::memcpy(&link[(base + input.size() % words) % words * 8], &value, sizeof value);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzInput input(data, size);
  const std::uint32_t capacity = 1U << input.number() % 4;
  Rings rings(capacity, input.number() % 2);
  RingSender& sender = rings.sender;
  std::set<std::uint32_t> not_dropped;
  FrameCopy frame;
  for (std::uint32_t slot = 0; !input.empty() && slot < abi::max_slots; ++slot) {
    switch (input.number() % 6) {
      case 0:
        scribble(rings.bytes(), input);
        break;
      case 1:
        if (sender.queued() == capacity) break;
        sender.push(header_for(slot, slot), {metadata_for(input.number())});
        not_dropped.insert(slot);
        break;
      case 2:
        if (const auto dropped = sender.drop_oldest()) {
          require(not_dropped.erase(*dropped) == 1, "only a frame that was sent is dropped, once");
        }
        break;
      case 3:
        sender.refresh();
        for (std::uint32_t count = 1; const auto returned = sender.collect(); ++count) {
          require(count <= abi::return_capacity, "collecting ends");
          require(returned->slot < abi::max_slots, "a returned slot is in range");
        }
        break;
      case 4:
        if (!rings.receiver.peek(frame)) break;
        require(frame.metadata_size <= sizeof frame.metadata_words, "metadata is bounded");
        require(frame.extras.words().size() <= abi::overflow_words, "the extras are bounded");
        rings.receiver.take();
        break;
      default:
        rings.receiver.give_back({input.number<std::uint16_t>()});
    }
    require(sender.queued() <= capacity, "the queue stays within its capacity");
  }
  return 0;
}
