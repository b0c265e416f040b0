#include "handoff/rounds.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

namespace tensorheap::bench {
namespace {

constexpr int rounds = 20;
constexpr int polling_batch = 250;
constexpr int sleeping_batch = 50;
/// The first trips of a batch refill the caches that the other routes have emptied.
constexpr int warm_up = 10;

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

}  // namespace

Samples take_turns(const Entries& entries) {
  Samples samples;
  for (int round = 0; round < rounds; ++round) {
    for (const Entry& entry : entries) {
      const int batch = entry.route.asleep ? sleeping_batch : polling_batch;
      entry.route.side == Side::caller ? call(entry, batch, samples) : echo(entry, batch);
    }
  }
  return samples;
}

int run_both_sides(const Part& part) {
  void* shared =
      mmap(nullptr, 2 * shared_page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) die("cannot map two pages");
  const pid_t child = fork_helper();
  const Samples samples =
      part(child == 0 ? Side::echo : Side::caller, static_cast<std::byte*>(shared));
  int status = 0;
  if (child != 0) waitpid(child, &status, 0);
  print(samples);
  return status == 0 ? 0 : 1;
}

}  // namespace tensorheap::bench
