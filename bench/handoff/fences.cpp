// A hand-off with a new fence for each frame, which signals just after the frame is sent.
#include <poll.h>
#include <sys/eventfd.h>

#include "common/fd_passing.hpp"
#include "handoff/contestant.hpp"

namespace tensorheap::bench {
namespace {

template <typename Send>
void send_with_fence(Send send) {
  const UniqueFd fence(eventfd(0, EFD_CLOEXEC));
  if (!fence) die("cannot create an eventfd");
  send(fence.get());
  eventfd_write(fence.get(), 1);
}

class FencedPair final : public Contestant {
 public:
  FencedPair(Client& client, const Route& route)
      : publisher_(must(client.publish(route.outgoing(), Blob{64}, {.wait = Wait::spin}))),
        subscriber_(must(client.subscribe(route.incoming(), {.wait = Wait::spin}))) {
    must(publisher_.wait_for_subscribers(1, std::chrono::seconds(60)));
  }

  void send(std::uint64_t number) override {
    OutgoingFrame frame = must(publisher_.acquire());
    must(frame.write()).as<std::uint64_t>()[0] = number;
    send_with_fence([&](int fence) { must(frame.send({.fence = fence})); });
  }

  void receive(std::uint64_t number) override {
    const Frame frame = must(subscriber_.receive());
    if (must(frame.read()).as<std::uint64_t>()[0] != number) {
      die("a stream delivered the wrong frame");
    }
  }

 private:
  Publisher publisher_;
  Subscriber subscriber_;
};

class FenceFloor final : public Contestant {
 public:
  FenceFloor(void* line, int socket) : sent_(cache_line_floor(line)), socket_(socket) {}

  void send(std::uint64_t number) override {
    send_with_fence([&](int fence) {
      send_fd(socket_, fence);
      sent_->send(number);
    });
  }

  void receive(std::uint64_t number) override {
    sent_->receive(number);
    const UniqueFd fence = receive_fd(socket_);
    pollfd signalled{.fd = fence.get(), .events = POLLIN};
    if (poll(&signalled, 1, -1) != 1) die("cannot wait for a fence");
  }

 private:
  std::unique_ptr<Contestant> sent_;
  int socket_;
};

}  // namespace

std::unique_ptr<Contestant> fenced_pair(Client& client, const Route& route) {
  return std::make_unique<FencedPair>(client, route);
}

std::unique_ptr<Contestant> fence_floor(void* line, int socket) {
  return std::make_unique<FenceFloor>(line, socket);
}

}  // namespace tensorheap::bench
