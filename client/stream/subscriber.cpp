#include "tensorheap/subscriber.hpp"

#include <linux/sync_file.h>
#include <sys/ioctl.h>

#include <system_error>

#include "stream/subscriber_state.hpp"

namespace tensorheap {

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

std::span<const std::byte> Frame::metadata() const {
  return loan_ != nullptr ? loan_->frame.metadata() : std::span<const std::byte>();
}

[[gnu::flatten]] Result<ReadView> Frame::read(Timeout timeout) const {
  TH_TRY(detail::check_handle(block_, "the frame"));
  if (loan_->fence) [[unlikely]] {
    const auto signalled = loan_->subscriber.deadline(timeout).poll(loan_->fence.get());
    if (!signalled && signalled.error().code == Code::timeout) {
      return fail(Code::timeout, "the fence of frame ", sequence(), " from ", loan_->feed->end.peer,
                  " has not signalled in ", human_time(timeout), ". The frame is still held");
    }
    TH_TRY(signalled);
    if (sync_file_info info{}; ioctl(fence(), SYNC_IOC_FILE_INFO, &info) == 0 && info.status < 0) {
      return fail(Code::system, "the fence of frame ", sequence(), " from ", loan_->feed->end.peer,
                  " signalled a failure, so its contents cannot be trusted: ",
                  std::generic_category().message(-info.status));
    }
  }
  TH_ASSIGN(detail::Scope scope, block_->begin(false, nullptr, loan_));
  return ReadView(std::move(scope));
}

void Frame::release() {
  detail::Loan* loan = std::exchange(loan_, nullptr);
  const detail::MappedBuffer* block = std::exchange(block_, nullptr);
  if (loan != nullptr && !block->fork_guard.inherited()) loan->release();
}

void Frame::release(UniqueFd fence) {
  if (loan_ != nullptr && !block_->fork_guard.inherited()) loan_->return_fence = std::move(fence);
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

Result<int> Subscriber::fd() {
  TH_TRY(detail::check_handle(state_.get(), "the subscriber"));
  return state_->fd();
}

std::uint64_t Subscriber::dropped() const {
  return detail::check_handle(state_.get(), "the subscriber") ? state_->dropped() : 0;
}

const std::string& Subscriber::name() const {
  static const std::string none;
  return state_ ? state_->name : none;
}

void Subscriber::close() { detail::close_handle(state_); }

}  // namespace tensorheap
