// The public handles of a caller and of its calls.
#include "service/caller_state.hpp"

namespace tensorheap {
namespace {

using detail::CallerState;

Result<Frame> result_of(std::shared_ptr<CallerState>& caller, std::uint32_t place,
                        std::optional<Timeout> timeout) {
  TH_TRY(detail::check_handle(caller.get(), "the call"));
  bool taken = false;
  Result<Frame> outcome = caller->result(place, timeout, taken);
  if (taken) caller.reset();
  return outcome;
}

}  // namespace

PendingCall& PendingCall::operator=(PendingCall&& other) noexcept {
  if (this == &other) return *this;
  release();
  caller_ = std::move(other.caller_);
  place_ = other.place_;
  return *this;
}

Result<Frame> PendingCall::result(Timeout timeout) { return result_of(caller_, place_, timeout); }
Result<Frame> PendingCall::try_result() { return result_of(caller_, place_, std::nullopt); }

bool PendingCall::done() const {
  return !detail::check_handle(caller_.get(), "the call") || caller_->done(place_);
}

void PendingCall::release() {
  if (caller_ && caller_->fork_guard.inherited()) detail::leak(std::move(caller_));
  if (caller_) std::exchange(caller_, nullptr)->abandon(place_);
}

Caller& Caller::operator=(Caller&& other) noexcept {
  if (this != &other) detail::drop_handle(state_);
  state_.swap(other.state_);
  return *this;
}

Caller::~Caller() { detail::drop_handle(state_); }

Result<Frame> Caller::call(CallArgument argument, const SendOptions& options, Timeout timeout) {
  TH_TRY(detail::check_handle(state_.get(), "the caller"));
  return state_->call(argument, options, timeout);
}

Result<PendingCall> Caller::submit(CallArgument argument, const SendOptions& options,
                                   Timeout timeout) {
  TH_TRY(detail::check_handle(state_.get(), "the caller"));
  return state_->submit(argument, options, timeout);
}

Result<PendingCall> Caller::try_submit(CallArgument argument, const SendOptions& options) {
  TH_TRY(detail::check_handle(state_.get(), "the caller"));
  return state_->submit(argument, options, std::nullopt);
}

Result<int> Caller::fd() {
  TH_TRY(detail::check_handle(state_.get(), "the caller"));
  return state_->fd();
}

Result<> Caller::poll() {
  TH_TRY(detail::check_handle(state_.get(), "the caller"));
  return state_->poll();
}

std::size_t Caller::workers() {
  return detail::check_handle(state_.get(), "the caller") ? state_->workers() : 0;
}

const std::string& Caller::name() const {
  static const std::string none;
  return state_ ? state_->name : none;
}

void Caller::close() { detail::close_handle(state_); }

}  // namespace tensorheap
