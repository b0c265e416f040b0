#include "buffer/reuse_cache.hpp"

#include "layout/checked.hpp"
#include "layout/geometry.hpp"

namespace tensorheap::detail {
namespace {

constexpr std::size_t max_cached_buffers = 64;
/// More than any machine has, and little enough for a notice to carry.
constexpr std::uint64_t most_bytes = std::uint64_t{1} << 55;

std::uint64_t capacity_of(const HeldBuffer& held) { return held.mapped->description().capacity; }

bool may_cache(const HeldBuffer& held) {
  // Contiguous memory is too scarce to sit idle.
  const Traits& traits = held.mapped->description().traits;
  return held.cacheable && !held.mapped->exposed && !traits.contiguous &&
         !capabilities_of(traits.kind).fixed_usage;
}

bool can_serve(const HeldBuffer& cached, const AllocateOptions& options) {
  // A view may outlive its handle, and the memory must not be reused before it goes.
  return !cached.mapped->in_sight() && may_cache(cached) && cached.options.heap == options.heap &&
         cached.options.devices == options.devices && cached.options.needs == options.needs;
}

}  // namespace

ReuseCache::ReuseCache(abi::ClientPage& page, std::uint64_t max_bytes)
    : page_(page), max_bytes_(std::min(max_bytes, most_bytes)) {
  set_bytes(0);
}

void ReuseCache::assign_slot(HeldBuffer& held) {
  if (!free_slots_.empty()) {
    held.cache_slot = free_slots_.back();
    free_slots_.pop_back();
  } else if (last_slot_ < abi::cache_slots) {
    held.cache_slot = ++last_slot_;
  }
}

void ReuseCache::free_slot(HeldBuffer& held) {
  if (held.cache_slot != 0) free_slots_.push_back(std::exchange(held.cache_slot, 0));
}

bool ReuseCache::put(Entry& held) {
  if (held->cache_slot == 0 || !may_cache(*held) || !could_hold(capacity_of(*held)) ||
      held->reuses >= abi::max_reuses) {
    return false;
  }
  // It fails if the daemon has set abi::opened_by_id.
  std::uint32_t in_use = held->reuses << 1;
  if (!word_of(*held).compare_exchange_strong(in_use, in_use | 1)) return false;
  set_bytes(bytes_ + capacity_of(*held));
  entries_.push_back(std::move(held));
  return true;
}

ReuseCache::Entry ReuseCache::take_exact(const Layout& layout, const AllocateOptions& options) {
  for (std::size_t index = entries_.size(); index-- > 0;) {
    const HeldBuffer& cached = *entries_[index];
    if (cached.layout == layout && cached.options.name == options.name &&
        can_serve(cached, options)) {
      Entry held = take(index);
      ++held->reuses;
      held->mapped->set_id(concat(held->mapped->description().number, '.', held->reuses));
      word_of(*held).store(held->reuses << 1, std::memory_order_release);
      return held;
    }
  }
  return nullptr;
}

ReuseCache::Entry ReuseCache::take_similar(const Layout& layout, const AllocateOptions& options) {
  // A record's size is known only once its fields have been placed.
  const std::uint64_t size =
      fields_of(layout).empty() ? byte_size(layout) : byte_size(complete(layout).value_or(layout));
  const std::uint64_t least = round_up(size + spare_bytes(layout), page_size());
  for (std::size_t index = entries_.size(); index-- > 0;) {
    const std::uint64_t capacity = capacity_of(*entries_[index]);
    if (entries_[index]->reusable && capacity >= least && capacity - least <= least / 8 &&
        can_serve(*entries_[index], options)) {
      return take(index);
    }
  }
  return nullptr;
}

ReuseCache::Entry ReuseCache::take(std::size_t index) {
  Entry held = std::move(entries_[index]);
  entries_.erase(entries_.begin() + static_cast<std::ptrdiff_t>(index));
  set_bytes(bytes_ - capacity_of(*held));
  return held;
}

ReuseCache::Entry ReuseCache::evict(std::uint64_t wanted) {
  const bool fits = bytes_ + wanted <= max_bytes_ && entries_.size() <= max_cached_buffers;
  return fits || empty() ? nullptr : take(0);
}

std::vector<ReuseCache::Entry> ReuseCache::evict_all() {
  // The page is gone once the table has closed.
  if (!empty()) set_bytes(0);
  return std::exchange(entries_, {});
}

void ReuseCache::set_bytes(std::uint64_t bytes) {
  bytes_ = bytes;
  page_.cache_room.store(room() + 1, std::memory_order_release);
}

abi::Word32& ReuseCache::word_of(const HeldBuffer& held) const {
  return page_.cache[held.cache_slot - 1];
}

}  // namespace tensorheap::detail
