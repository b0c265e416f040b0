#pragma once

#include "stream/endpoint.hpp"
#include "stream/link_receiver.hpp"

namespace tensorheap::detail {

/// What is behind a Subscriber. Receiving and releasing are in subscriber.cpp, choosing among
/// links in subscriber_choice.cpp, batches in subscriber_batch.cpp, and the rest of its life in
/// subscriber_links.cpp. The two sides of a service build on it.
class SubscriberState : public Endpoint, public std::enable_shared_from_this<SubscriberState> {
 public:
  [[nodiscard]] static Result<std::shared_ptr<SubscriberState>> open(
      const std::shared_ptr<Session>& session, std::string_view name,
      const SubscribeOptions& options);
  SubscriberState(Place place, const SubscribeOptions& options);

  [[nodiscard]] Result<Frame> receive(Timeout timeout);
  [[nodiscard]] Result<Frame> try_receive();
  [[nodiscard]] Result<std::vector<Frame>> receive_batch(std::size_t most, Timeout linger,
                                                         Timeout timeout);
  [[nodiscard]] Frame try_receive_more();
  [[nodiscard]] bool batch_is_over() const { return batch_is_over_; }
  [[nodiscard]] bool connected();
  [[nodiscard]] std::optional<Layout> layout();
  [[nodiscard]] std::uint64_t dropped();
  [[nodiscard]] bool at_hold_limit();
  /// It stays with the daemon until its last frame is back, so that the publisher reuses none.
  void close() override;
  void close_with_unread(std::span<const Frame> unread);

  // These need a frame of this subscriber on loan.
  [[nodiscard]] bool belongs_to(const Session* session) const { return session_.get() == session; }
  [[nodiscard]] Deadline deadline(Timeout timeout) const { return session_->deadline(timeout); }
  /// Whether it would get the frames of that stream.
  [[nodiscard]] bool reads(const std::string& stream) const;
  /// Makes threads that sleep on a link choose afresh how to wait.
  void wake_sleepers();
  /// The frame no longer counts against the hold.
  void hand_on(Loan& loan);
  void give_back(Loan& loan);
  /// In place of Loan::release(), for the handle of a loan that owes an answer.
  virtual void release_request(Loan& /*loan*/) {}

 protected:
  /// Makes the Subscribe call.
  [[nodiscard]] static Result<Place> enter_as(const Role& role,
                                              const std::shared_ptr<Session>& session,
                                              std::string_view name,
                                              const SubscribeOptions& options);
  /// The rest of opening. After a failure it is closed.
  [[nodiscard]] Result<> start();

  // These need `mutex_`. A null loan means that no frame is waiting.

  // subscriber.cpp
  /// It may take a frame, and nothing but one link's queue needs looking at.
  [[nodiscard]] bool reads_one_link() const {
    return one_plain_link_ && held_ < hold_ && !has_updates();
  }
  /// For all but a plain frame that comes at once.
  [[nodiscard]] Result<Frame> receive_in_full(Lock& lock, Timeout timeout);
  /// A call that would wait fails at the hold limit even if no frame is there yet.
  [[nodiscard]] Result<Loan*> take(bool would_wait);
  [[nodiscard]] Result<Loan*> take_from(const std::shared_ptr<LinkReceiver>& link);
  /// The one that take_from() fills next.
  [[nodiscard]] Loan& free_loan() {
    if (free_loans_.empty()) free_loans_.push_back(&loans_.emplace_back(*this, loans_.size()));
    return *free_loans_.back();
  }
  /// If `is_worker_`, it judges what a link has given. False if the program is not to see it.
  [[nodiscard]] virtual bool admit(LinkReceiver& /*link*/, Loan& /*loan*/) { return true; }
  /// For a frame that had to be refused. True if the program is not to hear of it.
  [[nodiscard]] virtual bool passes_over(LinkReceiver& /*link*/, Loan& /*loan*/,
                                         const Error& /*why*/) {
    return false;
  }
  void begin_hold(Loan& loan, const std::shared_ptr<LinkReceiver>& link);
  [[nodiscard]] bool spin(Lock& lock, Spinner& spinner) override;
  [[nodiscard]] bool worth_spinning() const override { return !links_.empty(); }
  [[nodiscard]] bool sleep_on_futex(Lock& lock, Timeout at_most) override;
  [[nodiscard]] bool woken_for_something() override {
    return (one_plain_link_ && links_.front()->ring.ready()) || ready();
  }
  void end_hold(Loan& loan);
  void reuse(Loan& loan);

  // subscriber_batch.cpp
  /// As take(), for a batch that has begun. It may set `batch_is_over_`.
  [[nodiscard]] Loan* take_more();

  // subscriber_choice.cpp
  [[nodiscard]] Result<Loan*> take_from_any_link(bool would_wait);
  /// The index of a link on which a frame waits. It removes links that have ended and are drained.
  [[nodiscard]] std::optional<std::size_t> find_frame();
  /// Whether a later link is of a publisher that has replaced this link's.
  [[nodiscard]] bool has_successor(std::size_t index) const;
  /// As find_frame(), for a pattern with many links, most of which are idle.
  [[nodiscard]] std::optional<std::size_t> find_among_many();
  /// As sleep_on_futex(), which costs less than a packet and a look at every link's socket.
  [[nodiscard]] bool sleep_on_all_links(Lock& lock, Timeout at_most);
  /// For a group's member: tells its publishers whether it is free.
  void want_work(bool wants);
  /// A member in an event loop may never look in vain, so it is also free when it has nothing.
  void want_work_if_idle();
  /// A frame that counts against the hold will go back without the program's help.
  [[nodiscard]] bool awaits_calls() const;

  // subscriber_links.cpp
  void add_link(LinkEnd link, std::vector<std::uint64_t>& missed);
  void drop_link(std::size_t index);
  void note_end(const LinkReceiver& link);
  [[nodiscard]] Result<> apply_updates() override;
  [[nodiscard]] bool is_publisher() const override { return false; }
  void review_budget() override;
  void read_sockets() override;
  void arm(WatchList& list) override;
  [[nodiscard]] bool ready() override;
  /// For what LinkReceiver::take_plain() leaves.
  [[nodiscard]] Result<bool> take_unusual(LinkReceiver& link, Loan& loan);
  [[nodiscard]] Failure fail_at_hold_limit() const;
  [[nodiscard]] std::string why_no_frame() const;
  /// False if the loan must be kept until its fence signals.
  [[nodiscard]] bool give_back_with_fence(Loan& loan);
  /// For a closed subscriber, since a driver that restarts would know nothing of the fence.
  void leave_fence_with_daemon(Loan& loan);
  void collect_fences();
  void choose_path() { one_plain_link_ = links_.size() == 1 && !end_untold_ && fenced_.empty(); }

  const std::uint32_t hold_;
  const PromisedFds promised_;
  const bool lossless_;
  const bool is_pattern_;
  /// A pattern and a service have no end.
  bool endless_;
  bool is_member_;
  bool is_worker_ = false;
  /// A frame that is released with a fence stays in `fenced_`, even if the publisher has the fence.
  bool keeps_fenced_ = false;
  /// Oldest first.
  std::vector<std::shared_ptr<LinkReceiver>> links_;
  /// Nothing but that link's queue needs looking at, which is the common case.
  bool one_plain_link_ = false;
  /// Where to look first, so that busy publishers take turns.
  std::size_t next_link_ = 0;
  /// For find_among_many(): the links that last had frames, least recent first; which link to ask
  /// next whether it has ended; and whether one may have.
  std::vector<std::size_t> busy_links_;
  std::size_t next_to_check_ = 0;
  bool any_may_be_over_ = true;
  bool wants_work_ = false;
  /// Marks of frames that are to stay in the queue for now.
  std::uint32_t marks_to_leave_ = 0;
  std::atomic<bool> batch_is_over_ = false;
  /// Of the shared stream's publishers that have ended: when the last did, and whether it finished.
  std::pair<std::uint64_t, bool> last_end_;
  std::deque<Loan> loans_;
  std::vector<Loan*> free_loans_;
  /// Released, and waiting for their return fences.
  std::vector<Loan*> fenced_;
  std::uint32_t held_ = 0;
  std::uint64_t received_ = 0;
  std::uint64_t dropped_on_old_links_ = 0;
  std::uint64_t skipped_ = 0;
  /// The last publisher finished, and there is no new one.
  bool ended_ = false;
  /// A publisher finished, and no receive has said so yet.
  bool end_untold_ = false;
  /// The daemon knows that it returns frames with fences.
  bool returns_fences_ = false;
  /// Why the daemon last said that it is not served.
  std::string refusal_;
  Code refusal_code_ = Code::ok;
  /// After close(), while frames are out.
  std::shared_ptr<SubscriberState> self_;
};

}  // namespace tensorheap::detail
