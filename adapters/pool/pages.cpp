#include "pages.hpp"

#include <algorithm>
#include <bit>

namespace tensorheap::detail {
namespace {

/// How many pages lie between the start of `span` and its first aligned address.
std::size_t pages_to_skip(const Span& span, std::size_t alignment) {
  return (-reinterpret_cast<std::uintptr_t>(span.start) & (alignment - 1)) / pool_page;
}

void place(Span* span, std::size_t first_page, std::size_t pages) {
  std::atomic<Span*>* entries = &span->chunk->spans[first_page];
  span->start = span->chunk->bytes.data() + first_page * pool_page;
  span->first_page = first_page;
  span->pages = pages;
  entries[0].store(span, std::memory_order_release);
  entries[pages - 1].store(span, std::memory_order_release);
}

bool is_free(const Span& span) { return span.owner.load(std::memory_order_relaxed) == nullptr; }

/// The free span that begins or ends at `page`, if there is one.
Span* free_span_at(const Chunk& chunk, std::size_t page) {
  if (page >= chunk.spans.size()) return nullptr;
  Span* span = chunk.spans[page].load(std::memory_order_relaxed);
  return is_free(*span) ? span : nullptr;
}

}  // namespace

void Pages::add(std::unique_ptr<Chunk> chunk) {
  Chunk* added = chunk.get();
  ranges_.push_back({reinterpret_cast<std::uintptr_t>(added->bytes.data()),
                     added->spans.size() * pool_page, added->spans.data(), std::move(chunk)});
  std::ranges::sort(ranges_, {}, &Range::start);
  add_to_free_list(new_span(added, 0, added->spans.size()));
}

std::vector<std::unique_ptr<Chunk>> Pages::remove_empty() {
  std::vector<std::unique_ptr<Chunk>> removed;
  for (Range& range : ranges_) {
    Span* span = free_span_at(*range.chunk, 0);
    if (span == nullptr || span->pages != range.chunk->spans.size()) continue;
    removed.push_back(std::move(range.chunk));
    recycle_record(span);
  }
  std::erase_if(ranges_, [](const Range& range) { return range.chunk == nullptr; });
  return removed;
}

Span* Pages::take(std::size_t pages, std::size_t alignment, Shard* owner) {
  // Any span of a higher bin is long enough. Only failing that are spans looked at one by one.
  const unsigned bin = alignment <= pool_page ? next_filled_bin(bin_above(pages)) : bins;
  Span* span = bin < bins ? free_[bin].front() : search(pages, alignment);
  if (span == nullptr) return nullptr;

  Chunk* chunk = span->chunk;
  const std::size_t start = span->first_page;
  const std::size_t skip = pages_to_skip(*span, alignment);
  const std::size_t rest = span->pages - skip - pages;
  if (rest != 0) {
    move_free(span, start + skip + pages, rest);
  } else {
    recycle_record(span);
  }
  if (skip != 0) add_to_free_list(new_span(chunk, start, skip));
  Span* taken = new_span(chunk, start + skip, pages);
  taken->owner.store(owner, std::memory_order_relaxed);
  return taken;
}

void Pages::give_back(Span* span) {
  Span* before = free_span_at(*span->chunk, span->first_page - 1);
  Span* after = free_span_at(*span->chunk, span->first_page + span->pages);
  span->owner.store(nullptr, std::memory_order_relaxed);
  if (before == nullptr && after == nullptr) {
    add_to_free_list(span);
    return;
  }
  const std::size_t first = (before != nullptr ? before : span)->first_page;
  const Span* last = after != nullptr ? after : span;
  const std::size_t pages = last->first_page + last->pages - first;
  if (before != nullptr && after != nullptr) recycle_record(before);
  move_free(after != nullptr ? after : before, first, pages);
  span->next = std::exchange(spare_records_, span);
}

std::vector<Span*> Pages::owned() const {
  std::vector<Span*> spans;
  for (const Range& range : ranges_) {
    for (std::size_t page = 0; page < range.chunk->spans.size();) {
      Span* span = range.spans[page].load(std::memory_order_relaxed);
      if (!is_free(*span)) spans.push_back(span);
      page += span->pages;
    }
  }
  return spans;
}

std::uint64_t Pages::bytes_reserved() const {
  std::uint64_t total = 0;
  for (const Range& range : ranges_) total += range.chunk->bytes.size();
  return total;
}

unsigned Pages::next_filled_bin(unsigned from) const {
  for (; from < bins; from = (from | 63) + 1) {
    const std::uint64_t bits = filled_[from / 64] >> (from % 64);
    if (bits != 0) return from + std::countr_zero(bits);
  }
  return bins;
}

Span* Pages::search(std::size_t pages, std::size_t alignment) const {
  for (unsigned bin = next_filled_bin(bin_below(pages)); bin < bins;
       bin = next_filled_bin(bin + 1)) {
    for (Span* span = free_[bin].front(); span != nullptr; span = span->next) {
      if (span->chunk->alignment >= std::min(alignment, max_offset_alignment) &&
          span->pages >= pages + pages_to_skip(*span, alignment)) {
        return span;
      }
    }
  }
  return nullptr;
}

Span* Pages::new_span(Chunk* chunk, std::size_t first_page, std::size_t pages) {
  Span* span = spare_records_ != nullptr ? std::exchange(spare_records_, spare_records_->next)
                                         : &records_.emplace_back();
  span->chunk = chunk;
  place(span, first_page, pages);
  return span;
}

void Pages::move_free(Span* span, std::size_t first_page, std::size_t pages) {
  const bool same_bin = bin_below(pages) == span->bin;
  if (!same_bin) remove_from_free_list(span);
  place(span, first_page, pages);
  if (!same_bin) add_to_free_list(span);
}

void Pages::recycle_record(Span* span) {
  remove_from_free_list(span);
  span->next = std::exchange(spare_records_, span);
}

void Pages::add_to_free_list(Span* span) {
  const unsigned bin = span->bin = bin_below(span->pages);
  free_[bin].push(span);
  filled_[bin / 64] |= std::uint64_t{1} << (bin % 64);
}

void Pages::remove_from_free_list(Span* span) {
  const unsigned bin = span->bin;
  free_[bin].remove(span);
  if (free_[bin].front() == nullptr) filled_[bin / 64] &= ~(std::uint64_t{1} << (bin % 64));
}

}  // namespace tensorheap::detail
