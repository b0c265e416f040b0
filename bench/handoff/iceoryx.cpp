// iceoryx through its untyped API, as its own iceperf benchmark uses it.
#include <cstring>
#include <optional>
#include <thread>

#include <iceoryx_hoofs/log/logmanager.hpp>
#include <iceoryx_posh/popo/untyped_publisher.hpp>
#include <iceoryx_posh/popo/untyped_subscriber.hpp>
#include <iceoryx_posh/popo/wait_set.hpp>
#include <iceoryx_posh/runtime/posh_runtime.hpp>

#include "common/measure.hpp"
#include "handoff/contestant.hpp"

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

}  // namespace

std::unique_ptr<Contestant> iceoryx_pair(const Route& route) {
  iox::log::LogManager::GetLogManager().SetDefaultLogLevel(iox::log::LogLevel::kError,
                                                           iox::log::LogLevelOutput::kHideLogLevel);
  const std::string name = "tensorheap-bench-" + std::to_string(getpid());
  iox::runtime::PoshRuntime::initRuntime(iox::RuntimeName_t(iox::cxx::TruncateToCapacity, name));
  return std::make_unique<IceoryxPair>(route);
}

}  // namespace tensorheap::bench
