// bench_calls calls|patterns DIR CPU CPU: round trips between two pinned processes.
// bench_calls costs DIR: mallocs and system calls.
#include <sys/resource.h>

#include "calls/routes.hpp"

namespace tensorheap::bench {
namespace {

class Lineup {
 public:
  Lineup(std::string dir, Side side, Calling calling = Calling::whole)
      : dir_(std::move(dir)),
        side_(side),
        calling_(calling),
        client_(must(connect({.dir = dir_}))) {}

  void add_stream(Route route) {
    route.side = side_;
    entries_.push_back({route, stream_pair(client_, route, 64)});
  }

  void add_service(Route route, const Layout& request, Lent lent) {
    route.side = side_;
    entries_.push_back({route, service_pair(dir_, route, request, lent, calling_)});
  }

  void add_pattern(Route route) {
    route.side = side_;
    entries_.push_back({route, pattern_pair(dir_, route, 64)});
  }

  void add_futex(std::byte* shared) {
    entries_.push_back({{.name = "futex", .side = side_, .asleep = true}, futex_floor(shared)});
  }

  [[nodiscard]] const Entries& entries() const { return entries_; }

 private:
  std::string dir_;
  Side side_;
  Calling calling_;
  Client client_;
  Entries entries_;
};

void add_polled_calls(Lineup& lineup) {
  lineup.add_service({"64 B buffer"}, Blob{64}, Lent::buffer);
  lineup.add_service({"64 MiB buffer"}, Blob{64 << 20}, Lent::buffer);
  lineup.add_service({"64 B frame"}, Blob{64}, Lent::frame);
  lineup.add_service({"64 MiB frame"}, Blob{64 << 20}, Lent::frame);
  lineup.add_service({.name = "call with payload", .payload = true}, Blob{64}, Lent::buffer);
}

void add_calls(Lineup& lineup, std::byte* shared) {
  const Image picture{.format = "NV12", .width = 1920, .height = 1080};
  lineup.add_stream({"hand-off"});
  add_polled_calls(lineup);
  lineup.add_stream({.name = "hand-off with payload", .payload = true});
  lineup.add_futex(shared);
  lineup.add_service({.name = "asleep, buffer", .asleep = true}, picture, Lent::buffer);
  lineup.add_service({.name = "asleep, frame", .asleep = true}, picture, Lent::frame);
}

void add_patterns(Lineup& lineup) {
  lineup.add_stream({"plain"});
  lineup.add_pattern({"pattern"});
  lineup.add_stream({.name = "plain, asleep", .asleep = true});
  lineup.add_pattern({.name = "pattern, asleep", .asleep = true});
}

Samples count_costs(const std::string& dir) {
  Lineup workers(dir, Side::echo);
  add_polled_calls(workers);
  Lineup callers(dir, Side::caller, Calling::in_steps);
  add_polled_calls(callers);
  return count_mallocs(callers.entries(), workers.entries());
}

/// Each process has both ends of 128 streams, which is more than the usual soft limit allows.
void raise_file_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace
}  // namespace tensorheap::bench

int main(int argc, char** argv) {
  using namespace tensorheap::bench;
  const std::string what = argc > 1 ? argv[1] : "";
  if (argc == 3 && what == "costs") {
    print(count_costs(argv[2]));
    return 0;
  }
  if (argc != 5) die("usage: bench_calls calls|patterns DIR CPU CPU, or bench_calls costs DIR");
  raise_file_limit();
  return run_both_sides([&](Side side, std::byte* shared) {
    Lineup lineup(argv[2], side);
    if (what == "calls") add_calls(lineup, shared);
    if (what == "patterns") add_patterns(lineup);
    pin_to(std::stoi(argv[side == Side::caller ? 3 : 4]));
    return take_turns(lineup.entries());
  });
}
