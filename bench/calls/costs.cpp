#include <string_view>

#include "calls/routes.hpp"

namespace {
std::int64_t mallocs = 0;
}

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

namespace tensorheap::bench {
namespace {

void mark(std::string_view word) {
  if (write(-1, word.data(), word.size()) >= 0) die("descriptor -1 took a write");
}

void make_trips(Contestant& caller, Contestant& worker, int trips) {
  for (int trip = 0; trip < trips; ++trip) {
    caller.send(trip);
    worker.receive(trip);
    caller.receive(trip);
  }
}

}  // namespace

Samples count_mallocs(const Entries& callers, const Entries& workers) {
  // Enough for every buffer of the pools to have been introduced and mapped.
  constexpr int first_trips = 200;
  if (mallocs == 0) die("malloc is not being counted");
  std::int64_t total = 0;
  for (std::size_t route = 0; route < callers.size(); ++route) {
    Contestant& caller = *callers[route].contestant;
    Contestant& worker = *workers[route].contestant;
    make_trips(caller, worker, first_trips);
    const std::int64_t before = mallocs;
    mark("begin");
    make_trips(caller, worker, counted_trips);
    mark("end");
    total += mallocs - before;
  }
  // In thousandths, since the reader divides by 1,000.
  return {{"mallocs", {1000 * total}}, {"calls", {1000 * std::ssize(callers) * counted_trips}}};
}

}  // namespace tensorheap::bench
