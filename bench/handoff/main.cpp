// bench_handoff DIR CPU CPU: round trips between two pinned processes, by each route in turn.
#include "handoff/rounds.hpp"

namespace tensorheap::bench {
namespace {

Entries enter(Client& client, Side side, std::byte* shared) {
  Entries entries;
  const auto add = [&](Route route, const auto& make) {
    route.side = side;
    entries.push_back({route, make(route)});
  };
  const auto stream = [&](std::uint64_t size, const SubscribeOptions& options = {}) {
    return [=, &client](const Route& route) { return stream_pair(client, route, size, options); };
  };
  add({"cache line"}, [&](const Route&) { return cache_line_floor(shared); });
  add({"polling"}, stream(64));
  add({"iceoryx"}, iceoryx_pair);
  add({"lossless"}, stream(64, {.policy = Policy::lossless}));
  add({.name = "payload", .payload = true}, stream(64));
  add({.name = "iceoryx with payload", .payload = true}, iceoryx_pair);
  add({"64 B"}, stream(64, {.depth = 1, .hold = 1}));
  add({"64 MiB"}, stream(64 << 20, {.depth = 1, .hold = 1}));
  add({.name = "futex", .asleep = true},
      [&](const Route&) { return futex_floor(shared + shared_page); });
  add({.name = "asleep", .asleep = true}, stream(64));
  add({.name = "iceoryx wait set", .asleep = true}, iceoryx_pair);
  return entries;
}

}  // namespace
}  // namespace tensorheap::bench

int main(int argc, char** argv) {
  using namespace tensorheap::bench;
  if (argc != 4) die("usage: bench_handoff DIR CPU CPU");
  return run_both_sides([&](Side side, std::byte* shared) {
    tensorheap::Client client = must(tensorheap::connect({.dir = argv[1]}));
    const Entries entries = enter(client, side, shared);
    pin_to(std::stoi(argv[side == Side::caller ? 2 : 3]));
    return take_turns(entries);
  });
}
