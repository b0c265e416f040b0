// bench_fresh DIR: new memory, by whichever route it is told, so that the caller can count the CPU
// time of every process. It prints its helpers' pids. Then for each line "ROUTE SIZE COUNT
// PAUSE_US" it does that, and prints the median time of one, in nanoseconds.
#include <functional>
#include <iostream>

#include "allocation/broker.hpp"
#include "allocation/touch.hpp"
#include "common/fd_passing.hpp"

namespace tensorheap::bench {
namespace {

/// Without a token, a descriptor follows.
struct ReadRequest {
  std::uint64_t size = 0;
  std::array<char, 120> token{};
};

[[noreturn]] void serve_reads(const std::string& dir, int socket) {
  Client client = must(connect({.dir = dir, .cache_bytes = 0}));
  for (ReadRequest request; recv(socket, &request, sizeof request, 0) > 0;) {
    if (request.token[0] != 0) {
      const Buffer buffer = must(client.open(request.token.data()));
      check_each_page(must(buffer.read()).bytes());
    } else {
      const Mapped mapped = map_shared(receive_fd(socket).get(), request.size, PROT_READ);
      check_each_page({mapped.get(), request.size});
    }
    if (send(socket, "", 1, 0) < 0) break;
  }
  _exit(0);
}

void have_read(int socket, std::uint64_t size, const std::string& token, int fd = -1) {
  ReadRequest request{size};
  token.copy(request.token.data(), request.token.size() - 1);
  if (send(socket, &request, sizeof request, 0) < 0) die("the reader has gone");
  if (fd >= 0) send_fd(socket, fd);
  char done = 0;
  if (recv(socket, &done, 1, 0) <= 0) die("the reader has gone");
}

void run(const std::string& dir) {
  const Broker broker(-1);
  auto ends = socket_pair();
  const pid_t reader = fork_helper();
  if (reader == 0) serve_reads(dir, ends[1].get());
  ends[1].reset();
  const int socket = ends[0].get();
  Client client = must(connect({.dir = dir, .cache_bytes = 0}));

  const auto share = [&](std::uint64_t size, const Needs& needs) {
    Buffer buffer = must(client.allocate(size, {.needs = needs}));
    touch_each_page(must(buffer.write()).bytes());
    have_read(socket, size, must(buffer.share()));
  };
  std::map<std::string, std::function<void(std::uint64_t)>> routes;
  routes["shared"] = [&](std::uint64_t size) { share(size, {}); };
  routes["small_pages"] = [&](std::uint64_t size) { share(size, {.small_pages = true}); };
  routes["memfd"] = [&](std::uint64_t size) {
    const UniqueFd fd = fresh_memfd(size);
    const Mapped mapped = map_and_touch(fd.get(), size);
    have_read(socket, size, "", fd.get());
  };
  routes["allocated"] = [&](std::uint64_t size) {
    Buffer buffer = must(client.allocate(size));
    touch_each_page(must(buffer.write()).bytes());
  };
  routes["broker"] = [&](std::uint64_t size) { map_and_touch(broker.allocate(size).get(), size); };

  std::cout << reader << ' ' << broker.pid() << '\n' << std::flush;
  std::string name;
  std::uint64_t size = 0;
  std::size_t count = 0;
  for (useconds_t pause = 0; std::cin >> name >> size >> count >> pause;) {
    const auto& route = routes.at(name);
    std::vector<std::int64_t> times(count);
    for (auto& time : times) {
      if (pause != 0) usleep(pause);
      time = time_ns([&] { route(size); });
    }
    std::ranges::sort(times);
    std::cout << times.at(count / 2) << '\n' << std::flush;
  }
  // The reader has a copy of this end, so closing it would not do.
  shutdown(socket, SHUT_RDWR);
}

}  // namespace
}  // namespace tensorheap::bench

int main(int argc, char** argv) {
  if (argc != 2) tensorheap::bench::die("usage: bench_fresh DIR");
  tensorheap::bench::run(argv[1]);
}
