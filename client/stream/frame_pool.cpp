#include "stream/frame_pool.hpp"

namespace tensorheap::detail {

void FramePool::update(const Membership& now, BuffersById& fresh, std::uint32_t daemon_revision) {
  daemon_resends_ = daemon_revision >= 1;
  needs_ = now.needs;
  // A pool of another generation does not meet the needs that made the daemon replace it.
  const bool replaced =
      std::exchange(generation_, now.generation) != now.generation || daemon_revision == 0;
  const std::unordered_set<std::uint64_t> listed(now.pool.begin(), now.pool.end());
  listed_ = listed.size();
  std::erase_if(spoiled_, [&](std::uint64_t id) { return !listed.contains(id); });
  std::erase_if(members_, [&](const auto& member) {
    if (listed.contains(member.first)) return false;
    slots_[member.second].role = Role::surplus;
    surplus_.push_back(member.second);
    return true;
  });
  // The daemon has budgeted no descriptors for surplus buffers, so they make way for new ones.
  retire_some(surplus_, fresh.size());
  if (replaced) {
    drop_outdated(surplus_.size());
    for (const std::uint32_t slot : std::exchange(surplus_, {})) {
      slots_[slot].role = Role::outdated;
      outdated_.push_back(slot);
    }
  }

  std::vector<std::uint32_t> added;
  for (std::uint32_t index = 0; index < now.pool.size() && !fresh.empty(); ++index) {
    const std::uint64_t id = now.pool[index];
    auto found = fresh.extract(id);
    if (!found || members_.contains(id) || spoiled_.contains(id)) continue;
    const auto slot = is_given() ? index : vacant_slot();
    if (!slot || *slot >= size() || slots_[*slot].state != State::vacant) continue;
    fill(*slot, std::move(found.mapped()), Role::member, is_given());
    members_[id] = *slot;
    added.push_back(*slot);
  }
  // Behind the others, which gives whoever added them time to commit their pages.
  free_.insert(free_.begin(), added.rbegin(), added.rend());
  free_.reserve(slots_.size());
  promised_.emplace(static_cast<std::uint32_t>(2 * (listed_ - members_.size())));
  if (complete()) drop_outdated();
  keep_surplus(surplus_.size());
  tidy_free();
}

void FramePool::keep_surplus(std::size_t count) {
  retire_some(surplus_, surplus_.size() - std::min(count, surplus_.size()));
  const auto fds = static_cast<std::int64_t>(2 * surplus_.size());
  if (unbudgeted_.count() != -fds) unbudgeted_ = StreamFds(-fds);
}

std::optional<std::uint32_t> FramePool::vacant_slot() {
  if (!vacant_.empty()) {
    const std::uint32_t slot = vacant_.back();
    vacant_.pop_back();
    return slot;
  }
  if (size() == abi::max_slots) return std::nullopt;
  slots_.emplace_back();
  return size() - 1;
}

void FramePool::fill(std::uint32_t slot, std::shared_ptr<MappedBuffer> buffer, Role role,
                     bool given) {
  const std::uint64_t id = buffer->description().number;
  const std::uint64_t inode = buffer->memory().inode();
  implicit_fences_ = implicit_fences_ || buffer->memory().capabilities().implicit_fences;
  slots_[slot] = {.buffer = std::move(buffer),
                  .state = role == Role::member ? State::free : State::idle,
                  .role = role,
                  .given = given,
                  .id = id,
                  .inode = inode};
  by_id_.emplace(id, slot);
}

void FramePool::retire_some(std::vector<std::uint32_t>& slots, std::size_t count) {
  if (count == 0 || slots.empty()) return;
  for (; count > 0 && !slots.empty(); --count) {
    retire(slots.back());
    slots.pop_back();
  }
  tidy_free();
}

void FramePool::add_outdated(std::vector<std::shared_ptr<MappedBuffer>> buffers) {
  for (std::shared_ptr<MappedBuffer>& buffer : buffers) {
    const auto slot = complete() || is_given() ? std::nullopt : vacant_slot();
    if (!slot) return;
    fill(*slot, std::move(buffer), Role::outdated, false);
    slots_[*slot].state = State::free;
    outdated_.push_back(*slot);
  }
  free_.reserve(slots_.size());
}

bool FramePool::fall_back(bool only_asking) {
  const auto found = std::ranges::find(outdated_, State::free,
                                       [&](std::uint32_t slot) { return slots_[slot].state; });
  if (found != outdated_.end() && !only_asking) free_.push_back(*found);
  return found != outdated_.end();
}

void FramePool::retire(std::uint32_t slot) {
  Slot& entry = slots_[slot];
  entry.role = Role::retiring;
  if (entry.state == State::free) vacate(slot);
}

void FramePool::close_retiring(const std::vector<bool>& except) {
  for (std::uint32_t slot = 0; slot < size(); ++slot) {
    Slot& entry = slots_[slot];
    if (entry.role == Role::retiring && entry.state == State::lent && !except[slot]) {
      entry.buffer.reset();
    }
  }
}

void FramePool::tidy_free() {
  std::erase_if(free_, [&](std::uint32_t slot) { return slots_[slot].role > Role::surplus; });
}

[[gnu::noinline]] void FramePool::spoil(std::uint32_t slot) {
  Slot& entry = slots_[slot];
  entry.spoiled = true;
  if (entry.loan != nullptr) entry.loan->spoiled = true;
  // An older daemon would leave a driver without the buffer for good.
  if (entry.role > Role::outdated || (is_given() && !daemon_resends_)) return;
  if (entry.role != Role::member) {
    std::erase(entry.role == Role::surplus ? surplus_ : outdated_, slot);
    keep_surplus(surplus_.size());
  } else {
    members_.erase(entry.id);
    // A given buffer comes back under the same slot, so it is reported once that is vacant.
    if (!is_given()) {
      spoiled_.insert(entry.id);
      lost_.push_back(entry.id);
    }
  }
  retire(slot);
}

[[gnu::noinline]] void FramePool::settle(std::uint32_t slot) {
  Slot& entry = slots_[slot];
  if (entry.loan != nullptr) std::exchange(entry.loan, nullptr)->release(entry.reference);
  entry.state = entry.role == Role::outdated ? State::free : State::idle;
  if (entry.role == Role::retiring || (entry.role == Role::forwarded && entry.buffer->retired)) {
    vacate(slot);
  }
}

void FramePool::vacate(std::uint32_t slot) {
  auto [same_id, end] = by_id_.equal_range(slots_[slot].id);
  by_id_.erase(std::find_if(same_id, end, [&](const auto& entry) { return entry.second == slot; }));
  if (slot < given_size_) lost_.push_back(slots_[slot].id);
  slots_[slot] = {};
  vacated_.push_back(slot);
}

void FramePool::reported() {
  // Only now: a link must hear that a slot's last buffer has gone before it meets the next.
  for (const std::uint32_t slot : vacated_) {
    if (slot >= given_size_) vacant_.push_back(slot);
  }
  vacated_.clear();
  lost_.clear();
}

void FramePool::hold_until(std::uint32_t slot, Fence fence, std::optional<std::uint64_t> sequence) {
  retain(slot);
  fences_.push_back({slot, std::move(fence), sequence, FenceFd(fences_.size())});
}

int FramePool::fence_of(std::uint64_t sequence) const {
  const auto found = std::ranges::find(fences_, sequence, &PendingFence::sequence);
  return found != fences_.end() ? found->fence.fd() : -1;
}

[[gnu::noinline]] void FramePool::set_aside_busy() {
  while (any_free() && slots_[free_.back()].buffer->memory().busy_fd(true) >= 0) {
    busy_.push_back(acquire());
    slots_[busy_.back()].state = State::lent;
  }
}

[[gnu::noinline]] void FramePool::collect_fences() {
  std::erase_if(busy_, [&](std::uint32_t slot) {
    const auto& buffer = slots_[slot].buffer;
    if (buffer && buffer->memory().busy_fd(true) >= 0) return false;
    release(slot);
    return true;
  });
  for (std::size_t next = 0; next < fences_.size();) {
    PendingFence& pending = fences_[next];
    const std::uint32_t slot = pending.slot;
    const bool signalled = pending.fence.signalled();
    pending.failed = signalled && pending.sequence && Fence::failure_of(pending.fence.fd()) != 0;
    if (!signalled || (pending.failed &&
                       std::cmp_greater(slots_[slot].references,
                                        std::ranges::count(fences_, slot, &PendingFence::slot)))) {
      ++next;
      continue;
    }
    fences_.erase(fences_.begin() + static_cast<std::ptrdiff_t>(next));
    release(slot);
  }
}

void FramePool::watch_fences(WatchList& list) const {
  for (const PendingFence& pending : fences_) {
    if (!pending.failed) list.add(pending.fence.fd());
  }
  for (const std::uint32_t slot : busy_) {
    const int fd = slots_[slot].buffer ? slots_[slot].buffer->memory().busy_fd(true) : -1;
    fd >= 0 ? list.add(fd, 0, POLLOUT) : list.look_again_in(Timeout::zero());
  }
}

std::optional<std::uint32_t> FramePool::find(const std::shared_ptr<MappedBuffer>& buffer) const {
  const auto [first, end] = by_id_.equal_range(buffer->description().number);
  const auto same_memory = [&](const auto& entry) {
    const Slot& known = slots_[entry.second];
    if (known.state != State::lent && known.state != State::idle) return false;
    return known.buffer == buffer || known.inode == buffer->memory().inode();
  };
  const auto found = std::find_if(first, end, same_memory);
  return found != end ? std::optional(found->second) : std::nullopt;
}

Result<std::uint32_t> FramePool::enter_forwarded(const std::shared_ptr<MappedBuffer>& buffer,
                                                 bool given) {
  const auto found = find(buffer);
  const auto slot = found ? found : vacant_slot();
  if (!slot) return fail(Code::too_large, "a stream can carry ", abi::max_slots, " buffers");
  if (!found) fill(*slot, buffer, Role::forwarded, given);
  Slot& entry = slots_[*slot];
  if (entry.buffer != buffer && (entry.role == Role::forwarded || !entry.buffer)) {
    entry.buffer = buffer;
  }
  entry.state = State::lent;
  ++entry.references;
  return *slot;
}

void FramePool::attach(std::uint32_t slot, Loan& loan, Loan::Reference reference) {
  Slot& entry = slots_[slot];
  if (entry.role == Role::forwarded && entry.loan == nullptr) {
    entry.loan = &loan;
    entry.reference = reference;
  } else {
    // The frame has come round a cycle, or by a second path, and the slot keeps its buffer safe
    // already. Keeping this loan too would make a chain that grows with every lap.
    loan.release(reference);
  }
}

void FramePool::sweep_forwarded() {
  const std::uint32_t retired = retired_buffers.load();
  if (std::exchange(swept_at_, retired) == retired) return;
  for (std::uint32_t slot = 0; slot < size(); ++slot) {
    if (slots_[slot].state == State::idle && slots_[slot].buffer->retired) vacate(slot);
  }
}

void FramePool::close() {
  promised_.reset();
  unbudgeted_ = StreamFds();
  fences_.clear();
  busy_.clear();
  free_.clear();
  for (Slot& entry : slots_) {
    if (entry.loan != nullptr) {
      entry.loan->spoiled = true;
      std::exchange(entry.loan, nullptr)->release(entry.reference);
    }
    entry.role = Role::retiring;
    if (entry.state != State::acquired) entry.buffer.reset();
  }
}

}  // namespace tensorheap::detail
