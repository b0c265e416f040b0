#include "malloc_count.hpp"

#include <unistd.h>

#include <cstdlib>
#include <stdexcept>
#include <string_view>

namespace {
std::uint64_t calls = 0;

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

void* malloc(std::size_t size) noexcept { return ++calls, __libc_malloc(size); }
void* calloc(std::size_t count, std::size_t size) noexcept {
  return ++calls, __libc_calloc(count, size);
}
void* realloc(void* old, std::size_t size) noexcept { return ++calls, __libc_realloc(old, size); }
void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return ++calls, __libc_memalign(alignment, size);
}
}
// NOLINTEND(readability-identifier-naming)

namespace tensorheap::bench {

std::uint64_t mallocs_in(const std::function<void()>& stretch) {
  if (calls == 0) throw std::runtime_error("malloc is not being counted");
  const std::uint64_t before = calls;
  mark("begin");
  stretch();
  mark("end");
  return calls - before;
}

}  // namespace tensorheap::bench
