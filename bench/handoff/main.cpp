// bench_handoff DIR CPU CPU [fences | fan-out | paced]: hand-offs between two pinned processes, by
// each route in turn. Without the last word, plain round trips.
#include <fstream>

#include "common/fd_passing.hpp"
#include "handoff/fan_out.hpp"
#include "handoff/paced.hpp"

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

Entries enter_fenced(Client& client, Side side, std::byte* shared, int socket) {
  const Route ours{"fenced", side};
  Entries entries;
  entries.push_back({ours, fenced_pair(client, ours)});
  entries.push_back({{"fence by hand", side}, fence_floor(shared, socket)});
  return entries;
}

Entries enter_paced(Client& client, Side side, std::byte* shared) {
  const Route ours{.name = "paced", .side = side, .payload = true, .default_wait = true};
  const Route theirs{.name = "iceoryx wait set", .side = side, .asleep = true, .payload = true};
  Entries entries;
  entries.push_back({ours, stream_pair(client, ours, 64)});
  entries.push_back({theirs, iceoryx_pair(theirs)});
  entries.push_back({{"futex", side}, futex_floor(shared)});
  return entries;
}

pid_t daemon_pid(const std::string& dir) {
  pid_t pid = 0;
  if (!(std::ifstream(dir + "/tensorheapd.pid") >> pid)) die("cannot read the daemon's pid");
  return pid;
}

}  // namespace
}  // namespace tensorheap::bench

int main(int argc, char** argv) {
  using namespace tensorheap::bench;
  const std::string mode = argc == 5 ? argv[4] : "";
  if (argc != 4 && mode != "fences" && mode != "fan-out" && mode != "paced") {
    die("usage: bench_handoff DIR CPU CPU [fences | fan-out | paced]");
  }
  const auto sockets = socket_pair();
  return run_both_sides([&](Side side, std::byte* shared) {
    const int index = side == Side::caller ? 0 : 1;
    const int cpu = std::stoi(argv[2 + index]);
    tensorheap::Client client = must(tensorheap::connect({.dir = argv[1]}));
    if (mode == "fan-out") return fan_out(client, side, shared, cpu);
    Entries entries;
    if (mode.empty()) entries = enter(client, side, shared);
    if (mode == "fences") entries = enter_fenced(client, side, shared, sockets[index].get());
    if (mode == "paced") entries = enter_paced(client, side, shared);
    pin_to(cpu);
    if (mode == "paced") return pace_frames(entries, shared + shared_page, daemon_pid(argv[1]));
    return take_turns(entries);
  });
}
