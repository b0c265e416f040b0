// bench_handoff DIR CPU CPU: round trips between two pinned processes, by each route in turn.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "common/measure.hpp"
#include "handoff/contestant.hpp"

namespace tensorheap::bench {
namespace {

constexpr int rounds = 20;
constexpr int polling_batch = 250;
constexpr int sleeping_batch = 50;
/// The first trips of a batch refill the caches that the other routes have emptied.
constexpr int warm_up = 10;
constexpr std::size_t page = 4096;

struct Entry {
  Route route;
  std::unique_ptr<Contestant> contestant;
};

/// Both sides build the same list and walk it in step, so they need no other coordination.
std::vector<Entry> enter(Client& client, Side side, std::byte* shared) {
  std::vector<Entry> entries;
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
  add({.name = "futex", .asleep = true}, [&](const Route&) { return futex_floor(shared + page); });
  add({.name = "asleep", .asleep = true}, stream(64));
  add({.name = "iceoryx wait set", .asleep = true}, iceoryx_pair);
  return entries;
}

long voluntary_switches() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

void call(const Entry& entry, int batch, Samples& samples) {
  std::vector<std::int64_t> halves(warm_up + batch);
  long switches = 0;
  for (int trip = 0; trip < warm_up + batch; ++trip) {
    if (trip == warm_up) switches = voluntary_switches();
    const auto round_trip = [&] {
      entry.contestant->send(trip);
      entry.contestant->receive(trip);
    };
    halves[trip] = time_ns(round_trip) / 2;
  }
  switches = voluntary_switches() - switches;
  auto& kept = samples[entry.route.name];
  kept.insert(kept.end(), halves.begin() + warm_up, halves.end());
  // In thousandths, since the reader divides by 1,000.
  samples["switches: " + entry.route.name].push_back(1000 * switches / batch);
}

void echo(const Entry& entry, int batch) {
  for (int trip = 0; trip < warm_up + batch; ++trip) {
    entry.contestant->receive(trip);
    entry.contestant->send(trip);
  }
}

Samples compete(const std::string& dir, Side side, int cpu, std::byte* shared) {
  Client client = must(connect({.dir = dir}));
  const std::vector<Entry> entries = enter(client, side, shared);
  pin_to(cpu);
  Samples samples;
  for (int round = 0; round < rounds; ++round) {
    for (const Entry& entry : entries) {
      const int batch = entry.route.asleep ? sleeping_batch : polling_batch;
      side == Side::caller ? call(entry, batch, samples) : echo(entry, batch);
    }
  }
  return samples;
}

}  // namespace
}  // namespace tensorheap::bench

int main(int argc, char** argv) {
  using namespace tensorheap::bench;
  if (argc != 4) die("usage: bench_handoff DIR CPU CPU");
  void* shared = mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) die("cannot map two pages");
  const pid_t child = fork_helper();
  const Side side = child == 0 ? Side::echo : Side::caller;
  const int cpu = std::stoi(argv[side == Side::caller ? 2 : 3]);
  print(compete(argv[1], side, cpu, static_cast<std::byte*>(shared)));
  int status = 0;
  if (child != 0) waitpid(child, &status, 0);
  return status == 0 ? 0 : 1;
}
