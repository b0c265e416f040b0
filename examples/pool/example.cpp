// Keeps a standard container in shared memory: tensorheap run -- example_pool
#include <iostream>
#include <tensorheap/pool.hpp>
#include <vector>

#include "must.hpp"

int main() {
  auto client = must(tensorheap::connect());
  auto pool = must(tensorheap::Pool::create(client, {.name = "scratch"}));
  {
    std::pmr::vector<float> scores(1000, 0.5F, pool.get());
    scores[281] = 0.75F;

    // A driver takes `place.fd` and `place.offset`; another process takes a token.
    const auto place = must(pool->locate(&scores[281]));
    auto other = must(tensorheap::connect());
    const auto same = must(other.open(must(place.buffer->share())));
    std::cout << "score 281 is " << must(same.read()).as<float>()[place.offset / sizeof(float)]
              << '\n';
  }

  must(pool->try_allocate(100, 4096));  // Never released.
  for (const auto& leak : pool->leak_check()) std::cout << "leaked " << to_string(leak) << '\n';
  std::cout << "peak " << pool->stats().peak_bytes_in_use << " bytes\n";
}
