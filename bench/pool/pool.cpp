// Allocating and releasing in a Pool, beside glibc's malloc and free.
#include <cstdlib>
#include <random>
#include <tensorheap/pool.hpp>
#include <thread>
#include <vector>

#include "../../examples/pool/must.hpp"
#include "interleave.hpp"

namespace {

struct Step {
  std::uint32_t place;
  std::uint32_t size;
};

/// Each step frees what is in one of `live` places, and allocates there.
struct Workload {
  std::string name;
  std::uint32_t live;
  std::uint32_t least;
  /// Sizes are spread evenly over this many doublings of `least`.
  std::uint32_t doublings;
  bool two_threads = false;
};

std::vector<Step> plan(const Workload& workload) {
  std::mt19937 random(1);
  std::vector<Step> steps(workload.two_threads ? 50000 : 20000);
  for (Step& step : steps) {
    step = {static_cast<std::uint32_t>(random() % workload.live), workload.least};
    if (workload.doublings == 0) continue;
    step.size <<= random() % workload.doublings;
    step.size += static_cast<std::uint32_t>(random() % step.size);
  }
  return steps;
}

template <typename Allocate, typename Release>
void play(const Workload& workload, const std::vector<Step>& steps, const Allocate& allocate,
          const Release& release) {
  const auto alone = [&workload, &steps, allocate, release] {
    std::vector<void*> places(workload.live);
    for (void*& place : places) place = allocate(workload.least);
    for (const auto [place, size] : steps) {
      release(places[place]);
      places[place] = allocate(size);
    }
    for (void* place : places) release(place);
  };
  const std::jthread other = workload.two_threads ? std::jthread(alone) : std::jthread();
  alone();
}

}  // namespace

int main() {
  auto client = must(tensorheap::connect());
  // Threads come last, since glibc takes no locks until a process has had a second one.
  for (const Workload& workload : std::vector<Workload>{
           {"64 bytes", 1, 64, 0},
           {"4 KiB", 1, 4096, 0},
           {"1 MiB", 1, 1 << 20, 0},
           {"64 KiB to 1 MiB", 1, 65536, 4},
           {"16 bytes to 1 KiB, 1,000 live", 1000, 16, 6},
           {"16 bytes to 1 MiB, 1,000 live", 1000, 16, 16},
           {"16 bytes to 1 KiB, 1,000 live, in each of two threads", 1000, 16, 6, true},
           {"16 bytes to 1 MiB, 1,000 live, in each of two threads", 1000, 16, 16, true}}) {
    const auto pool = must(tensorheap::Pool::create(client));
    const std::vector<Step> steps = plan(workload);
    // By value, as a container holds it.
    std::pmr::memory_resource* const resource = pool.get();
    const auto ours = [&] {
      play(
          workload, steps, [resource](std::size_t size) { return resource->allocate(size); },
          [resource](void* address) { resource->deallocate(address, 0); });
    };
    const auto glibc = [&] {
      play(
          workload, steps, [](std::size_t size) { return std::malloc(size); },
          [](void* address) { std::free(address); });
    };
    interleave(workload.name, 41, static_cast<int>(steps.size() + workload.live), ours, glibc);
  }
}
