// BufferTable: letting go of buffers, and of what the caches keep.
#include "buffer/buffer_table.hpp"

namespace tensorheap::detail {

void BufferTable::release(std::shared_ptr<HeldBuffer> held) {
  const std::lock_guard lock(mutex_);
  if (held->mapped->revoked()) return;
  trim_if_requested();
  held->mapped->unpin();
  const std::uint64_t capacity = held->mapped->description().capacity;
  const std::uint64_t idle_bytes = session_->page().idle_bytes;
  // This cache and the daemon's idle buffers share one limit, and the latest release has its way.
  if (cache_.put(held)) {
    while (const auto oldest = cache_.evict()) remove_handle(*oldest, Fate::free);
    if (idle_bytes > cache_.room()) session_->notify(abi::Notice::trim_idle, cache_.room());
  } else {
    if (held->created && held->reusable && !held->mapped->exposed && cache_.could_hold(capacity)) {
      while (const auto oldest = cache_.evict(idle_bytes + capacity)) {
        remove_handle(*oldest, Fate::free);
      }
    }
    remove_handle(*held, Fate::reuse);
  }
  send_notices();
}

void BufferTable::remove_handle(HeldBuffer& held, Fate fate) {
  cache_.free_slot(held);
  std::shared_ptr<MappedBuffer> mapped = std::move(held.mapped);
  if (!mapped) return;
  Holds::Hold& hold = holds_.edit(mapped->description().number);
  hold.handles.erase(&held);
  hold.unwanted = hold.unwanted || (fate == Fate::free && held.created);
  std::optional<std::uint32_t> keep_at;
  if (fate == Fate::reuse && held.reusable) keep_at = held.unmap;

  const auto after_views = [table = weak_from_this(), keep_at](MappedBuffer& viewed) {
    const auto self = table.lock();
    if (!self) return;
    const std::lock_guard lock(self->mutex_);
    if (self->session_) self->trim_if_requested();
    --self->holds_.edit(viewed.description().number).viewed;
    self->leave(viewed.shared_from_this(), keep_at);
    self->send_notices();
  };
  if (hold.owes_declaration && !mapped->exposed && mapped->after_last_view(after_views)) {
    ++hold.viewed;
  } else {
    // If it is not kept, it is unmapped before the daemon hears of it, and so is free by then.
    leave(std::move(mapped), keep_at);
  }
}

void BufferTable::leave(std::shared_ptr<MappedBuffer> mapped,
                        std::optional<std::uint32_t> keep_at) {
  Holds::Hold& hold = holds_.edit(mapped->description().number);
  hold.spoiled = hold.spoiled || mapped->exposed;
  // A change in `unmap` may have been about this very buffer.
  if (hold.spoiled || !hold.owes_declaration || !session_ || keep_at != session_->page().unmap) {
    return;
  }
  holds_.mappings.put(std::move(mapped));
  holds_.evict_mappings(false);
}

void BufferTable::send_notices() {
  const std::vector<std::uint64_t> notices = holds_.take_notices();
  if (session_ && !notices.empty()) session_->notify(notices);
}

void BufferTable::trim_if_requested() {
  const abi::ClientPage& page = session_->page();
  const std::uint32_t trim = page.trim.load(std::memory_order_relaxed);
  const std::uint32_t unmap = page.unmap.load(std::memory_order_relaxed);
  if (std::exchange(trim_, trim) != trim) drop_cache();
  if (std::exchange(unmap_, unmap) != unmap) {
    holds_.evict_mappings(true);
    send_notices();
  }
}

void BufferTable::drop_cache() {
  for (const auto& held : cache_.evict_all()) remove_handle(*held, Fate::free);
  holds_.evict_mappings(true);
  send_notices();
}

bool BufferTable::empty_cache() {
  const std::lock_guard lock(mutex_);
  const bool had_some = !cache_.empty() || !holds_.mappings.empty();
  drop_cache();
  return had_some;
}

void BufferTable::release_all() {
  const std::lock_guard lock(mutex_);
  drop_all();
  if (session_ && session_->daemon_revision() >= 1) session_->notify(abi::Notice::trim_idle, 0);
}

void BufferTable::close() {
  const std::lock_guard lock(mutex_);
  drop_all();
  if (session_) session_->notify(holds_.take_notices(true));
  session_.reset();
}

void BufferTable::drop_all() {
  drop_cache();
  for (HeldBuffer* held : holds_.all_handles()) {
    held->mapped->revoke();
    cache_.free_slot(*held);
    Holds::Hold& hold = holds_.edit(held->mapped->description().number);
    hold.handles.erase(held);
    hold.spoiled = hold.spoiled || held->mapped->in_sight() || held->mapped->exposed;
    hold.unwanted = hold.unwanted || held->created;
  }
  send_notices();
}

}  // namespace tensorheap::detail
