// polled_frames publisher|subscriber|both latest|lossless FRAMES: prints how often malloc ran while
// it handled that many frames.
#include <cstdlib>
#include <cstring>
#include <thread>

#include "counting.hpp"
#include "support/daemon.hpp"

namespace tensorheap::testing {
namespace {

constexpr std::uint32_t depth = 256;

void send_frame(OutgoingFrame frame, std::uint64_t number) {
  must(frame.write()).as<std::uint64_t>()[0] = number;
  must(frame.send({.metadata = std::as_bytes(std::span(&number, 1))}));
}

void check_frame(const Frame& frame) {
  if (must(frame.read()).as<std::uint64_t>()[0] != frame.sequence()) std::abort();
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
    Frame kept;
    count(frames, [&](std::uint64_t number) {
      Frame frame;
      while (!frame) frame = must(subscriber.try_receive());
      check_frame(frame);
      // It borrows all that it may while warming up, or a buffer could be mapped later by chance.
      if (number == 0) kept = std::move(frame);
      if (number != 1) return;
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      kept.release();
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
