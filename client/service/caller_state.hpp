// A call's life, as its caller sees it.
//
//                submit            a worker has room           its answer
//     (no call) -------> WAITING ------------------> SENT ------------------> ENDED
//                           ^                          |                        ^
//                           +--------------------------+------------------------+
//                             the worker has gone, or      two workers have
//                             another is free first        died holding it
#pragma once

#include "service/reply_receiver.hpp"
#include "stream/publisher_state.hpp"
#include "tensorheap/service.hpp"

namespace tensorheap::detail {

/// What is behind a Caller: a publisher of requests that lends memory which is not its own, with a
/// ReplyReceiver. Making calls is in caller.cpp, their way to the workers and back is in
/// caller_workers.cpp, and its part in waiting is in caller_waiting.cpp.
class CallerState final : public PublisherState {
 public:
  [[nodiscard]] static Result<std::shared_ptr<CallerState>> open(
      const std::shared_ptr<Session>& session, std::string_view name, const CallerOptions& options);
  CallerState(const Place& place, const PublishOptions& options,
              std::shared_ptr<ReplyReceiver> replies);

  [[nodiscard]] Result<Frame> call(CallArgument argument, const SendOptions& options,
                                   Timeout timeout);
  /// No timeout: it never waits, and gives an empty handle if there is no place.
  [[nodiscard]] Result<PendingCall> submit(CallArgument argument, const SendOptions& options,
                                           std::optional<Timeout> timeout);
  [[nodiscard]] Result<> poll();
  [[nodiscard]] std::size_t workers();

  // For a PendingCall. A result other than a timeout or an empty frame ends the call's handle.
  [[nodiscard]] Result<Frame> result(std::uint32_t place, std::optional<Timeout> timeout,
                                     bool& taken);
  [[nodiscard]] bool done(std::uint32_t place);
  void abandon(std::uint32_t place);

 private:
  struct Call {
    explicit Call(std::uint32_t index) : place(index) {}

    const std::uint32_t place;
    bool lends_frame = false;
    bool ended = false;
    bool abandoned = false;
    /// It has ended since the last poll().
    bool unseen = false;
    /// Null while it waits for one.
    LinkSender* worker = nullptr;
    /// Until it has ended, it has a reference to its slot. Its position is on the worker's link.
    FrameCopy request;
    Result<Frame> outcome;
  };
  /// What a call lends. Null `loan` for a buffer.
  struct Lent {
    std::shared_ptr<MappedBuffer> const* buffer = nullptr;
    Loan* loan = nullptr;
  };

  // These need `mutex_`.

  void report_in_flight() {
    counters_->in_flight.store(static_cast<std::uint32_t>(in_flight_.size()),
                               std::memory_order_relaxed);
  }

  void note_thread() {
    const std::thread::id previous = std::exchange(last_thread_, std::this_thread::get_id());
    if (previous != last_thread_ && previous != std::thread::id()) used_by_threads_ = true;
  }
  /// A thread waits for another to release a reply, which nothing announces.
  [[nodiscard]] bool awaits_release() const {
    return waiting_for_place_ > 0 && in_flight_.size() < hold_;
  }
  /// Whether it is enough to watch the queue of the one worker's replies.
  [[nodiscard]] bool awaits_only_a_reply() const {
    return waiting_ == 0 && workers_.all().size() == 1 && pool_.pending_fences() == 0 &&
           !awaits_release();
  }

  // caller.cpp
  [[nodiscard]] static Result<Lent> find_memory(CallArgument argument);
  [[nodiscard]] Result<bool> has_place();
  [[nodiscard]] Result<> await_place(Lock& lock, Timeout timeout);
  [[nodiscard]] Result<Call*> begin(const Lent& lent, const SendOptions& options);
  [[nodiscard]] Result<> tie_to(SubscriberState& source);
  [[nodiscard]] Result<> await_end(Lock& lock, Call& call, Timeout timeout, Timeout stated);
  [[nodiscard]] Result<> await_end_in_full(Lock& lock, Call& call, Timeout timeout, Timeout stated);
  [[nodiscard]] Result<Frame> take_result(Call& call);
  /// For a call that has failed before it was sent.
  [[nodiscard]] Failure take_refusal(Call& call);
  void give_up_on(Call& call);

  // caller_waiting.cpp
  [[nodiscard]] bool ready() override;
  [[nodiscard]] bool spin(Lock& lock, Spinner& spinner) override;
  [[nodiscard]] bool worth_spinning() const override { return !links_.empty(); }
  [[nodiscard]] bool sleep_on_futex(Lock& lock, Timeout at_most) override;
  [[nodiscard]] bool woken_for_something() override { return replies_->has_news(); }
  void read_sockets() override;
  void arm(WatchList& list) override;
  void pass_on_returns() override;
  void ending() override;

  // caller_workers.cpp
  /// Takes in answers and deaths, and sends the calls that wait.
  void progress();
  void dispatch_waiting();
  void take_answers();
  void end_call_with(Call& call, Result<Frame>&& outcome);
  void dispatch(Call& call);
  /// Ends a call that none of the workers can ever take.
  void refuse_if_hopeless(Call& call);
  void hand_over(Call& call, Members::Member& worker);
  /// Why this worker can never take the call, if it cannot.
  [[nodiscard]] std::optional<Error> objection(LinkSender& worker, const Call& call) const;
  [[nodiscard]] bool accepts(LinkSender& worker, const Call& call) const;
  [[nodiscard]] Call* oldest_queued(const LinkSender& worker) const;
  void move_to_free_workers();
  void link_joins(LinkSender& link) override;
  void link_leaves(LinkSender& link) override;
  void lose_worker(LinkSender& worker);
  void mark_needed(std::vector<bool>& slots) const override;
  [[nodiscard]] std::string whereabouts(const Call& call);

  const std::shared_ptr<ReplyReceiver> replies_;
  Members workers_;
  std::uint64_t epoch_ = 0;
  std::deque<Call> calls_;
  std::vector<Call*> free_calls_;
  /// Those that have not ended, oldest first.
  std::vector<Call*> in_flight_;
  std::size_t waiting_ = 0;
  std::size_t unseen_ = 0;
  /// The last try_submit() found no place.
  bool wants_place_ = false;
  std::size_t futex_sleepers_ = 0;
  std::size_t waiting_for_place_ = 0;
  std::thread::id last_thread_;
  bool used_by_threads_ = false;
};

}  // namespace tensorheap::detail
