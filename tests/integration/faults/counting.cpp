#include "counting.hpp"

#include <cstdio>

#include "common/malloc_count.hpp"

namespace tensorheap::testing {

void count(std::uint64_t steps, const std::function<void(std::uint64_t number)>& step) {
  const std::uint64_t warm_up = 2048;
  std::uint64_t number = 0;
  while (number < warm_up) step(number++);
  const std::uint64_t mallocs = bench::mallocs_in([&] {
    while (number < warm_up + steps) step(number++);
  });
  std::printf("%llu\n", static_cast<unsigned long long>(mallocs));
}

}  // namespace tensorheap::testing
