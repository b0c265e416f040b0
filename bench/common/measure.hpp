// Timing, pinning and printing for the C++ benchmarks. bench/harness.py reads what they print.
#pragma once

#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <map>
#include <string>
#include <vector>

#include "tensorheap/tensorheap.hpp"

namespace tensorheap::bench {

[[noreturn]] inline void die(const std::string& message) {
  std::fprintf(stderr, "benchmark: %s\n", message.c_str());
  _exit(1);
}

template <typename T>
T must(Result<T>&& result) {
  if (!result) [[unlikely]]
    die(result.error().message);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

inline std::int64_t now_ns() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

/// What reading the clock adds to a sample. Left in, it would pull every ratio towards 1.
inline std::int64_t clock_cost() {
  static const std::int64_t cost = [] {
    std::vector<std::int64_t> gaps(1000);
    const int reads = 100;
    for (auto& gap : gaps) {
      const std::int64_t start = now_ns();
      for (int i = 1; i < reads; ++i) now_ns();
      gap = (now_ns() - start) / reads;
    }
    return std::ranges::min(gaps);
  }();
  return cost;
}

template <typename Work>
std::int64_t time_ns(Work&& work) {
  const std::int64_t cost = clock_cost();
  const std::int64_t start = now_ns();
  work();
  return now_ns() - start - cost;
}

/// Nanoseconds, by the name of what was measured.
using Samples = std::map<std::string, std::vector<std::int64_t>>;

inline void print(const Samples& samples) {
  for (const auto& [name, values] : samples) {
    std::printf("%s\t", name.c_str());
    for (const long long value : values) std::printf(" %lld", value);
    std::printf("\n");
  }
  std::fflush(stdout);
}

inline void pin_to(int cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  if (sched_setaffinity(0, sizeof set, &set) != 0) die("cannot run on CPU " + std::to_string(cpu));
}

/// A fork whose child cannot outlive this process.
inline pid_t fork_helper() {
  const pid_t child = fork();
  if (child < 0) die("cannot fork");
  if (child == 0) prctl(PR_SET_PDEATHSIG, SIGKILL);
  return child;
}

}  // namespace tensorheap::bench
