#include "buffer/reuse_cache.hpp"

#include "layout/checked.hpp"
#include "layout/geometry.hpp"

namespace tensorheap::detail {
namespace {

constexpr std::size_t max_cached_buffers = 64;
/// The count of reuses must fit the buffer's word.
constexpr std::uint32_t max_reuses = 1U << 30;

std::uint64_t capacity_of(const HeldBuffer& held) { return held.mapped->description().capacity; }

bool can_serve(const HeldBuffer& cached, const AllocateOptions& options) {
  // A view may outlive its handle, and the memory must not be reused before it goes.
  const bool has_no_view = cached.mapped.use_count() == 1;
  return has_no_view && cached.options.heap == options.heap &&
         cached.options.devices == options.devices && cached.options.needs == options.needs;
}

}  // namespace

bool ReuseCache::suits(const Traits& traits) {
  // Contiguous memory is too scarce to sit idle.
  return !traits.contiguous && !capabilities_of(traits.kind).fixed_usage;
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
  if (held->cache_slot == 0 || !held->reusable || held->mapped->exposed ||
      capacity_of(*held) > max_bytes_ || held->reuses >= max_reuses) {
    return false;
  }
  write_word(*held, true);
  bytes_ += capacity_of(*held);
  entries_.push_back(std::move(held));
  return true;
}

ReuseCache::Entry ReuseCache::take_exact(const Layout& layout, const AllocateOptions& options) {
  for (std::size_t index = entries_.size(); index-- > 0;) {
    const HeldBuffer& cached = *entries_[index];
    if (cached.layout == layout && cached.options.name == options.name &&
        can_serve(cached, options)) {
      return take(index);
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
    if (capacity >= least && capacity - least <= least / 8 &&
        can_serve(*entries_[index], options)) {
      return take(index);
    }
  }
  return nullptr;
}

ReuseCache::Entry ReuseCache::take(std::size_t index) {
  Entry held = std::move(entries_[index]);
  entries_.erase(entries_.begin() + static_cast<std::ptrdiff_t>(index));
  bytes_ -= capacity_of(*held);
  ++held->reuses;
  held->mapped->set_id(concat(held->mapped->description().number, '.', held->reuses));
  write_word(*held, false);
  return held;
}

ReuseCache::Entry ReuseCache::evict() {
  if (bytes_ <= max_bytes_ && entries_.size() <= max_cached_buffers) return nullptr;
  Entry oldest = std::move(entries_.front());
  entries_.erase(entries_.begin());
  bytes_ -= capacity_of(*oldest);
  return oldest;
}

std::vector<ReuseCache::Entry> ReuseCache::evict_all() {
  bytes_ = 0;
  return std::exchange(entries_, {});
}

bool ReuseCache::trim_requested() {
  const std::uint32_t trims = page_.trim.load(std::memory_order_relaxed);
  return std::exchange(trims_seen_, trims) != trims;
}

void ReuseCache::write_word(const HeldBuffer& held, bool cached) {
  page_.cache[held.cache_slot - 1].store(held.reuses << 1 | (cached ? 1 : 0),
                                         std::memory_order_release);
}

}  // namespace tensorheap::detail
