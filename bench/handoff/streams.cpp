#include "common/measure.hpp"
#include "handoff/contestant.hpp"

namespace tensorheap::bench {
namespace {

class StreamPair final : public Contestant {
 public:
  StreamPair(Client& client, const Route& route, std::uint64_t size, SubscribeOptions options)
      : payload_(route.payload) {
    if (!route.default_wait) options.wait = route.asleep ? Wait::sleep : Wait::spin;
    publisher_ = must(client.publish(route.outgoing(), Blob{size}, {.wait = options.wait}));
    subscriber_ = must(client.subscribe(route.incoming(), options));
    must(publisher_.wait_for_subscribers(1, std::chrono::seconds(60)));
  }

  void send(std::uint64_t number) override {
    auto frame = publisher_.acquire();
    if (!frame) die(frame.error().message);
    if (payload_) must(frame->write()).as<std::uint64_t>()[0] = number;
    must(frame->send());
  }

  void receive(std::uint64_t number) override {
    const auto frame = subscriber_.receive();
    if (!frame) die(frame.error().message);
    if (payload_ && must(frame->read()).as<std::uint64_t>()[0] != number) {
      die("a stream delivered the wrong frame");
    }
  }

 private:
  bool payload_;
  Publisher publisher_;
  Subscriber subscriber_;
};

}  // namespace

std::unique_ptr<Contestant> stream_pair(Client& client, const Route& route, std::uint64_t size,
                                        SubscribeOptions options) {
  return std::make_unique<StreamPair>(client, route, size, std::move(options));
}

}  // namespace tensorheap::bench
