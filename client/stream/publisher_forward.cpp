// PublisherState: sending on frames that a subscriber of the same client has received.
#include "stream/publisher_state.hpp"
#include "stream/subscriber_state.hpp"

namespace tensorheap::detail {

Result<std::uint64_t> PublisherState::forward(Frame& frame, const SendOptions& options,
                                              Timeout timeout) {
  TH_TRY(check_handle(frame.block_, "the frame"));
  TH_TRY(frame.block_->finish_work());
  Lock lock(mutex_);
  auto sequence = forward_locked(lock, frame, options, timeout);
  end_call(lock);
  return sequence;
}

Result<std::uint64_t> PublisherState::forward_locked(Lock& lock, Frame& frame,
                                                     const SendOptions& options, Timeout timeout) {
  Loan& loan = *frame.loan_;
  TH_TRY(catch_up());
  TH_TRY(check_sendable(*loan.buffer, options));
  if (loan.owes_answer) {
    return fail(Code::invalid_argument,
                "a request cannot be forwarded, since its memory is the caller's. Send a copy");
  }
  if (!matches(frame.layout(), layout_)) {
    return fail(Code::layout_mismatch, "cannot forward ", to_string(frame.layout()), " to ",
                quote(name), ", which carries ", to_string(layout_));
  }
  Timeout left = timeout;
  if (!sources_.contains(loan.subscriber.id) || !loan.subscriber.belongs_to(session_.get())) {
    const Deadline deadline(timeout);
    TH_TRY(register_source(lock, loan.subscriber, timeout));
    left = deadline.remaining();
  }
  const auto attempt = [&] { return can_forward(loan.buffer, loan.given); };
  TH_ASSIGN(const std::uint32_t slot, await_slot(lock, "forward", left, timeout, attempt));

  SendOptions onward = options;
  if (options.fence < 0) onward.fence = frame.fence();
  loan.link->mark_as_forwarding();
  auto sequence = offer(slot, onward, &loan);
  if (sequence) {
    loan.subscriber.hand_on(loan);
    frame.block_ = nullptr;
    pool_.attach(slot, *std::exchange(frame.loan_, nullptr));
  }
  pool_.release(slot);
  return sequence;
}

Result<std::optional<std::uint32_t>> PublisherState::can_forward(
    const std::shared_ptr<MappedBuffer>& buffer, bool given) {
  TH_TRY(catch_up());
  // At once, because the frames that have come back are another publisher's.
  pass_on_returns();
  if (full_group() != nullptr || full_link() != nullptr) return std::nullopt;
  if (patience_for_links() > Timeout::zero()) return std::nullopt;
  if (pool_.pending_fences() > 0 && must_wait_for_fences()) return std::nullopt;
  TH_ASSIGN(const std::uint32_t slot, pool_.enter_forwarded(buffer, given));
  const Result<bool> prepared = prepare_links(slot);
  if (prepared.value_or(false)) return slot;
  pool_.release(slot);
  TH_TRY(prepared);
  return std::nullopt;
}

[[gnu::noinline]] Result<> PublisherState::register_source(Lock& lock, SubscriberState& source,
                                                           Timeout timeout) {
  if (!source.belongs_to(session_.get())) {
    return fail(Code::invalid_argument,
                "a frame can be forwarded only by a publisher of the client that received it");
  }
  if (source.reads(name)) {
    return fail(Code::invalid_argument, "a frame cannot be forwarded to ", quote(name),
                ", since its own subscriber, of ", quote(source.name), ", would get it again");
  }
  auto request = wire::blank<wire::ForwardRequest>();
  request.subscriber = source.id;
  request.publisher = id;
  const std::shared_ptr<Session> session = session_;
  lock.unlock();
  close_idle_descriptors(nullptr);
  session->state_fd_budget();
  // No call can be answered in no time. But a daemon of revision 0 knows no other way.
  const bool at_once = timeout <= Timeout::zero();
  const Result<> known =
      at_once && session->daemon_revision() >= 1
          ? session->note_forward(source.id, id)
          : session
                ->call({.method = "Forward", .timeout = at_once ? forever : timeout}, wire::Draft(),
                       request)
                .map([](const Packet& /*reply*/) {});
  lock.lock();
  TH_TRY(known);
  TH_TRY(catch_up());
  sources_.insert(source.id);
  session->ties.add(id, weak_from_this(), source.name, name);
  start_forwarding();
  source.wake_sleepers();
  return {};
}

void PublisherState::pass_on_returns() {
  if (!catch_up()) return;
  pool_.sweep_forwarded();
  collect_all();
  serve_groups();
}

}  // namespace tensorheap::detail
