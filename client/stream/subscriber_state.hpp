#pragma once

#include "stream/endpoint.hpp"
#include "stream/link_receiver.hpp"

namespace tensorheap::detail {

class SubscriberState : public Endpoint, public std::enable_shared_from_this<SubscriberState> {
 public:
  [[nodiscard]] static Result<std::shared_ptr<SubscriberState>> open(
      const std::shared_ptr<Session>& session, std::string_view name,
      const SubscribeOptions& options);
  SubscriberState(Place place, const SubscribeOptions& options);

  [[nodiscard]] Result<Frame> receive(Timeout timeout);
  [[nodiscard]] Result<Frame> try_receive();
  [[nodiscard]] Result<int> fd();
  [[nodiscard]] std::uint64_t dropped();
  /// It stays with the daemon until its last frame is back, so that the publisher reuses none.
  void close() override;

  // These need a frame of this subscriber on loan.
  [[nodiscard]] bool belongs_to(const Session* session) const { return session_.get() == session; }
  [[nodiscard]] Deadline deadline(Timeout timeout) const { return session_->deadline(timeout); }
  /// The frame no longer counts against the hold.
  void hand_on(Loan& loan);
  void give_back(Loan& loan);

 private:
  using Lock = std::unique_lock<SpinLock>;

  // These need `mutex_`. A null loan means that no frame is waiting.
  [[nodiscard]] Result<Loan*> take();
  [[nodiscard]] Result<Loan*> take_from_next_feed();
  [[nodiscard]] Result<Loan*> wait_and_take(Lock& lock, Timeout timeout);
  [[nodiscard]] Result<> spin(Lock& lock, Spinner& spinner, const Deadline& deadline);
  [[nodiscard]] Result<> sleep_on_feed(Lock& lock, const Deadline& deadline);
  [[nodiscard]] Result<> read_news();
  [[nodiscard]] Result<> open_doorbell();
  /// Clears the doorbell, so that it rings for whatever comes next. False if something has come.
  bool arm();
  [[nodiscard]] Result<Frame> to_frame(Result<Loan*> taken);
  void drop_first_feed();
  void end_hold(Loan& loan);

  const std::uint32_t hold_;
  /// Oldest first. Only the last can have a live publisher.
  std::deque<std::shared_ptr<LinkReceiver>> feeds_;
  /// Of `feeds_`, or null.
  LinkReceiver* first_feed_ = nullptr;
  std::deque<Loan> loans_;
  std::vector<Loan*> free_loans_;
  std::uint32_t held_ = 0;
  std::uint64_t dropped_on_old_feeds_ = 0;
  std::uint64_t skipped_ = 0;
  /// The last publisher finished, and there is no new one.
  bool ended_ = false;
  /// A publisher finished, and no receive has said so yet.
  bool end_untold_ = false;
  /// After close(), while frames are out.
  std::shared_ptr<SubscriberState> self_;
};

}  // namespace tensorheap::detail
