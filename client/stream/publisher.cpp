#include "tensorheap/publisher.hpp"

#include "stream/publisher_state.hpp"

namespace tensorheap {

OutgoingFrame& OutgoingFrame::operator=(OutgoingFrame&& other) noexcept {
  if (this == &other) return *this;
  release();
  block_ = std::exchange(other.block_, nullptr);
  publisher_ = other.publisher_;
  slot_ = other.slot_;
  return *this;
}

[[gnu::flatten]] Result<WriteView> OutgoingFrame::write() {
  TH_TRY(detail::check_handle(block_, "the frame"));
  TH_ASSIGN(detail::Scope scope, block_->begin(true, block_->shared_from_this()));
  return WriteView(std::move(scope));
}

Result<ReadView> OutgoingFrame::read() const {
  TH_TRY(detail::check_handle(block_, "the frame"));
  TH_ASSIGN(detail::Scope scope, block_->begin(false, block_->shared_from_this()));
  return ReadView(std::move(scope));
}

[[gnu::flatten]] Result<std::uint64_t> OutgoingFrame::send(const SendOptions& options) {
  TH_TRY(detail::check_handle(block_, "the frame"));
  auto sequence = publisher_->send(slot_, options);
  if (sequence) block_ = nullptr;
  return sequence;
}

void OutgoingFrame::release() {
  const detail::MappedBuffer* block = std::exchange(block_, nullptr);
  if (block != nullptr && !block->fork_guard.inherited()) publisher_->give_up(slot_);
}

Publisher& Publisher::operator=(Publisher&& other) noexcept {
  if (this != &other) detail::drop_handle(state_);
  state_.swap(other.state_);
  return *this;
}

Publisher::~Publisher() { detail::drop_handle(state_); }

[[gnu::flatten]] Result<OutgoingFrame> Publisher::acquire(Timeout timeout) {
  TH_TRY(detail::check_handle(state_.get(), "the publisher"));
  return state_->acquire(timeout);
}

[[gnu::flatten]] Result<OutgoingFrame> Publisher::try_acquire() {
  TH_TRY(detail::check_handle(state_.get(), "the publisher"));
  return state_->try_acquire();
}

Result<std::uint64_t> Publisher::forward(Frame& frame, const SendOptions& options,
                                         Timeout timeout) {
  TH_TRY(detail::check_handle(state_.get(), "the publisher"));
  return state_->forward(frame, options, timeout);
}

Result<int> Publisher::fd() {
  TH_TRY(detail::check_handle(state_.get(), "the publisher"));
  return state_->fd();
}

std::size_t Publisher::subscribers() {
  return detail::check_handle(state_.get(), "the publisher") ? state_->subscribers() : 0;
}

Result<> Publisher::wait_for_subscribers(std::size_t count, Timeout timeout) {
  TH_TRY(detail::check_handle(state_.get(), "the publisher"));
  return state_->wait_for_subscribers(count, timeout);
}

const std::string& Publisher::name() const {
  static const std::string none;
  return state_ ? state_->name : none;
}

void Publisher::finish() {
  if (detail::check_handle(state_.get(), "the publisher")) state_->finish();
}

void Publisher::close() { detail::close_handle(state_); }

}  // namespace tensorheap
