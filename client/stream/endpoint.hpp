// What publishers and subscribers have in common: their place at the daemon, and waiting.
//
// There are three ways to wait: polling with try_ calls, blocking, and an event loop on fd(). All
// are built here from the same three steps of the endpoint, so all learn the same things:
//
//     read_sockets()   take in what the daemon and the peers have sent, and notice deaths
//     arm()            ask the peers for a wake-up, and list the descriptors on which it will come
//     ready()          or the call's own attempt: can it go on now?
#pragma once

#include "os/spin_lock.hpp"
#include "session/session.hpp"
#include "stream/event_loop_fd.hpp"
#include "stream/spinner.hpp"

namespace tensorheap::detail {

class Endpoint {
 public:
  struct Place {
    std::shared_ptr<Session> session;
    std::uint64_t id = 0;
    std::uint32_t counter_slot = 0;
    std::string name;
  };

  /// Which stream of its name an endpoint is on. See Channel in allocator.proto.
  struct Role {
    Tensorheap__V1__Channel channel = TENSORHEAP__V1__CHANNEL__FRAMES;
    std::uint64_t partner = 0;
  };

  /// Makes a Publish or Subscribe call.
  template <typename Request>
  [[nodiscard]] static Result<Place> enter(const std::shared_ptr<Session>& session,
                                           const char* method, const wire::Draft& draft,
                                           Request& request, const Role& role) {
    request.revision = abi::revision;
    request.channel = role.channel;
    request.partner = role.partner;
    close_idle_descriptors(nullptr);
    session->state_fd_budget();
    TH_ASSIGN(const Packet reply,
              session->call({.method = method, .opens_endpoint = true}, draft, request));
    TH_ASSIGN(const auto message, wire::unpack<wire::EndpointReply>(reply.bytes));
    return Place{session, message->id, message->counter_slot % abi::max_publishers, request.name};
  }

  Endpoint(Place place, Wait wait);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  virtual ~Endpoint() = default;

  virtual void close() = 0;
  [[nodiscard]] Result<int> fd();

  const ForkGuard fork_guard;
  const std::uint64_t id;
  const std::string name;

 protected:
  using Lock = std::unique_lock<SpinLock>;

  // All that follows needs `mutex_`, and an endpoint that is not closed. A function that is given
  // the lock may release it for a while, so the endpoint may be closed afterwards.

  /// An endpoint that makes no call keeps descriptors that the daemon has since budgeted for
  /// others. This has each endpoint of the process catch up. `caller` is null, or the one that is
  /// locked.
  static void close_idle_descriptors(const Endpoint* caller);
  [[nodiscard]] virtual bool is_publisher() const = 0;
  /// Before the process states its budget: what the daemon no longer counts is not the streams'.
  virtual void review_budget() {}

  /// Applies what the daemon has sent. It never waits.
  [[nodiscard]] virtual Result<> apply_updates() = 0;
  virtual void read_sockets() = 0;
  virtual void arm(WatchList& list) = 0;
  /// Whether a try_ call would give a frame or an error.
  [[nodiscard]] virtual bool ready() = 0;
  /// Passes forwarded frames that have come back on to their own publishers.
  virtual void pass_on_returns() {}
  /// Spins until the next attempt may succeed. False if the spinner stopped it.
  [[nodiscard]] virtual bool spin(Lock& lock, Spinner& spinner);
  [[nodiscard]] virtual bool worth_spinning() const { return true; }
  /// Sleeps without any descriptor, which is quicker. False if that is not possible just now.
  [[nodiscard]] virtual bool sleep_on_futex(Lock& /*lock*/, Timeout /*at_most*/) { return false; }
  /// After that: false if the sockets and the deadline need a look.
  [[nodiscard]] virtual bool woken_for_something() { return ready(); }

  [[nodiscard]] bool has_updates() const { return posted_->load() != posted_seen_; }
  /// The same for a thread that lets go of the lock within wait(), which keeps the page mapped.
  [[nodiscard]] auto update_watch() const {
    return [posted = posted_, seen = posted_seen_] {
      return posted->load(std::memory_order_relaxed) != seen;
    };
  }
  /// Call it before looking at the page or the socket.
  void mark_updates_seen() { posted_seen_ = posted_->load(); }
  [[nodiscard]] EndpointUpdate take_update();
  /// For a new endpoint: waits, for a while, for the updates that the daemon has held back.
  [[nodiscard]] Result<> fetch_first_updates();

  /// A try_ call. `attempt` gives a Result of something that is false if it cannot go on yet.
  /// `progress` is a count that grows while frames flow.
  template <typename Attempt>
  [[nodiscard]] auto try_once(Lock& lock, std::uint64_t progress, Attempt attempt) {
    auto outcome = attempt();
    if (outcome && !*outcome) {
      if (!worth_another_try(lock, progress)) return outcome;
      outcome = attempt();
    }
    end_call(lock);
    return outcome;
  }

  /// Whether a blocking call may spin briefly before it sets up a wait().
  [[nodiscard]] bool may_spin_first(Timeout timeout) const {
    return wait_ != Wait::sleep && timeout > Timeout::zero();
  }
  /// Its waits must serve forwarding publishers.
  [[nodiscard]] bool is_tied() {
    if (session_->ties.version() != ties_seen_) {
      read_ties();
    }
    return !forwarders_.empty();
  }

  /// A blocking call whose first attempt has come to nothing. Call end_call() afterwards.
  template <typename Attempt>
  [[nodiscard]] auto wait(Lock& lock, Timeout timeout, Attempt attempt) -> decltype(attempt()) {
    Waiting waiting(*this, timeout);
    while (true) {
      const Result<> paused = waiting.pause(lock);
      auto outcome = attempt();
      if (!outcome || *outcome) return outcome;
      TH_TRY(paused);
    }
  }

  /// Lets other threads and the event loop see what the call has changed.
  void end_call(Lock& lock) {
    if (watchers_ > 0) {
      tell_watchers(lock);
    }
  }
  /// As end_call(), for a call on a frame. It keeps the lock: its caller may hold a forwarding
  /// publisher's, and may have no handle that keeps this endpoint alive.
  void end_frame_call() {
    if (watchers_ > 0) {
      tell_watchers_locked();
    }
  }

  /// A thread sleeps on it, or an event loop watches it.
  [[nodiscard]] bool has_waiters() const { return watchers_ > (forwards_ ? 1 : 0); }
  /// Makes this publisher one that other endpoints' waits serve.
  void start_forwarding();
  /// Marks it closed, and ends all waits.
  void stop_waits();
  /// Tells the daemon, and lets go of the session.
  void leave(abi::Notice how);

  SpinLock mutex_;
  std::shared_ptr<Session> session_;
  std::atomic<bool> closed_ = false;
  /// To report once.
  std::optional<Error> pending_error_;
  /// Counts what a waiter in another thread could have missed: packets that were read here, and
  /// descriptors that have come or gone.
  std::uint32_t changes_ = 0;
  bool forwards_ = false;

 private:
  /// One blocking call's wait, in steps. The caller makes an attempt after each.
  class Waiting {
   public:
    Waiting(Endpoint& endpoint, Timeout timeout)
        : endpoint_(endpoint),
          session_(endpoint.session_),
          deadline_(session_->deadline(timeout)),
          spinner_(timeout > Timeout::zero() ? endpoint.wait_ : Wait::sleep, deadline_) {}
    Waiting(const Waiting&) = delete;
    Waiting& operator=(const Waiting&) = delete;
    /// Needs the endpoint's lock.
    ~Waiting() {
      if (wake_fd_) stop_sleeping();
    }

    /// Fails once the time is up.
    [[nodiscard]] Result<> pause(Lock& lock);

   private:
    [[nodiscard]] Result<> look_and_check(Lock& lock);
    [[nodiscard]] Result<> check(Lock& lock);
    void prepare_to_sleep(Lock& lock);
    [[nodiscard]] Result<> sleep(Lock& lock);
    void stop_sleeping();

    Endpoint& endpoint_;
    /// Another thread may close the endpoint meanwhile.
    const std::shared_ptr<Session> session_;
    const Deadline deadline_;
    Spinner spinner_;
    std::shared_ptr<WakeFd> wake_fd_;
    WatchList list_;
    /// The endpoint's `changes_` when `list_` was made, until it has been slept on.
    std::optional<std::uint32_t> armed_at_;
    std::int64_t checked_ns_ = 0;
  };

  void read_ties();
  /// Runs `step` on each forwarding publisher that is tied to this endpoint, under its own lock.
  template <typename Step>
  void serve_forwarders(Lock& lock, const WakeFd* waiter, Step step);
  // Each of these three is for this endpoint and its forwarders. `waiter` is the caller's.
  void serve_from_memory(Lock& lock);
  void serve_from_sockets(Lock& lock);
  void arm_all(Lock& lock, WakeFd* waiter, WatchList& list);

  [[nodiscard]] bool worth_another_try(Lock& lock, std::uint64_t progress);
  void announce_changes(const WakeFd* except);
  void wake_own_threads();
  void tell_watchers(Lock& lock);
  void tell_watchers_locked();
  void refresh_event_loop(Lock& lock);

  const Wait wait_;
  const abi::Word32* posted_;
  std::uint32_t posted_seen_ = 0;
  /// Sleeping threads, plus one for an event loop, plus one if it forwards.
  int watchers_ = 0;
  std::uint32_t changes_announced_ = 0;
  /// It stays until the endpoint is destroyed, since the user's event loop may have it.
  std::unique_ptr<EventLoopFd> event_loop_;
  /// What the event loop watches besides this endpoint's own descriptors.
  WatchList shared_sources_;

  std::uint32_t ties_seen_ = 0;
  std::vector<std::weak_ptr<Endpoint>> forwarders_;

  // For a polling caller: since when it has made no progress, and not looked at the sockets.
  std::uint64_t progress_seen_ = ~std::uint64_t{0};
  std::int64_t stalled_since_ns_ = 0;
};

}  // namespace tensorheap::detail
