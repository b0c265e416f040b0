// bench_footprint DIR: prints how long its first buffer took, then waits to be looked at.
#include <iostream>

#include "common/measure.hpp"

int main(int argc, char** argv) {
  using namespace tensorheap::bench;
  if (argc != 2) die("usage: bench_footprint DIR");
  const std::int64_t start = now_ns();
  tensorheap::Client client = must(tensorheap::connect({.dir = argv[1]}));
  tensorheap::Buffer buffer = must(client.allocate(4096));
  must(buffer.write()).bytes()[0] = std::byte{1};
  std::cout << now_ns() - start << '\n' << std::flush;
  std::cin.get();
}
