#include "calls/routes.hpp"
#include "common/malloc_count.hpp"

namespace tensorheap::bench {
namespace {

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
  std::int64_t total = 0;
  for (std::size_t route = 0; route < callers.size(); ++route) {
    Contestant& caller = *callers[route].contestant;
    Contestant& worker = *workers[route].contestant;
    make_trips(caller, worker, first_trips);
    total +=
        static_cast<std::int64_t>(mallocs_in([&] { make_trips(caller, worker, counted_trips); }));
  }
  // In thousandths, since the reader divides by 1,000.
  return {{"mallocs", {1000 * total}}, {"calls", {1000 * std::ssize(callers) * counted_trips}}};
}

}  // namespace tensorheap::bench
