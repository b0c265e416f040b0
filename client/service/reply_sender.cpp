#include "service/reply_sender.hpp"

namespace tensorheap::detail {
namespace {

constexpr std::string_view unanswered = "it was released without an answer";

Failure fail_answered() { return fail(Code::closed, "the request has been answered already"); }

}  // namespace

Result<std::shared_ptr<ReplySender>> ReplySender::open(const std::shared_ptr<Session>& session,
                                                       std::string_view name, const Layout& layout,
                                                       const PublishOptions& options) {
  TH_ASSIGN(const Place place,
            enter_as({TENSORHEAP__V1__CHANNEL__REPLIES}, session, name, &layout, options));
  auto sender = std::make_shared<ReplySender>(place, layout, options);
  TH_TRY(sender->start());
  return sender;
}

ReplySender::ReplySender(const Place& place, const Layout& layout, const PublishOptions& options)
    : PublisherState(place, layout, options) {
  answers_ = true;
  debts_.reserve(std::size_t{2} * options.hold);
}

Result<OutgoingFrame> ReplySender::acquire_for(Key key, std::int64_t timestamp, Timeout timeout) {
  // Before the lock, which giving it up needs.
  OutgoingFrame frame;
  Lock lock(mutex_);
  TH_ASSIGN(frame, acquire_locked(lock, timeout));
  if (keys_.size() <= frame.index()) keys_.resize(pool_.size());
  keys_[frame.index()] = key;
  auto debt = debt_of(key);
  if (debt == debts_.end()) debt = debts_.insert(debt, {key, timestamp});
  ++debt->holders;
  if (debt->answered) return fail_answered();
  if (LinkSender* link = link_to(key.caller)) link->prefetch();
  return frame;
}

Result<> ReplySender::check_unanswered(Key key) {
  const Lock lock(mutex_);
  const auto debt = debt_of(key);
  if (debt != debts_.end() && debt->answered) return fail_answered();
  return {};
}

[[gnu::flatten, gnu::noinline]] Result<std::uint64_t> ReplySender::answer(
    std::uint32_t slot, const SendOptions& options) {
  const auto debt = debt_of(keys_[slot]);
  const Key key = debt->key;
  if (debt->answered) return fail_answered();
  Fence pending;
  if (options.fence >= 0) {
    TH_ASSIGN(pending, keep_fence(options.fence));
  }
  LinkSender* link = link_to(key.caller);
  if (link != nullptr) {
    const MappedBuffer& buffer = *pool_[slot].buffer;
    // The caller knows the origin.
    Extras extras;
    if (buffer.varies()) extras.assign(std::nullopt, buffer.lengths());
    const FrameHeader header{.sequence = key.call,
                             .timestamp = options.timestamp.value_or(debt->timestamp),
                             .used = options.used.value_or(buffer.description().size),
                             .slot = slot,
                             .marks = debt->returned ? abi::request_returned : 0};
    if (!link->has_room(0)) link->collect();
    TH_ASSIGN(const bool sent,
              link->hand_over(header, {options.metadata, buffer.varies() ? &extras : nullptr},
                              options.fence));
    // The worker must not wait for one caller, while others wait for it.
    if (!sent) link->push_failure(key.call, "the caller cannot take its reply");
  }
  if (pending) {
    pool_.hold_until(slot, std::move(pending), std::nullopt);
    ++changes_;
  }
  debt->answered = true;
  count_answer(key, options.timestamp.value_or(debt->timestamp));
  drop_holder(debt);
  return key.call;
}

void ReplySender::leave_unanswered(std::uint32_t slot) { drop_holder(debt_of(keys_[slot])); }

void ReplySender::let_go(Key key, std::optional<std::string_view> why, bool returned) {
  const Lock lock(mutex_);
  const auto debt = debt_of(key);
  if (debt == debts_.end()) return send_failure(key, why.value_or(unanswered));
  debt->returned = returned;
  if (why && !std::exchange(debt->answered, true)) send_failure(key, *why);
  drop_holder(debt);
}

void ReplySender::drop_holder(std::vector<Debt>::iterator debt) {
  if (--debt->holders > 0) return;
  if (!debt->answered) send_failure(debt->key, unanswered);
  debts_.erase(debt);
}

LinkSender* ReplySender::link_to(std::uint64_t caller) {
  const auto link = std::ranges::find_if(
      links_, [&](const auto& one) { return one->end().peer_id == caller && one->served(); });
  return link != links_.end() ? link->get() : nullptr;
}

[[gnu::noinline]] void ReplySender::send_failure(Key key, std::string_view why) {
  std::ignore = catch_up();
  LinkSender* link = link_to(key.caller);
  if (link == nullptr) return;
  std::size_t size = std::min(why.size(), max_metadata_size);
  // Not in the middle of a UTF-8 character.
  while (size > 0 && size < why.size() && (why[size] & 0xc0) == 0x80) --size;
  link->push_failure(key.call, why.substr(0, size));
  count_answer(key, 0);
}

void ReplySender::count_answer(Key key, std::int64_t timestamp) {
  meter_.count(++sequence_, {.sequence = key.call, .timestamp = timestamp}, nullptr, coarse_ns(),
               false, key.caller);
}

void ReplySender::keep_up() {
  const Lock lock(mutex_, std::try_to_lock);
  if (!lock || closed_) return;
  std::ignore = catch_up();
  end_frame_call();
}

}  // namespace tensorheap::detail
