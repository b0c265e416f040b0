// Acquiring and sending. From here a frame goes through link_sender.hpp, link/ring.hpp and
// link_receiver.hpp to subscriber.cpp.
#include "tensorheap/publisher.hpp"

#include "stream/publisher_state.hpp"

namespace tensorheap {
namespace detail {
namespace {

static_assert(max_varying_sizes <= abi::max_lengths);

[[gnu::noinline]] Result<> check_origin(const SendOptions& options) {
  if (options.cause != nullptr && !*options.cause) {
    return fail(Code::closed, "the cause is empty: it was released or forwarded. Give its origin");
  }
  if (!options.origin || options.origin->stream.size() <= abi::max_name_size) return {};
  return fail(Code::too_large, "the origin's stream has a name of ", options.origin->stream.size(),
              " bytes; the limit is ", abi::max_name_size);
}

[[gnu::noinline]] Result<WriteView> write_in_full(MappedBuffer* buffer) {
  TH_TRY(check_handle(buffer, "the frame"));
  TH_ASSIGN(Scope scope, buffer->begin(true, buffer->shared_from_this()));
  return WriteView(std::move(scope));
}

}  // namespace

Result<OutgoingFrame> PublisherState::acquire(Timeout timeout) {
  Lock lock(mutex_);
  return acquire_locked(lock, timeout);
}

Result<OutgoingFrame> PublisherState::acquire_locked(Lock& lock, Timeout timeout) {
  if (!is_unhindered()) return acquire_in_full(lock, timeout);
  Result<OutgoingFrame> frame = take_free();
  end_call(lock);
  return frame;
}

bool PublisherState::is_unhindered() const {
  if (closed_ || has_updates() || pending_error_ || !groups_.empty() || acquired_ >= hold_ ||
      (links_late_since_ns_ | link_lost_ns_ | buffers_late_since_ns_) != 0 || !pool_.any_free() ||
      pool_.is_given() || pool_.has_implicit_fences() || pool_.pending_fences() > 0 ||
      pool_.has_reports()) {
    return false;
  }
  return std::ranges::all_of(links_, [this](const auto& link) {
    return !link->needs_every_frame() || link->is_ready_for(pool_.free_slots().back(), acquired_);
  });
}

[[gnu::flatten, gnu::noinline]] Result<OutgoingFrame> PublisherState::acquire_in_full(
    Lock& lock, Timeout timeout) {
  Result<bool> possible = can_acquire();
  if (possible && !*possible) {
    meter_.block();
    possible = wait(lock, timeout, [this] { return can_acquire(); });
    if (!possible && possible.error().code == Code::timeout) {
      possible = fail(Code::timeout, "no frame of ", quote(name), " came free in ",
                      human_time(timeout), ": ", obstacle());
    }
  }
  auto frame = possible.map([this](bool /*true*/) { return take_free(); });
  end_call(lock);
  return frame;
}

Result<OutgoingFrame> PublisherState::try_acquire() {
  Lock lock(mutex_);
  return try_once(lock, sequence_, [this]() -> Result<OutgoingFrame> {
    TH_ASSIGN(const bool possible, can_acquire());
    // With frames in hand, such as a driver's, it has something to go on with.
    if (!possible && acquired_ == 0) meter_.block();
    return possible ? take_free() : OutgoingFrame();
  });
}

Result<bool> PublisherState::can_acquire(bool only_asking) {
  TH_TRY(catch_up());
  if (pending_error_)
    return Failure(only_asking ? *pending_error_ : *std::exchange(pending_error_, std::nullopt));
  if (forward_only_)
    return fail(Code::invalid_argument, "the stream ", quote(name), " only forwards frames");
  if (!groups_.empty() && full_group() != nullptr) return false;
  if (acquired_ >= hold_ || full_link() != nullptr) return false;
  if ((links_late_since_ns_ | link_lost_ns_) != 0 && !answers_ &&
      patience_for_links() > Timeout::zero()) {
    return false;
  }
  if (pool_.pending_fences() > 0 && must_wait_for_fences()) return false;
  // Returns are read late and in bulk, since each look costs a cache miss. A driver wants its own
  // buffers back as soon as may be.
  if (!pool_.any_free() || pool_.is_given() || pool_.has_reports()) collect_all();
  if (pool_.has_implicit_fences()) {
    collect_all();
    pool_.set_aside_busy();
  }
  if (buffers_late_since_ns_ != 0 && must_spare_last_buffer()) return false;
  while (!pool_.any_free()) {
    const bool reclaimed = reclaim(only_asking);
    if (!reclaimed || only_asking) return reclaimed;
    if (pool_.has_implicit_fences()) pool_.set_aside_busy();
  }
  // Now, so that sending cannot fail for want of it.
  return prepare_links(pool_.free_slots().back());
}

LinkSender* PublisherState::full_link() {
  for (const auto& link : links_) {
    if (!link->needs_every_frame() || link->has_room(reserved())) continue;
    link->collect();
    if (link->served() && !link->has_room(reserved())) return link.get();
  }
  return nullptr;
}

Result<bool> PublisherState::prepare_links(std::uint32_t slot) {
  for (const auto& link : links_) {
    if (!link->needs_every_frame() || !link->served()) continue;
    TH_ASSIGN(const bool prepared, link->prepare(slot));
    if (!prepared && link->served()) return false;
  }
  return true;
}

OutgoingFrame PublisherState::take_free() {
  const std::uint32_t slot = pool_.acquire();
  ++acquired_;
  meter_.unblock();
  MappedBuffer* buffer = pool_[slot].buffer.get();
  buffer->reset_lengths();
  // The program is about to write it, and it is in its last reader's cache.
  if (const void* contents = buffer->first_line()) claim_line(contents);
  return {buffer, this, slot};
}

void PublisherState::collect_all() {
  for (const auto& link : links_) link->collect();
  if (pool_.pending_fences() > 0 || pool_.busy() > 0) {
    pool_.collect_fences();
  }
  if (pool_.has_reports() || pool_.has_spoiled_members()) {
    report();
  }
}

Result<std::uint64_t> PublisherState::send(std::uint32_t slot, const SendOptions& options) {
  const Lock lock(mutex_);
  TH_TRY(catch_up());
  MappedBuffer& buffer = *pool_[slot].buffer;
  TH_TRY(check_sendable(buffer, options));
  TH_TRY(buffer.end_all());
  auto sequence = answers_ ? answer(slot, options) : offer(slot, options);
  if (sequence) {
    --acquired_;
    pool_.end_acquisition(slot);
  }
  end_frame_call();
  return sequence;
}

Result<> PublisherState::check_sendable(const MappedBuffer& buffer, const SendOptions& options) {
  if (options.cause != nullptr || options.origin) TH_TRY(check_origin(options));
  if (options.metadata.size() > max_metadata_size) {
    return fail(Code::too_large, "the metadata has ", options.metadata.size(),
                " bytes; the limit is ", max_metadata_size);
  }
  if (options.used.value_or(0) > buffer.description().size) {
    return fail(Code::invalid_argument, "the used size, ", *options.used,
                " bytes, is more than the frame's size, ", buffer.description().size);
  }
  return {};
}

FrameHeader PublisherState::describe(const MappedBuffer& buffer, const SendOptions& options,
                                     const Loan* source, Extras& extras) const {
  const Loan* cause = options.cause != nullptr ? options.cause->loan_ : source;
  if (cause != nullptr || options.origin || buffer.varies()) {
    std::optional<OriginView> origin;
    if (cause != nullptr) origin = cause->origin();
    if (const auto& given = options.origin) origin = {given->stream, given->epoch, given->sequence};
    extras.assign(origin, buffer.lengths());
  }
  FrameHeader frame{.sequence = sequence_};
  frame.timestamp = options.timestamp  ? *options.timestamp
                    : cause != nullptr ? cause->frame.timestamp
                                       : monotonic_ns();
  frame.used =
      options.used.value_or(source != nullptr ? source->frame.used : buffer.description().size);
  frame.fenced = options.fence >= 0;
  return frame;
}

Result<std::uint64_t> PublisherState::offer(std::uint32_t slot, const SendOptions& options,
                                            const Loan* source) {
  // First all that can fail, so that the frame goes to every lossless subscriber or to none.
  Fence pending;
  if (options.fence >= 0) {
    TH_ASSIGN(pending, keep_fence(options.fence));
  }
  for (const auto& link : links_) {
    // Prefetch the ring entries now, so that the cache misses overlap with the clock read.
    link->prefetch();
    if (!link->needs_every_frame() || !link->served()) continue;
    TH_ASSIGN(const bool sent, link->send_ahead(slot, options.fence));
    if (sent || !link->served()) continue;
    return fail(Code::busy, "the lossless subscriber ", link->end().peer,
                " has a full socket of fences unread. Send the frame again once it has received");
  }
  Extras extras;
  FrameHeader frame =
      describe(source != nullptr ? *source->buffer : *pool_[slot].buffer, options, source, extras);
  frame.slot = slot;
  const FrameBody body{options.metadata, extras.flags() != 0 ? &extras : nullptr};
  ++sequence_;
  // The device is still writing, even if nobody ever reads this frame.
  if (pending) {
    pool_.hold_until(slot, std::move(pending), frame.sequence);
    ++changes_;
  }
  for (const auto& link : links_) {
    if (link->gets_every_frame()) link->offer(frame, body, options.fence);
  }
  if (!groups_.empty() || retainer_) offer_to_groups_and_retain(frame, body);
  const bool stamped_now = !options.timestamp && options.cause == nullptr && source == nullptr;
  meter_.count(sequence_, frame, body.extras, stamped_now ? frame.timestamp : coarse_ns(),
               stamped_now);
  return frame.sequence;
}

[[gnu::noinline]] Result<Fence> PublisherState::keep_fence(int fence) {
  // Fences that have signalled would otherwise stay open until the pool runs out.
  pool_.collect_fences();
  TH_ASSIGN(const bool signalled, Fence::check(fence));
  if (signalled && Fence::failure_of(fence) == 0) return Fence();
  return Fence::copy_of(fence);
}

void PublisherState::count_skipped(std::uint64_t frames, bool as_dropped) {
  const Lock lock(mutex_);
  if (!catch_up()) return;
  meter_.count_skipped(frames);
  for (const auto& link : links_) {
    if (as_dropped && link->gets_every_frame()) link->count_missed(frames);
  }
}

void PublisherState::give_up(std::uint32_t slot) {
  // Destroyed after the lock is released.
  std::shared_ptr<PublisherState> last_reference;
  const Lock lock(mutex_);
  std::ignore = pool_[slot].buffer->end_all();
  if (answers_) leave_unanswered(slot);
  --acquired_;
  pool_.end_acquisition(slot);
  if (closed_ && acquired_ == 0) last_reference = std::move(self_);
  end_frame_call();
}

}  // namespace detail

OutgoingFrame& OutgoingFrame::operator=(OutgoingFrame&& other) noexcept {
  if (this == &other) return *this;
  release();
  block_ = std::exchange(other.block_, nullptr);
  publisher_ = other.publisher_;
  slot_ = other.slot_;
  return *this;
}

[[gnu::flatten]] Result<WriteView> OutgoingFrame::write() {
  Result<WriteView> view;
  if (block_ == nullptr || !block_->begin_plain(*view, true)) view = detail::write_in_full(block_);
  return view;
}

Result<ReadView> OutgoingFrame::read() const {
  TH_TRY(detail::check_handle(block_, "the frame"));
  TH_ASSIGN(detail::Scope scope, block_->begin(false, block_->shared_from_this()));
  return ReadView(std::move(scope));
}

Result<DeviceScope> OutgoingFrame::device_scope() const {
  TH_TRY(detail::check_handle(block_, "the frame"));
  TH_ASSIGN(detail::Scope scope, block_->begin_for_device(block_->shared_from_this()));
  return DeviceScope(std::move(scope));
}

[[gnu::flatten]] Result<std::uint64_t> OutgoingFrame::send(const SendOptions& options) {
  TH_TRY(detail::check_handle(block_, "the frame"));
  if (options.fence < 0) TH_TRY(block_->finish_work());
  auto sequence = publisher_->send(slot_, options);
  if (sequence) block_ = nullptr;
  return sequence;
}

void OutgoingFrame::release() {
  detail::MappedBuffer* buffer = std::exchange(block_, nullptr);
  if (buffer == nullptr || buffer->fork_guard.inherited()) return;
  std::ignore = buffer->finish_work();
  publisher_->give_up(slot_);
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

Result<std::uint64_t> Publisher::send(std::span<const Array> arrays, const SendOptions& options,
                                      Timeout timeout) {
  TH_ASSIGN(OutgoingFrame frame, acquire(timeout));
  TH_TRY(frame.fill(arrays));
  return frame.send(options);
}

Result<std::uint64_t> Publisher::forward(Frame& frame, const SendOptions& options,
                                         Timeout timeout) {
  TH_TRY(detail::check_handle(state_.get(), "the publisher"));
  return state_->forward(frame, options, timeout);
}

Result<std::uint64_t> Publisher::lend(const Buffer& buffer, const SendOptions& options,
                                      Timeout timeout) {
  TH_TRY(detail::check_handle(state_.get(), "the publisher"));
  return state_->lend(buffer, options, timeout);
}

Result<> Publisher::take_back(const Buffer& buffer, const TakeBackOptions& options) {
  TH_TRY(detail::check_handle(state_.get(), "the publisher"));
  return state_->take_back(buffer, options);
}

void Publisher::count_skipped(std::uint64_t frames, bool as_dropped) {
  if (detail::check_handle(state_.get(), "the publisher"))
    state_->count_skipped(frames, as_dropped);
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

const Layout& Publisher::layout() const {
  static const Layout none;
  return state_ ? state_->layout() : none;
}

Result<> Publisher::finish(Timeout timeout) {
  TH_TRY(detail::check_handle(state_.get(), "the publisher"));
  return state_->finish(timeout);
}

void Publisher::finish() {
  if (detail::check_handle(state_.get(), "the publisher")) state_->finish();
}

void Publisher::close() { detail::close_handle(state_); }

}  // namespace tensorheap
