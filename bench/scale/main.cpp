// bench_scale hold DIR CLIENTS: for each number on stdin, every client allocates that many buffers.
// bench_scale restart DIR: kills the serving process, and times the next allocation.
// bench_scale compare EMPTY_DIR LOADED_DIR: allocation from two daemons in turn.
#include <sys/resource.h>

#include <fstream>
#include <iostream>

#include "common/first_allocation.hpp"

namespace tensorheap::bench {
namespace {

Client uncached_client(const std::string& dir) {
  return must(connect({.dir = dir, .cache_bytes = 0}));
}

void hold(const std::string& dir, int client_count) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);

  std::vector<Client> clients(client_count);
  for (Client& client : clients) client = uncached_client(dir);
  std::vector<Buffer> buffers;
  for (int count = 0; std::cin >> count;) {
    for (Client& client : clients) {
      for (int i = 0; i < count; ++i) {
        const std::string name = "detector/input-" + std::to_string(buffers.size());
        buffers.push_back(must(client.allocate(Tensor{{1, 3, 16, 16}, DType::float32}, {name})));
      }
    }
    std::cout << buffers.size() << '\n' << std::flush;
  }
}

Samples restart(const std::string& dir) {
  Client client = uncached_client(dir);
  const Buffer before = usable_buffer(client);
  pid_t pid = 0;
  std::ifstream(dir + "/tensorheapd.pid") >> pid;
  if (pid <= 0) die("no daemon serves in " + dir);
  const auto crash_and_call = [&] {
    kill(pid, SIGKILL);
    // The answer needs the saved state: only its holder may share a buffer.
    must(before.share());
  };
  return {{"restart", {time_ns(crash_and_call)}}};
}

Samples compare(const std::string& empty_dir, const std::string& loaded_dir) {
  Client empty = uncached_client(empty_dir);
  Client loaded = uncached_client(loaded_dir);
  Samples samples;
  for (int round = 0; round < 200; ++round) {
    time_allocations(samples["empty daemon"], [&] { return usable_buffer(empty); });
    settle();
    time_allocations(samples["loaded"], [&] { return usable_buffer(loaded); });
    settle();
  }
  return samples;
}

}  // namespace
}  // namespace tensorheap::bench

int main(int argc, char** argv) {
  using namespace tensorheap::bench;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 3 && words[0] == "hold") {
    hold(words[1], std::stoi(words[2]));
  } else if (words.size() == 2 && words[0] == "restart") {
    print(restart(words[1]));
  } else if (words.size() == 3 && words[0] == "compare") {
    print(compare(words[1], words[2]));
  } else {
    die("usage: bench_scale hold DIR CLIENTS | restart DIR | compare EMPTY_DIR LOADED_DIR");
  }
}
