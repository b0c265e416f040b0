// bench_allocation steady DIR: a 1080p frame from the reuse cache, and from memfds.
// bench_allocation first DIR [CPU CPU]: 4 KiB by RPC, and from a bare broker on the second CPU.
#include "allocation/broker.hpp"
#include "allocation/touch.hpp"
#include "common/first_allocation.hpp"

namespace tensorheap::bench {
namespace {

Samples steady_state(const std::string& dir) {
  Client client = must(connect({.dir = dir}));
  const Layout frame = Image{"NV12", 1920, 1080};
  const std::uint64_t size = byte_size(must(complete(frame)));
  const auto reuse = [&] {
    Buffer buffer = must(client.allocate(frame));
    touch_each_page(must(buffer.write()).bytes());
  };
  const auto fresh = [&] { map_and_touch(fresh_memfd(size).get(), size); };
  const Mapped kept = map_and_touch(fresh_memfd(size).get(), size);
  const auto by_hand = [&] { touch_each_page({kept.get(), size}); };
  reuse();
  Samples samples;
  for (int round = 0; round < 100; ++round) {
    for (int i = 0; i < 10; ++i) samples["cache"].push_back(time_ns(reuse));
    for (int i = 0; i < 10; ++i) samples["fresh memfd"].push_back(time_ns(fresh));
    for (int i = 0; i < 10; ++i) samples["memfd kept mapped"].push_back(time_ns(by_hand));
  }
  return samples;
}

Samples first_allocation(const std::string& dir, int own_cpu, int broker_cpu) {
  const Broker broker(broker_cpu);
  if (own_cpu >= 0) pin_to(own_cpu);
  Client client = must(connect({.dir = dir, .cache_bytes = 0}));
  Samples samples;
  for (int round = 0; round < 200; ++round) {
    time_allocations(samples["rpc"], [&] { return usable_buffer(client); });
    settle();
    time_allocations(samples["bare broker"], [&] {
      UniqueFd fd = broker.allocate(small_buffer);
      Mapped mapped = map_and_touch(fd.get(), small_buffer);
      return std::pair(std::move(fd), std::move(mapped));
    });
    settle();
  }
  return samples;
}

}  // namespace
}  // namespace tensorheap::bench

int main(int argc, char** argv) {
  using namespace tensorheap::bench;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 2 && words[0] == "steady") {
    print(steady_state(words[1]));
  } else if (words.size() == 2 && words[0] == "first") {
    print(first_allocation(words[1], -1, -1));
  } else if (words.size() == 4 && words[0] == "first") {
    print(first_allocation(words[1], std::stoi(words[2]), std::stoi(words[3])));
  } else {
    die("usage: bench_allocation steady DIR | first DIR [CPU CPU]");
  }
}
