#include "buffer/holds.hpp"

namespace tensorheap::detail {

Holds::Hold& Holds::edit(std::uint64_t number) {
  edited_.push_back(number);
  return holds_[number];
}

std::vector<HeldBuffer*> Holds::all_handles() const {
  std::vector<HeldBuffer*> all;
  for (const auto& [number, hold] : holds_) {
    all.insert(all.end(), hold.handles.begin(), hold.handles.end());
  }
  return all;
}

void Holds::evict_mappings(bool all) {
  for (const std::uint64_t number : mappings.evict(all)) {
    notices_.push_back(abi::pack_notice(abi::Notice::unmapped, number));
  }
}

Holds::Opening Holds::begin_open(std::uint64_t expected) {
  return pending_opens_.insert(pending_opens_.end(), {.buffer = expected});
}

bool Holds::confirm_open(Opening opening, std::uint64_t number) {
  Hold& hold = edit(number);
  const bool in_doubt = std::ranges::count(opening->released, number) != 0 && hold.handles.empty();
  *opening = {.buffer = number};
  // Even if it is in doubt: the next try may not return this buffer.
  hold.owes_release = true;
  return !in_doubt;
}

std::vector<std::uint64_t> Holds::take_notices(bool closing) {
  for (const std::uint64_t number : std::exchange(edited_, {})) {
    const auto found = holds_.find(number);
    if (found == holds_.end() || !found->second.handles.empty()) continue;
    if (!closing && std::ranges::count(pending_opens_, number, &PendingOpen::buffer) != 0) {
      edited_.push_back(number);
      continue;
    }
    settle(number, found->second);
    if (found->second.viewed == 0) holds_.erase(found);
  }
  return std::exchange(notices_, {});
}

void Holds::settle(std::uint64_t number, Hold& hold) {
  if (hold.spoiled) mappings.take(number);
  // First, since the daemon might free the buffer at the release.
  if (hold.owes_declaration && (hold.viewed == 0 || hold.spoiled)) {
    notices_.push_back(abi::pack_notice(declaration(number, hold), number));
    hold.owes_declaration = false;
  }
  if (!std::exchange(hold.owes_release, false)) return;
  notices_.push_back(abi::pack_notice(abi::Notice::release, number));
  for (PendingOpen& pending : pending_opens_) pending.released.push_back(number);
}

abi::Notice Holds::declaration(std::uint64_t number, const Hold& hold) const {
  if (hold.spoiled) return abi::Notice::spoiled;
  if (mappings.contains(number)) return abi::Notice::clean_mapped;
  return hold.unwanted ? abi::Notice::unwanted : abi::Notice::clean;
}

}  // namespace tensorheap::detail
