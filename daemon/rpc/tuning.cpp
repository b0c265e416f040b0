#include "rpc/tuning.hpp"

#include <absl/synchronization/mutex.h>
#include <grpc/event_engine/event_engine.h>
#include <grpcpp/version_info.h>

// gRPC has two timer threads that wake every second though no timer is set. Being rid of them takes
// two internal functions, so it is done only with the version on which it was tested.
#if GRPC_CPP_VERSION_MAJOR == 1 && GRPC_CPP_VERSION_MINOR == 51

// NOLINTBEGIN(readability-identifier-naming): gRPC's names.
void grpc_timer_manager_set_threading(bool enabled);
namespace grpc_event_engine::experimental {
std::unique_ptr<EventEngine> DefaultEventEngineFactory();
}
// NOLINTEND(readability-identifier-naming)

namespace {

namespace engine = grpc_event_engine::experimental;

/// Starts the real engine, with its threads, at its first use. A server like ours makes none.
class LazyEngine final : public engine::EventEngine {
 public:
  absl::StatusOr<std::unique_ptr<Listener>> CreateListener(
      Listener::AcceptCallback on_accept, absl::AnyInvocable<void(absl::Status)> on_shutdown,
      const engine::EndpointConfig& config,
      std::unique_ptr<engine::MemoryAllocatorFactory> memory) override {
    return real().CreateListener(std::move(on_accept), std::move(on_shutdown), config,
                                 std::move(memory));
  }
  ConnectionHandle Connect(OnConnectCallback on_connect, const ResolvedAddress& address,
                           const engine::EndpointConfig& config, engine::MemoryAllocator memory,
                           Duration timeout) override {
    return real().Connect(std::move(on_connect), address, config, std::move(memory), timeout);
  }
  bool CancelConnect(ConnectionHandle handle) override { return real().CancelConnect(handle); }
  bool IsWorkerThread() override { return real().IsWorkerThread(); }
  std::unique_ptr<DNSResolver> GetDNSResolver(
      const DNSResolver::ResolverOptions& options) override {
    return real().GetDNSResolver(options);
  }
  void Run(Closure* work) override { real().Run(work); }
  void Run(absl::AnyInvocable<void()> work) override { real().Run(std::move(work)); }
  TaskHandle RunAfter(Duration when, Closure* work) override { return real().RunAfter(when, work); }
  TaskHandle RunAfter(Duration when, absl::AnyInvocable<void()> work) override {
    return real().RunAfter(when, std::move(work));
  }
  bool Cancel(TaskHandle handle) override { return real().Cancel(handle); }

 private:
  static EventEngine& real() {
    static const std::shared_ptr<EventEngine> started = engine::DefaultEventEngineFactory();
    return *started;
  }
};

void defer_event_engine() {
  engine::SetEventEngineFactory([] { return std::make_unique<LazyEngine>(); });
}
// These timers are for deadlines and keepalive, and the server has neither.
void stop_timer_thread() { grpc_timer_manager_set_threading(false); }

}  // namespace

#else

namespace {
void defer_event_engine() {}
void stop_timer_thread() {}
}  // namespace

#endif

namespace tensorheap::daemon {

void tune_grpc_before_start() {
  // Debian builds abseil with this debugging aid on, at a cost on every lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  defer_event_engine();
}

void tune_grpc_after_start() { stop_timer_thread(); }

}  // namespace tensorheap::daemon
