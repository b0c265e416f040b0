#include "counting.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string_view>

namespace {
std::uint64_t mallocs = 0;

void mark(std::string_view word) {
  if (write(-1, word.data(), word.size()) >= 0) std::abort();
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): glibc's names.
extern "C" {
void* __libc_malloc(std::size_t size);
void* __libc_calloc(std::size_t count, std::size_t size);
void* __libc_realloc(void* old, std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);

void* malloc(std::size_t size) noexcept { return ++mallocs, __libc_malloc(size); }
void* calloc(std::size_t count, std::size_t size) noexcept {
  return ++mallocs, __libc_calloc(count, size);
}
void* realloc(void* old, std::size_t size) noexcept { return ++mallocs, __libc_realloc(old, size); }
void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return ++mallocs, __libc_memalign(alignment, size);
}
}
// NOLINTEND(readability-identifier-naming)

namespace tensorheap::testing {

void count(std::uint64_t steps, const std::function<void(std::uint64_t number)>& step) {
  const std::uint64_t warm_up = 2048;
  std::uint64_t number = 0;
  while (number < warm_up) step(number++);
  if (mallocs == 0) throw std::runtime_error("malloc is not being counted");
  const std::uint64_t before = mallocs;
  mark("begin");
  while (number < warm_up + steps) step(number++);
  mark("end");
  std::printf("%llu\n", static_cast<unsigned long long>(mallocs - before));
}

}  // namespace tensorheap::testing
