#include "handoff/paced.hpp"

#include <atomic>
#include <ctime>
#include <thread>

namespace tensorheap::bench {
namespace {

constexpr int paced_rounds = 10;
constexpr int paced_batch = 10;
constexpr std::chrono::microseconds frame_time(33'333);

std::int64_t cpu_ns(clockid_t clock = CLOCK_PROCESS_CPUTIME_ID) {
  timespec used{};
  clock_gettime(clock, &used);
  return used.tv_sec * std::int64_t{1'000'000'000} + used.tv_nsec;
}

void send_batch(const Entry& entry, std::atomic<std::int64_t>& sent_at, clockid_t daemon,
                Samples& samples) {
  std::int64_t used = -cpu_ns(daemon);
  for (int number = 0; number < paced_batch; ++number) {
    std::this_thread::sleep_for(frame_time);
    used -= cpu_ns();
    sent_at = now_ns();
    entry.contestant->send(number);
    used += cpu_ns();
  }
  samples["sender: " + entry.route.name].push_back((used + cpu_ns(daemon)) / paced_batch);
}

void receive_batch(const Entry& entry, const std::atomic<std::int64_t>& sent_at, Samples& samples) {
  auto& times = samples[entry.route.name];
  const std::int64_t start = cpu_ns();
  for (int number = 0; number < paced_batch; ++number) {
    entry.contestant->receive(number);
    times.push_back(now_ns() - sent_at);
  }
  samples["receiver: " + entry.route.name].push_back((cpu_ns() - start) / paced_batch);
}

}  // namespace

Samples pace_frames(const Entries& entries, void* line, pid_t daemon) {
  auto& sent_at = *static_cast<std::atomic<std::int64_t>*>(line);
  clockid_t daemon_clock = 0;
  if (clock_getcpuclockid(daemon, &daemon_clock) != 0) die("cannot read the daemon's CPU time");
  // A round trip by each route maps the buffers and brings the two sides into step.
  for (const Entry& entry : entries) {
    if (entry.route.side == Side::caller) entry.contestant->send(0);
    entry.contestant->receive(0);
    if (entry.route.side == Side::echo) entry.contestant->send(0);
  }
  Samples samples;
  for (int round = 0; round < paced_rounds; ++round) {
    for (const Entry& entry : entries) {
      entry.route.side == Side::caller ? send_batch(entry, sent_at, daemon_clock, samples)
                                       : receive_batch(entry, sent_at, samples);
    }
  }
  return samples;
}

}  // namespace tensorheap::bench
