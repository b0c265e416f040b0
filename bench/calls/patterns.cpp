#include "calls/routes.hpp"

namespace tensorheap::bench {
namespace {

class PatternPair final : public Contestant {
 public:
  PatternPair(const std::string& dir, const Route& route, int streams)
      : client_(must(connect({.dir = dir}))) {
    constexpr auto limit = std::chrono::seconds(60);
    const Wait wait = route.asleep ? Wait::sleep : Wait::spin;
    subscriber_ = must(client_.subscribe(route.incoming() + "/*", {.wait = wait, .pattern = true}));
    for (int i = 0; i < streams; ++i) {
      const std::string name = route.outgoing() + '/' + std::to_string(i);
      publishers_.push_back(must(client_.publish(name, Blob{64}, {.wait = wait})));
    }
    // Every stream carries a frame, which shows that the pattern has them all.
    for (Publisher& publisher : publishers_) {
      must(publisher.wait_for_subscribers(1, limit));
      must(must(publisher.acquire(limit)).send());
    }
    for (int i = 0; i < streams; ++i) must(subscriber_.receive(limit));
    busy_ = &publishers_[publishers_.size() / 2];
  }

  void send(std::uint64_t /*number*/) override {
    auto frame = busy_->acquire();
    if (!frame) die(frame.error().message);
    must(frame->send());
  }

  void receive(std::uint64_t /*number*/) override {
    const auto frame = subscriber_.receive();
    if (!frame) die(frame.error().message);
  }

 private:
  Client client_;
  Subscriber subscriber_;
  std::vector<Publisher> publishers_;
  Publisher* busy_ = nullptr;
};

}  // namespace

std::unique_ptr<Contestant> pattern_pair(const std::string& dir, const Route& route, int streams) {
  return std::make_unique<PatternPair>(dir, route, streams);
}

}  // namespace tensorheap::bench
