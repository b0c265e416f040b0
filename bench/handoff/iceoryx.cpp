// iceoryx through its untyped API, as its own iceperf benchmark uses it.
#include <cstring>
#include <deque>
#include <optional>
#include <thread>

#include <iceoryx_hoofs/log/logmanager.hpp>
#include <iceoryx_posh/popo/untyped_publisher.hpp>
#include <iceoryx_posh/popo/untyped_subscriber.hpp>
#include <iceoryx_posh/popo/wait_set.hpp>
#include <iceoryx_posh/runtime/posh_runtime.hpp>

#include "handoff/fan_out.hpp"

namespace tensorheap::bench {
namespace {

iox::capro::ServiceDescription service(const std::string& name) {
  return {"tensorheap-bench", "handoff",
          iox::capro::IdString_t(iox::cxx::TruncateToCapacity, name)};
}

class IceoryxPair final : public Contestant {
 public:
  explicit IceoryxPair(const Route& route)
      : payload_(route.payload),
        publisher_(service(route.outgoing())),
        subscriber_(service(route.incoming()), {.queueCapacity = 4}) {
    if (route.asleep && wait_set_.emplace()
                            .attachState(subscriber_, iox::popo::SubscriberState::HAS_DATA)
                            .has_error()) {
      die("iceoryx cannot attach a subscriber to a wait set");
    }
    while (!publisher_.hasSubscribers() ||
           subscriber_.getSubscriptionState() != iox::SubscribeState::SUBSCRIBED) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  void send(std::uint64_t number) override {
    auto chunk = publisher_.loan(64);
    if (chunk.has_error()) die("iceoryx has no chunk to lend");
    if (payload_) std::memcpy(chunk.value(), &number, sizeof number);
    publisher_.publish(chunk.value());
  }

  void receive(std::uint64_t number) override {
    while (true) {
      if (wait_set_) wait_set_->wait();
      auto chunk = subscriber_.take();
      if (chunk.has_error()) continue;
      if (payload_ && std::memcmp(chunk.value(), &number, sizeof number) != 0) {
        die("iceoryx delivered the wrong frame");
      }
      subscriber_.release(chunk.value());
      return;
    }
  }

 private:
  bool payload_;
  iox::popo::UntypedPublisher publisher_;
  iox::popo::UntypedSubscriber subscriber_;
  std::optional<iox::popo::WaitSet<1>> wait_set_;
};

class IceoryxFan final : public Contestant {
 public:
  IceoryxFan(const Route& route, std::size_t subscribers) {
    if (route.side == Side::caller) {
      publisher_.emplace(service(route.name));
      return;
    }
    while (subscribers_.size() < subscribers) {
      subscribers_.emplace_back(service(route.name),
                                iox::popo::SubscriberOptions{.queueCapacity = 4});
    }
  }

  void send(std::uint64_t number) override {
    auto chunk = publisher_->loan(64);
    if (chunk.has_error()) die("iceoryx has no chunk to lend");
    std::memcpy(chunk.value(), &number, sizeof number);
    publisher_->publish(chunk.value());
  }

  void receive(std::uint64_t number) override {
    for (iox::popo::UntypedSubscriber& subscriber : subscribers_) {
      auto chunk = subscriber.take();
      while (chunk.has_error()) chunk = subscriber.take();
      if (std::memcmp(chunk.value(), &number, sizeof number) != 0) {
        die("iceoryx delivered the wrong frame");
      }
      subscriber.release(chunk.value());
    }
  }

 private:
  std::optional<iox::popo::UntypedPublisher> publisher_;
  std::deque<iox::popo::UntypedSubscriber> subscribers_;
};

void start_runtime() {
  iox::log::LogManager::GetLogManager().SetDefaultLogLevel(iox::log::LogLevel::kError,
                                                           iox::log::LogLevelOutput::kHideLogLevel);
  const std::string name = "tensorheap-bench-" + std::to_string(getpid());
  iox::runtime::PoshRuntime::initRuntime(iox::RuntimeName_t(iox::cxx::TruncateToCapacity, name));
}

}  // namespace

std::unique_ptr<Contestant> iceoryx_pair(const Route& route) {
  start_runtime();
  return std::make_unique<IceoryxPair>(route);
}

std::unique_ptr<Contestant> iceoryx_fan(const Route& route, std::size_t subscribers) {
  start_runtime();
  return std::make_unique<IceoryxFan>(route, subscribers);
}

}  // namespace tensorheap::bench
