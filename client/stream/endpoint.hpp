#pragma once

#include "os/spin_lock.hpp"
#include "session/session.hpp"

namespace tensorheap::detail {

/// What publishers and subscribers have in common: their place at the daemon, and how they sleep.
class Endpoint {
 public:
  struct Place {
    std::shared_ptr<Session> session;
    std::shared_ptr<WakeFd> doorbell;
    std::uint64_t id = 0;
    std::uint32_t counter_slot = 0;
    std::string name;
  };

  /// Makes a Publish or Subscribe call.
  template <typename Request>
  [[nodiscard]] static Result<Place> enter(const std::shared_ptr<Session>& session,
                                           const char* method, const wire::Draft& draft,
                                           Request& request) {
    const auto doorbell = std::make_shared<WakeFd>();
    TH_ASSIGN(const Packet reply,
              session->call({.method = method, .doorbell = doorbell}, draft, request));
    TH_ASSIGN(const auto message, wire::unpack<wire::EndpointReply>(reply.bytes));
    return Place{session, doorbell, message->id, message->counter_slot % abi::max_publishers,
                 request.name};
  }

  Endpoint(Place place, Wait wait)
      : id(place.id),
        name(std::move(place.name)),
        wait_(wait),
        session_(std::move(place.session)),
        doorbell_(std::move(place.doorbell)),
        posted_(&session_->page().posted) {}
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  virtual ~Endpoint() = default;

  virtual void close() = 0;

  const ForkGuard fork_guard;
  const std::uint64_t id;
  const std::string name;

 protected:
  // All of these need `mutex_`, and an endpoint that has not left.

  [[nodiscard]] bool has_news() const { return posted_->load() != posted_seen_; }
  [[nodiscard]] News take_news() { return session_->take_news(id, posted_seen_); }

  /// Sleeps, with `lock` released, until the doorbell rings.
  [[nodiscard]] Result<> sleep_on_doorbell(std::unique_lock<SpinLock>& lock,
                                           const Deadline& deadline);
  /// For a thread that has cleared the doorbell, and so may have taken another's wake-up.
  void wake_sleepers() const {
    if (sleepers_ > 0) doorbell_->ring();
  }
  /// Tells the daemon, and lets go of the session.
  void leave();

  SpinLock mutex_;
  const Wait wait_;
  std::shared_ptr<Session> session_;
  /// It stays until the endpoint is destroyed, since its descriptor may be in the user's event
  /// loop.
  const std::shared_ptr<WakeFd> doorbell_;
  const abi::Word32* posted_;
  std::uint32_t posted_seen_ = 0;
  std::atomic<bool> closed_ = false;
  /// The user has the doorbell's descriptor.
  bool polled_ = false;
  /// To report once.
  std::optional<Error> pending_error_;

 private:
  int sleepers_ = 0;
};

}  // namespace tensorheap::detail
