#include "stream/frame_pool.hpp"

#include <set>

namespace tensorheap::detail {

void Slots::set_pool(const std::vector<std::uint64_t>& ids,
                     std::map<std::uint64_t, std::shared_ptr<MappedBuffer>>& fresh, bool fixed) {
  fixed_ = fixed;
  largest_pool_ = std::max(largest_pool_, ids.size());
  const std::set<std::uint64_t> wanted(ids.begin(), ids.end());
  for (std::uint32_t number = 0; number < size(); ++number) {
    Slot& slot = slots_[number];
    if (!slot.in_pool || wanted.contains(slot.block->description().number)) continue;
    slot.in_pool = false;
    std::erase(free_, number);
    if (slot.references == 0) vacate(number);
  }
  if (fixed) slots_.resize(std::max(slots_.size(), ids.size()));
  // Some of the pool may be the old one's, or yet to come.
  const std::uint64_t known = last_id_;
  for (std::uint32_t place = 0; place < ids.size(); ++place) {
    const auto found = fresh.find(ids[place]);
    if (found == fresh.end() || (fixed ? slots_[place].in_pool : ids[place] <= known)) continue;
    const auto number = fixed ? place : vacant_number();
    if (!number) break;
    slots_[*number] = {.block = std::move(found->second), .in_pool = true};
    // Behind the others, which gives whoever added it time to commit its pages.
    free_.insert(free_.begin(), *number);
    last_id_ = std::max(last_id_, ids[place]);
  }
  free_.reserve(slots_.size());
  const auto have = std::ranges::count_if(slots_, &Slot::in_pool);
  depleted = depleted && (have == 0 || std::cmp_less(have, ids.size()));
}

std::optional<std::uint32_t> Slots::vacant_number() {
  for (std::uint32_t number = 0; number < size(); ++number) {
    // Its links must hear that the last buffer has gone before they meet the next.
    if (!slots_[number].block && std::ranges::count(retired, number) == 0) return number;
  }
  if (size() == abi::max_slots) return std::nullopt;
  slots_.emplace_back();
  return size() - 1;
}

Result<std::uint32_t> Slots::enter_forwarded(const std::shared_ptr<MappedBuffer>& block) {
  if (++forwards_ % 64 == 0 || !forwarded_.contains(block.get())) sweep_forwarded();
  auto found = forwarded_.find(block.get());
  if (found == forwarded_.end()) {
    const auto number = vacant_number();
    if (!number) return fail(Code::too_large, "a stream can carry ", abi::max_slots, " buffers");
    slots_[*number] = {.block = block, .forwarded = true};
    found = forwarded_.emplace(block.get(), *number).first;
    largest_pool_ = std::max(largest_pool_, forwarded_.size());
  }
  retain(found->second);
  return found->second;
}

void Slots::sweep_forwarded() {
  for (std::uint32_t number = 0; number < size(); ++number) {
    if (slots_[number].forwarded && slots_[number].references == 0) settle(number);
  }
}

[[gnu::noinline]] void Slots::settle(std::uint32_t number) {
  Slot& slot = slots_[number];
  for (Loan* loan : slot.loans) loan->release();
  slot.loans.clear();
  if (!slot.forwarded || slot.block->retired) vacate(number);
}

void Slots::vacate(std::uint32_t number) {
  forwarded_.erase(slots_[number].block.get());
  slots_[number] = {};
  retired.push_back(number);
}

[[gnu::noinline]] void Slots::spoil(std::uint32_t number) {
  Slot& slot = slots_[number];
  for (Loan* loan : slot.loans) loan->spoiled = true;
  if (slot.in_pool && !fixed_) {
    slot.in_pool = false;
    depleted = true;
  }
}

void Slots::return_forwarded() {
  for (std::uint32_t number = 0; number < size(); ++number) {
    if (!slots_[number].forwarded) continue;
    spoil(number);
    settle(number);
  }
}

void Slots::clear() {
  slots_.clear();
  free_.clear();
  forwarded_.clear();
}

}  // namespace tensorheap::detail
