// PublisherState: sending and forwarding.
#include <fcntl.h>

#include "stream/publisher_state.hpp"
#include "stream/subscriber_state.hpp"

namespace tensorheap::detail {
namespace {

/// Sends what must reach the subscriber ahead of the frame. False if it has too much unread.
Result<bool> send_ahead(LinkSender& outlet, std::uint32_t slot, int fence) {
  Result<bool> known = outlet.introduce(slot);
  return fence >= 0 && known.value_or(false) ? outlet.send_fence(fence) : known;
}

}  // namespace

Result<> PublisherState::check_sendable(const MappedBuffer& block,
                                        const SendOptions& options) const {
  if (options.metadata.size() > max_metadata_size) [[unlikely]] {
    return fail(Code::too_large, "the metadata has ", options.metadata.size(),
                " bytes; the limit is ", max_metadata_size);
  }
  if (options.used.value_or(0) > block.description().size) [[unlikely]] {
    return fail(Code::invalid_argument, "the used size, ", *options.used,
                " bytes, is more than the frame's size, ", block.description().size);
  }
  if (options.fence >= 0 && fcntl(options.fence, F_GETFD) < 0) [[unlikely]] {
    return fail(Code::invalid_argument, "the fence, fd ", options.fence, ", is not open");
  }
  return {};
}

Result<std::uint64_t> PublisherState::offer(std::uint32_t slot, const SendOptions& options) {
  // First all that can fail, so that the frame goes to every lossless subscriber or to none.
  UniqueFd pending;
  if (options.fence >= 0 && !has_signalled(options.fence)) [[unlikely]] {
    TH_ASSIGN(pending, duplicate(options.fence));
  }
  for (const auto& outlet : outlets_) {
    if (!outlet->lossless() || !outlet->active()) continue;
    TH_ASSIGN(const bool sent, send_ahead(*outlet, slot, options.fence));
    if (sent || !outlet->active()) continue;
    return fail(Code::busy, "the lossless subscriber ", outlet->peer(),
                " has a full socket of fences unread. Send the frame again once it has received");
  }
  // The lines arrive while the clock is read.
  for (const auto& outlet : outlets_) outlet->prepare();
  const std::int64_t now = options.timestamp ? coarse_ns() : monotonic_ns();
  const FrameHeader frame{.sequence = sequence_++,
                          .timestamp = options.timestamp.value_or(now),
                          .used = options.used.value_or(slots_[slot].block->description().size),
                          .slot = slot,
                          .fenced = options.fence >= 0};
  for (const auto& outlet : outlets_) {
    if (!outlet->active()) continue;
    if (outlet->lossless() ||
        (send_ahead(*outlet, slot, options.fence).value_or(false) && outlet->make_room())) {
      outlet->offer(frame, options.metadata);
    } else {
      outlet->skip();
    }
  }
  count_frame(now);
  // The device is still writing, even if nobody ever reads this frame.
  if (pending) [[unlikely]] {
    slots_.retain(slot);
    fenced_slots_.emplace_back(slot, std::move(pending));
  }
  return frame.sequence;
}

void PublisherState::count_frame(std::int64_t now_ns) {
  constexpr auto relaxed = std::memory_order_relaxed;
  counters_->sent.store(sequence_, relaxed);
  if (now_ns - marked_ns_ < 1'000'000'000) [[likely]] {
    return;
  }
  counters_->older.sent.store(counters_->newer.sent, relaxed);
  counters_->older.time_ns.store(std::exchange(marked_ns_, now_ns), relaxed);
  counters_->newer.sent.store(sequence_, relaxed);
  counters_->newer.time_ns.store(now_ns, relaxed);
}

Result<std::uint64_t> PublisherState::send(std::uint32_t slot, const SendOptions& options) {
  const Lock lock(mutex_);
  TH_TRY(catch_up());
  MappedBuffer& block = *slots_[slot].block;
  TH_TRY(check_sendable(block, options));
  TH_TRY(block.end_all());
  auto sequence = offer(slot, options);
  if (sequence) end_acquisition(slot);
  return sequence;
}

Result<> PublisherState::register_source(Lock& lock, const SubscriberState& source) {
  if (!source.belongs_to(session_.get())) {
    return fail(Code::invalid_argument,
                "a frame can be forwarded only by a publisher of the client that received it");
  }
  auto request = wire::blank<wire::ForwardRequest>();
  request.subscriber = source.id;
  request.publisher = id;
  const std::shared_ptr<Session> session = session_;
  lock.unlock();
  const auto reply = session->call({.method = "Forward"}, wire::Draft(), request);
  lock.lock();
  TH_TRY(reply);
  sources_.insert(source.id);
  return catch_up();
}

Result<std::uint64_t> PublisherState::forward(Frame& frame, const SendOptions& options,
                                              Timeout timeout) {
  TH_TRY(check_handle(frame.block_, "the frame"));
  Loan& loan = *frame.loan_;
  Lock lock(mutex_);
  TH_TRY(catch_up());
  TH_TRY(check_sendable(*loan.block, options));
  if (!matches(frame.layout(), layout_)) {
    return fail(Code::layout_mismatch, "cannot forward ", to_string(frame.layout()), " to ",
                quote(name), ", which carries ", to_string(layout_));
  }
  if (!sources_.contains(loan.subscriber.id) || !loan.subscriber.belongs_to(session_.get())) {
    TH_TRY(register_source(lock, loan.subscriber));
  }
  // At once, because the frames that have come back are another publisher's.
  collect_all();
  if (full_outlet() != nullptr) {
    const auto waited = wait_until(
        lock, timeout, [&] { return catch_up().map([&] { return full_outlet() == nullptr; }); });
    if (!waited && waited.error().code == Code::timeout) {
      return fail(Code::timeout, "cannot forward to ", quote(name), " in ", human_time(timeout),
                  ": ", obstacle());
    }
    TH_TRY(waited);
  }
  SendOptions onward = options;
  onward.used = options.used.value_or(frame.used());
  onward.timestamp = options.timestamp.value_or(frame.timestamp());
  if (options.fence < 0) onward.fence = frame.fence();

  TH_ASSIGN(const std::uint32_t slot, slots_.enter_forwarded(loan.block));
  tidy();
  if (abi::Word32& mark = loan.feed->ring.link().subscriber_forwards; mark != abi::forwards_mark) {
    mark = abi::forwards_mark;
  }
  auto sequence = offer(slot, onward);
  if (sequence) {
    loan.subscriber.hand_on(loan);
    slots_.attach(slot, *std::exchange(frame.loan_, nullptr));
    frame.block_ = nullptr;
  }
  slots_.release(slot);
  return sequence;
}

}  // namespace tensorheap::detail
