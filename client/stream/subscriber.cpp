// Receiving and releasing. A frame comes here from publisher.cpp, through link_sender.hpp,
// link/ring.hpp and link_receiver.hpp.
#include "tensorheap/subscriber.hpp"

#include <system_error>

#include "stream/subscriber_state.hpp"

namespace tensorheap {
namespace detail {

Result<Frame> SubscriberState::receive(Timeout timeout) {
  Lock lock(mutex_);
  if (reads_one_link()) {
    const std::shared_ptr<LinkReceiver>& link = links_.front();
    if (!link->may_have_frame() && may_spin_first(timeout) && !is_tied()) {
      if (is_member_) want_work(true);
      link->spin_briefly(mutex_);
    }
    if (Loan& loan = free_loan(); link->take_plain(loan) && (!is_worker_ || admit(*link, loan))) {
      begin_hold(loan, link);
      end_call(lock);
      return Frame(loan.buffer.get(), &loan);
    }
  }
  return receive_in_full(lock, timeout);
}

[[gnu::flatten, gnu::noinline]] Result<Frame> SubscriberState::receive_in_full(Lock& lock,
                                                                               Timeout timeout) {
  Result<Loan*> taken = take(true);
  if (taken && *taken == nullptr) {
    taken = wait(lock, timeout, [this] { return take(true); });
    if (!taken && taken.error().code == Code::timeout) {
      taken = fail(Code::timeout, "no frame arrived on ", quote(name), " in ", human_time(timeout),
                   ": ", why_no_frame());
    }
  }
  end_call(lock);
  TH_TRY(taken);
  return Frame((*taken)->buffer.get(), *taken);
}

[[gnu::flatten, gnu::noinline]] Result<Frame> SubscriberState::try_receive() {
  Lock lock(mutex_);
  TH_ASSIGN(Loan* const loan, try_once(lock, received_, [this] { return take(false); }));
  return loan != nullptr ? Frame(loan->buffer.get(), loan) : Frame();
}

Result<Loan*> SubscriberState::take(bool would_wait) {
  if (reads_one_link()) {
    auto taken = take_from(links_.front());
    if (!taken || *taken != nullptr) return taken;
    if (!links_.front()->over() && !pending_error_) {
      if (is_member_) want_work(true);
      return taken;
    }
  }
  return take_from_any_link(would_wait);
}

Result<Loan*> SubscriberState::take_from(const std::shared_ptr<LinkReceiver>& link) {
  Loan& loan = free_loan();
  if (!link->may_have_frame()) return nullptr;
  if (!link->take_plain(loan)) {
    TH_ASSIGN(const bool taken, take_unusual(*link, loan));
    if (!taken) return nullptr;
  }
  if (is_worker_ && !admit(*link, loan)) return nullptr;
  begin_hold(loan, link);
  return &loan;
}

void SubscriberState::begin_hold(Loan& loan, const std::shared_ptr<LinkReceiver>& link) {
  if (wants_work_) want_work(false);
  free_loans_.pop_back();
  ++held_;
  ++received_;
  loan.held = true;
  loan.references.store(1, std::memory_order_relaxed);
  if (loan.link != link) loan.link = link;
  abi::Held& record = link->ring.link().held[loan.index % abi::max_hold];
  record.sequence.store(loan.frame.sequence, std::memory_order_relaxed);
  const std::int64_t now = coarse_ns();
  record.since_ns.store(now, std::memory_order_relaxed);
  link->note_receipt(loan, now);
}

bool SubscriberState::spin(Lock& lock, Spinner& spinner) {
  if (!one_plain_link_ || held_ >= hold_) return Endpoint::spin(lock, spinner);
  const std::shared_ptr<LinkReceiver> link = links_.front();
  const auto has_updates = update_watch();
  return link->spin(lock, spinner, [&] { return closed_ || has_updates(); });
}

bool SubscriberState::sleep_on_futex(Lock& lock, Timeout at_most) {
  // It waits for one of its own frames then. A queued one would end each sleep before it began, and
  // so the lock that giving a frame back takes would never be free.
  if (held_ >= hold_) return false;
  if (!one_plain_link_) return sleep_on_all_links(lock, at_most);
  const std::shared_ptr<LinkReceiver> link = links_.front();
  const std::uint32_t armed = link->ring.arm(abi::wake_by_futex);
  // The daemon wakes this link's sleepers when it adds another.
  if (link->ring.ready() || link->over() || (has_updates() && !session_->stuck())) return true;
  lock.unlock();
  sleep_on_link(link->ring.link(), armed, at_most);
  lock.lock();
  return true;
}

void SubscriberState::end_hold(Loan& loan) {
  if (std::exchange(loan.held, false)) --held_;
  loan.link->note_release(loan);
  loan.link->ring.link().held[loan.index % abi::max_hold].since_ns.store(0,
                                                                         std::memory_order_relaxed);
}

void SubscriberState::hand_on(Loan& loan) {
  const Lock lock(mutex_);
  const bool was_at_limit = held_ >= hold_;
  end_hold(loan);
  // The forwarding publisher has its own copy.
  loan.fence.reset();
  if (was_at_limit) end_frame_call();
}

[[gnu::flatten, gnu::noinline]] void SubscriberState::give_back(Loan& loan) {
  // Destroyed after the lock is released.
  std::shared_ptr<SubscriberState> last_reference;
  const std::shared_ptr<MappedBuffer> buffer = std::move(loan.buffer);
  const Lock lock(mutex_);
  const bool was_at_limit = loan.held && held_ >= hold_;
  end_hold(loan);
  if (loan.only_mapped) {
    loan.only_mapped = false;
    loan.fence.reset();
  } else if (!loan.return_fence) {
    loan.link->give_back(loan);
  } else if (!give_back_with_fence(loan)) {
    return end_frame_call();
  }
  reuse(loan);
  if (is_member_ && has_waiters()) want_work_if_idle();
  if (was_at_limit) end_frame_call();
  if (self_ && free_loans_.size() == loans_.size()) {
    leave(abi::Notice::close);
    last_reference = std::move(self_);
  }
}

void SubscriberState::reuse(Loan& loan) {
  if (links_.empty() || loan.link != links_.front()) loan.link.reset();
  free_loans_.push_back(&loan);
}

void Loan::release(Reference kind) {
  // Nobody else can add a reference to the last one, which spares the common case an atomic step.
  if (references.load(std::memory_order_acquire) == kind || references.fetch_sub(kind) == kind) {
    subscriber.give_back(*this);
  }
}

OriginView Loan::origin() const {
  return frame.extras.origin().value_or(
      OriginView{link->end.stream, link->end.epoch, frame.sequence});
}

namespace {

Result<> await_fence(const Loan& loan, Timeout timeout) {
  const int fence = loan.fence.get();
  const auto whose = [&] {
    return concat("the fence of frame ", loan.frame.sequence, " from ", loan.link->end.peer);
  };
  const Result<bool> signalled = Fence::check(fence);
  if (!signalled) return fail(Code::protocol, whose(), " is a file that cannot be waited for");
  const auto waited = *signalled ? Result<>() : loan.subscriber.deadline(timeout).poll(fence);
  if (!waited && waited.error().code == Code::timeout) {
    return fail(Code::timeout, whose(), " has not signalled in ", human_time(timeout),
                ". The frame is still held");
  }
  TH_TRY(waited);
  if (const int failure = Fence::failure_of(fence); failure != 0) {
    return fail(Code::system, whose(), " signalled a failure, so its contents cannot be trusted: ",
                std::generic_category().message(failure));
  }
  return {};
}

Result<> await_writers(MappedBuffer* buffer, Loan* loan, Timeout timeout) {
  TH_TRY(check_handle(buffer, "the frame"));
  const Deadline deadline(timeout);
  if (loan->fence) TH_TRY(await_fence(*loan, timeout));
  Result<> idle;
  if (buffer->memory().busy_fd(false) >= 0) {
    idle = buffer->memory().await_devices(false, loan->subscriber.deadline(deadline.remaining()));
  }
  if (!idle && idle.error().code == Code::timeout) {
    return fail(Code::timeout, "a device has not finished writing frame ", loan->frame.sequence,
                " in ", human_time(timeout), ", by the dma-buf's own fence. It is still held");
  }
  return idle;
}

[[gnu::noinline]] Result<ReadView> read_in_full(MappedBuffer* buffer, Loan* loan, Timeout timeout) {
  TH_TRY(await_writers(buffer, loan, timeout));
  TH_ASSIGN(Scope scope, buffer->begin(false, nullptr, loan));
  return ReadView(std::move(scope));
}

}  // namespace
}  // namespace detail

Frame& Frame::operator=(Frame&& other) noexcept {
  if (this == &other) return *this;
  release();
  block_ = std::exchange(other.block_, nullptr);
  loan_ = std::exchange(other.loan_, nullptr);
  return *this;
}

std::uint64_t Frame::sequence() const { return loan_ != nullptr ? loan_->frame.sequence : 0; }
std::int64_t Frame::timestamp() const { return loan_ != nullptr ? loan_->frame.timestamp : 0; }
std::uint64_t Frame::used() const { return loan_ != nullptr ? loan_->frame.used : 0; }
int Frame::fence() const { return loan_ != nullptr ? loan_->fence.get() : -1; }

bool Frame::redelivered() const {
  return loan_ != nullptr && (loan_->frame.marks & abi::redelivered) != 0;
}

const std::string& Frame::stream() const {
  static const std::string none;
  return loan_ != nullptr ? loan_->link->end.stream : none;
}

Origin Frame::origin() const {
  if (loan_ == nullptr) return {};
  const OriginView origin = loan_->origin();
  return {std::string(origin.stream), origin.epoch, origin.sequence};
}

std::span<const std::byte> Frame::metadata() const {
  return loan_ != nullptr ? loan_->frame.metadata() : std::span<const std::byte>();
}

[[gnu::flatten]] Result<ReadView> Frame::read(Timeout timeout) const {
  Result<ReadView> view;
  if (block_ == nullptr || loan_->fence || !block_->begin_plain(*view, false, loan_)) {
    view = detail::read_in_full(block_, loan_, timeout);
  }
  return view;
}

Result<DeviceScope> Frame::device_scope(Timeout timeout) const {
  TH_TRY(detail::await_writers(block_, loan_, timeout));
  TH_ASSIGN(detail::Scope scope, block_->begin_for_device(nullptr, loan_));
  return DeviceScope(std::move(scope));
}

void Frame::release() {
  detail::Loan* loan = std::exchange(loan_, nullptr);
  detail::MappedBuffer* buffer = std::exchange(block_, nullptr);
  if (loan == nullptr || buffer->fork_guard.inherited()) return;
  // A device that has failed does no more work.
  if (!loan->return_fence) std::ignore = buffer->finish_work();
  if (loan->owes_answer) return loan->subscriber.release_request(*loan);
  loan->release();
}

void Frame::release(UniqueFd fence) {
  if (loan_ != nullptr && fence && !block_->fork_guard.inherited()) {
    auto checked = Fence::adopt(std::move(fence));
    // Nothing says when the device is done, so the buffer is never written again.
    if (!checked) loan_->spoiled = true;
    if (checked) loan_->return_fence = std::move(*checked);
  }
  release();
}

Subscriber& Subscriber::operator=(Subscriber&& other) noexcept {
  if (this != &other) detail::drop_handle(state_);
  state_.swap(other.state_);
  return *this;
}

Subscriber::~Subscriber() { detail::drop_handle(state_); }

[[gnu::flatten]] Result<Frame> Subscriber::receive(Timeout timeout) {
  TH_TRY(detail::check_handle(state_.get(), "the subscriber"));
  return state_->receive(timeout);
}

[[gnu::flatten]] Result<Frame> Subscriber::try_receive() {
  TH_TRY(detail::check_handle(state_.get(), "the subscriber"));
  return state_->try_receive();
}

Result<std::vector<Frame>> Subscriber::receive_batch(std::size_t most, Timeout linger,
                                                     Timeout timeout) {
  TH_TRY(detail::check_handle(state_.get(), "the subscriber"));
  return state_->receive_batch(most, linger, timeout);
}

Frame Subscriber::try_receive_more() {
  return detail::check_handle(state_.get(), "the subscriber") ? state_->try_receive_more()
                                                              : Frame();
}

bool Subscriber::batch_is_over() const {
  return !detail::check_handle(state_.get(), "the subscriber") || state_->batch_is_over();
}

bool Subscriber::connected() const {
  return detail::check_handle(state_.get(), "the subscriber") && state_->connected();
}

std::optional<Layout> Subscriber::layout() const {
  return detail::check_handle(state_.get(), "the subscriber") ? state_->layout() : std::nullopt;
}

Result<int> Subscriber::fd() {
  TH_TRY(detail::check_handle(state_.get(), "the subscriber"));
  return state_->fd();
}

std::uint64_t Subscriber::dropped() const {
  return detail::check_handle(state_.get(), "the subscriber") ? state_->dropped() : 0;
}

bool Subscriber::at_hold_limit() const {
  return detail::check_handle(state_.get(), "the subscriber") && state_->at_hold_limit();
}

const std::string& Subscriber::name() const {
  static const std::string none;
  return state_ ? state_->name : none;
}

void Subscriber::close() { detail::close_handle(state_); }

void Subscriber::close_with_unread(std::vector<Frame> unread) {
  if (detail::check_handle(state_.get(), "the subscriber")) state_->close_with_unread(unread);
}

}  // namespace tensorheap
