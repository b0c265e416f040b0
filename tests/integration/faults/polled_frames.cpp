// polled_frames publisher|subscriber|both latest|lossless FRAMES: prints how often malloc ran while
// it handled that many frames. Two calls to write(-1) mark the same stretch for strace.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "support/daemon.hpp"

namespace {
std::uint64_t mallocs = 0;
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

namespace tensorheap::testing {
namespace {

constexpr std::uint32_t depth = 256;

void mark(std::string_view word) {
  if (write(-1, word.data(), word.size()) >= 0) std::abort();
}

void send_frame(OutgoingFrame frame, std::uint64_t number) {
  must(frame.write()).as<std::uint64_t>()[0] = number;
  must(frame.send({.metadata = std::as_bytes(std::span(&number, 1))}));
}

void check_frame(const Frame& frame) {
  if (must(frame.read()).as<std::uint64_t>()[0] != frame.sequence()) std::abort();
}

/// Calls `step` to warm up, which maps the pool, and then `frames` times more between the marks.
template <typename Step>
void count(std::uint64_t frames, Step step) {
  const std::uint64_t warm_up = 8 * depth;
  std::uint64_t number = 0;
  while (number < warm_up) step(number++);
  if (mallocs == 0) throw std::runtime_error("malloc is not being counted");
  const std::uint64_t before = mallocs;
  mark("begin");
  while (number < warm_up + frames) step(number++);
  mark("end");
  std::printf("%llu\n", static_cast<unsigned long long>(mallocs - before));
}

void run(const std::string& role, Policy policy, std::uint64_t frames) {
  Client sender = must(connect());
  Client receiver = must(connect());
  Publisher publisher;
  Subscriber subscriber;
  if (role != "subscriber") publisher = must(sender.publish("polled", Blob{64}));
  if (role != "publisher") {
    subscriber = must(receiver.subscribe("polled", {.policy = policy, .depth = depth}));
  }

  if (role == "both") {
    count(frames, [&](std::uint64_t number) {
      send_frame(must(publisher.acquire()), number);
      check_frame(must(subscriber.receive()));
    });
  } else if (role == "publisher") {
    must(publisher.wait_for_subscribers(1));
    count(frames, [&](std::uint64_t number) {
      OutgoingFrame frame;
      while (!frame) frame = must(publisher.try_acquire());
      send_frame(std::move(frame), number);
    });
  } else {
    count(frames, [&](std::uint64_t /*number*/) {
      Frame frame;
      while (!frame) frame = must(subscriber.try_receive());
      check_frame(frame);
    });
  }
}

}  // namespace
}  // namespace tensorheap::testing

int main(int argc, char** argv) {
  using tensorheap::Policy;
  if (argc != 4) return 2;
  const Policy policy = std::strcmp(argv[2], "latest") == 0 ? Policy::latest : Policy::lossless;
  tensorheap::testing::run(argv[1], policy, std::stoull(argv[3]));
}
