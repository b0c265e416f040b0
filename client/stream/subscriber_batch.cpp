// SubscriberState: receiving several frames at once.
#include "stream/subscriber_state.hpp"

namespace tensorheap::detail {

Result<std::vector<Frame>> SubscriberState::receive_batch(std::size_t most, Timeout linger,
                                                          Timeout timeout) {
  if (most == 0) return fail(Code::invalid_argument, "a batch must have room for at least 1 frame");
  const Deadline deadline(timeout);
  std::vector<Frame> batch;
  batch.reserve(std::min<std::size_t>(most, hold_));
  TH_ASSIGN(batch.emplace_back(), receive(timeout));
  if (batch.size() == most || batch.front().redelivered()) return batch;

  Lock lock(mutex_);
  const auto gather = [&]() -> Result<bool> {
    while (Loan* const loan = take_more()) {
      batch.push_back(Frame(loan->buffer.get(), loan));
      if (batch.size() == most) return true;
    }
    return batch_is_over_.load();
  };
  const Timeout patience = std::min(linger, deadline.remaining());
  // Whatever ends the wait, these frames are the caller's now.
  if (!*gather() && patience > Timeout::zero()) std::ignore = wait(lock, patience, gather);
  if (wants_work_) want_work(false);
  end_call(lock);
  return batch;
}

Frame SubscriberState::try_receive_more() {
  Lock lock(mutex_);
  Loan* const loan = *try_once(lock, received_, [this] { return Result<Loan*>(take_more()); });
  // Its caller may stop gathering at any moment, and is then not free.
  if (wants_work_) want_work(false);
  return loan != nullptr ? Frame(loan->buffer.get(), loan) : Frame();
}

Loan* SubscriberState::take_more() {
  batch_is_over_ = closed_ || held_ >= hold_;
  if (batch_is_over_) return nullptr;
  free_loan().frame.marks = 0;
  marks_to_leave_ = abi::redelivered;
  Result<Loan*> taken = take(false);
  marks_to_leave_ = 0;
  if (taken) {
    batch_is_over_ = *taken == nullptr && (free_loan().frame.marks & abi::redelivered) != 0;
    return *taken;
  }
  batch_is_over_ = true;
  if (taken.error().code == Code::end_of_stream) {
    end_untold_ = true;
    choose_path();
  } else {
    pending_error_ = std::move(taken.error());
  }
  return nullptr;
}

void SubscriberState::close_with_unread(std::span<const Frame> unread) {
  close();
  const Lock lock(mutex_);
  if (!is_member_ || !lossless_) return;
  for (const Frame& frame : unread) {
    Loan* const loan = frame.loan_;
    if (loan == nullptr || &loan->subscriber != this) continue;
    // It is never returned, which would say that it is done.
    loan->only_mapped = true;
    loan->link->end_loan(*loan);
    loan->link->ring.link().subscriber_left = abi::left_with_frames_unread;
  }
}

}  // namespace tensorheap::detail
