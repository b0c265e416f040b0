#include "pool_core.hpp"

#include <algorithm>
#include <cstdio>

#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "memory/capabilities.hpp"
#include "memory/huge_pages.hpp"

namespace tensorheap::detail {
namespace {

/// Kernels such as XNNPACK's read a little past a tensor.
constexpr std::uint64_t tail_padding = 64;
constexpr std::uint64_t min_buffer_size = 65536;
constexpr std::uint64_t max_growth = std::uint64_t{256} << 20;

std::string address_text(const void* address) {
  std::array<char, 24> text{};
  std::snprintf(text.data(), text.size(), "%p", address);
  return text.data();
}

}  // namespace

class PoolCore::AllShardsLock {
 public:
  explicit AllShardsLock(PoolCore& core) {
    // The number of shards cannot change while the first shard's lock is held.
    core.shards_[0].lock.lock();
    shards_ = std::span(core.shards_).first(core.shard_count_.load(std::memory_order_relaxed));
    for (Shard& shard : shards_.subspan(1)) shard.lock.lock();
  }
  AllShardsLock(const AllShardsLock&) = delete;
  AllShardsLock& operator=(const AllShardsLock&) = delete;
  ~AllShardsLock() {
    for (Shard& shard : shards_) shard.lock.unlock();
  }

  [[nodiscard]] std::span<Shard> shards() const { return shards_; }

 private:
  std::span<Shard> shards_;
};

Result<std::shared_ptr<PoolCore>> PoolCore::create(Client& client, PoolOptions options) {
  const std::uint64_t limit = options.max_size;
  if (options.buffer_size < min_buffer_size || (limit != 0 && limit < min_buffer_size)) {
    return fail(Code::invalid_argument, "a pool's buffer_size and max_size are at least ",
                human_size(min_buffer_size));
  }
  if (const std::uint32_t alignment = options.needs.address_alignment;
      alignment != 0 && !std::has_single_bit(alignment)) {
    return fail(Code::invalid_argument, "address_alignment ", alignment, " is not a power of two");
  }
  if (limit != 0) options.buffer_size = std::min(options.buffer_size, limit);
  options.needs.cpu = CpuAccess::read_write;

  auto core = std::make_shared<PoolCore>(client, std::move(options));
  auto chunk = core->new_chunk(core->options_.buffer_size, core->min_alignment_);
  if (!chunk && chunk.error().code == Code::no_suitable_heap) {
    // Android chooses where an AHardwareBuffer is mapped.
    core->least_chunk_alignment_ = pool_page;
    chunk = core->new_chunk(core->options_.buffer_size, core->min_alignment_);
  }
  TH_TRY(chunk);
  core->pages_.add(std::move(*chunk));
  return core;
}

PoolCore::PoolCore(Client& client, PoolOptions options)
    : min_alignment_(std::max<std::size_t>(options.needs.address_alignment, slot_unit)),
      client_(&client),
      options_(std::move(options)) {}

Result<void*> PoolCore::allocate(std::size_t size, std::size_t alignment, Use use) {
  if (forked()) return fail_forked();
  if (alignment == 0 || (alignment & (alignment - 1)) != 0) {
    return fail(Code::invalid_argument, "alignment ", alignment, " is not a power of two");
  }
  if (saturating_add(size, alignment) > max_buffer_size) {
    return fail(Code::too_large, "cannot allocate ", size, " bytes aligned to ", alignment,
                ": a buffer is at most ", human_size(max_buffer_size));
  }
  alignment = std::max(alignment, min_alignment_);
  const Request request{size, alignment, use};

  Shard& shard = lock_a_shard();
  {
    const std::lock_guard guard(shard.lock, std::adopt_lock);
    shard.last_thread.store(&preferred_shard, std::memory_order_relaxed);
    if (shard.headroom >= size) {
      if (void* address = allocate_in(shard, request)) return address;
    }
  }
  {
    const AllShardsLock all(*this);
    if (void* address = allocate_past_headroom(shard, request)) return address;
  }

  const std::lock_guard growing(growth_);
  {
    const AllShardsLock all(*this);
    drop_empty_spans();
    if (void* address = allocate_past_headroom(shard, request)) return address;
  }
  TH_ASSIGN(auto chunk, chunk_for(size, alignment));
  const AllShardsLock all(*this);
  pages_.add(std::move(chunk));
  if (void* address = allocate_past_headroom(shard, request)) return address;
  return fail(Code::unsupported, "the heap of pool ", quote(options_.name),
              " cannot align memory to ", alignment, " bytes");
}

Shard& PoolCore::lock_a_shard() {
  Shard& usual = own_shard();
  if (usual.lock.try_lock()) return usual;
  // The lock's holder is only releasing or counting, so wait for it. Moving to another shard would
  // mix this thread's allocations with another thread's, and each release would then make one of
  // them move again.
  if (usual.last_thread.load(std::memory_order_relaxed) == &preferred_shard) {
    usual.lock.lock();
    return usual;
  }

  static const unsigned limit = std::clamp(std::thread::hardware_concurrency(), 2U, max_shards);
  preferred_shard = static_cast<unsigned>(&usual - shards_.data() + 1) % limit;
  if (preferred_shard >= shard_count_.load(std::memory_order_acquire)) {
    const AllShardsLock all(*this);
    if (preferred_shard == all.shards().size()) shard_count_.store(preferred_shard + 1);
  }
  Shard& next = own_shard();
  next.lock.lock();
  return next;
}

std::unique_lock<SpinLock> PoolCore::guard_pages() {
  // The caller holds a shard's lock, which is enough while there is only that one.
  if (shard_count_.load(std::memory_order_relaxed) == 1) return {};
  return std::unique_lock(pages_lock_);
}

void* PoolCore::allocate_in(Shard& shard, const Request& request) {
  const auto [size, alignment, use] = request;
  const unsigned size_class = size_class_of(size, alignment);
  Span* span = shard.open_span(size_class, size, alignment);
  if (span == nullptr) {
    const auto guard = guard_pages();
    span = shard.add_span(pages_, size_class, size, alignment);
  }
  return span != nullptr ? shard.allocate_slot(*span, size, use) : nullptr;
}

// Under every shard's lock: pools their headroom, raises the peak if that is still too little,
// and shares out what is left.
void* PoolCore::allocate_past_headroom(Shard& shard, const Request& request) {
  const std::size_t size = request.size;
  const auto shards = std::span(shards_).first(shard_count_.load(std::memory_order_relaxed));
  std::uint64_t headroom = 0;
  for (Shard& each : shards) headroom += std::exchange(each.headroom, 0);

  shard.headroom = size;
  void* address = allocate_in(shard, request);
  if (address != nullptr) {
    const std::uint64_t taken = std::min<std::uint64_t>(headroom, size);
    peak_ += size - taken;
    headroom -= taken;
  }
  for (Shard& each : shards) each.headroom = headroom / shards.size();
  shard.headroom += headroom % shards.size();
  return address;
}

void PoolCore::drop_span(Shard& shard, Span* span) {
  const auto guard = guard_pages();
  shard.drop_span(pages_, span);
}

void PoolCore::drop_empty_spans() {
  for (Span* span : pages_.owned()) {
    if (span->used == 0) span->owner.load()->drop_span(pages_, span);
  }
}

Result<std::unique_ptr<Chunk>> PoolCore::new_chunk(std::uint64_t size, std::size_t alignment) {
  auto chunk = std::make_unique<Chunk>();
  chunk->alignment = std::clamp(alignment, least_chunk_alignment_, max_offset_alignment);
  AllocateOptions request{options_.name, options_.heap, options_.devices, options_.needs};
  request.needs.address_alignment = static_cast<std::uint32_t>(chunk->alignment);
  // What rounding adds would not count towards max_size.
  if (options_.max_size != 0 && round_to_huge_pages(size) != size) request.needs.small_pages = true;
  TH_ASSIGN(chunk->buffer, client_->allocate(size, request));

  if (capabilities_of(chunk->buffer.traits().kind).lockable) {
    TH_ASSIGN(chunk->lock, chunk->buffer.write());
    chunk->bytes = chunk->lock.bytes().first(static_cast<std::size_t>(size));
  } else {
    TH_ASSIGN(const auto mapped, chunk->buffer.map());
    chunk->bytes = mapped.first(static_cast<std::size_t>(size));
    // This also keeps the buffer out of the client's reuse cache, so trim() really frees it.
    TH_ASSIGN(chunk->fd, chunk->buffer.fd());
  }
  const auto address = reinterpret_cast<std::uintptr_t>(chunk->bytes.data());
  chunk->alignment = std::min(chunk->alignment, std::size_t{1} << std::countr_zero(address));
  if (chunk->alignment < pool_page) {
    return fail(Code::unsupported, "heap ", quote(chunk->buffer.heap()),
                " maps its memory off a page boundary, so it cannot back a pool");
  }
  chunk->spans =
      std::vector<std::atomic<Span*>>(static_cast<std::size_t>((size - tail_padding) / pool_page));
  return chunk;
}

Result<std::unique_ptr<Chunk>> PoolCore::chunk_for(std::size_t size, std::size_t alignment) {
  const std::uint64_t skip = alignment > max_offset_alignment ? alignment : 0;
  const std::uint64_t least =
      std::max(round_up(size, pool_page) + skip + pool_page, min_buffer_size);
  const std::uint64_t limit = options_.max_size != 0 ? options_.max_size : overflowed;

  // Growing by half keeps the buffers few.
  PoolStats now = stats();
  const std::uint64_t step = round_up(std::min(now.bytes_reserved / 2, max_growth), pool_page);
  const std::uint64_t ample =
      std::min(std::max({options_.buffer_size, step, least}), limit - now.bytes_reserved);
  if (ample >= least) {
    auto chunk = new_chunk(ample, alignment);
    const Code code = chunk ? Code::ok : chunk.error().code;
    if (code != Code::exhausted && code != Code::quota_exceeded) return chunk;
  }

  now.bytes_reserved -= trim();
  if (least > limit - now.bytes_reserved) {
    return fail(Code::exhausted, "cannot allocate ", human_size(size), " from pool ",
                quote(options_.name), ": ", human_size(now.bytes_in_use), " is in use, in ",
                human_size(now.bytes_reserved), " of buffers, and its max_size is ",
                human_size(limit));
  }
  return new_chunk(least, alignment);
}

Result<std::span<std::byte>> PoolCore::detach(void* address) {
  std::size_t size = 0;
  const bool found = with_slot(address, Use::tracked, [&](Shard&, Span& span, Slot& slot) {
    slot.use = Use::detached;
    size = size_asked(span, slot);
  });
  if (!found) return Failure(explain("detach", address));
  return std::span(static_cast<std::byte*>(address), size);
}

Error PoolCore::explain(const char* verb, const void* address) {
  if (forked()) return fail_forked().value();
  const auto fail_because = [&](const auto&... parts) {
    return Error{Code::invalid_argument, concat("cannot ", verb, ' ', address_text(address),
                                                " in pool ", quote(options_.name), ": ", parts...)};
  };
  const AllShardsLock all(*this);
  if (pages_.chunk_at(address) == nullptr) return fail_because("it is not from this pool");
  for (const Span* span : pages_.owned()) {
    const std::uintptr_t offset =
        reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(span->start);
    if (offset >= span->slots.size() * span->slot_size) continue;
    const Slot slot = span->slots[offset / span->slot_size];
    if (slot.use == Use::free) break;
    if (offset % span->slot_size != 0) {
      return fail_because("it is ", offset % span->slot_size, " bytes into an allocation of ",
                          size_asked(*span, slot), " bytes");
    }
    if (slot.use == Use::detached)
      return fail_because("it is detached, and its handle releases it");
  }
  return fail_because("it was already released");
}

void PoolCore::release_all() {
  if (forked()) return;
  const AllShardsLock all(*this);
  for (Span* span : pages_.owned()) {
    for (Slot& slot : span->slots) {
      if (slot.use == Use::tracked) span->owner.load()->free_slot(*span, slot);
    }
  }
  drop_empty_spans();
}

Result<Chunk*> PoolCore::chunk_at(const void* address) {
  if (forked()) return fail_forked();
  const std::lock_guard guard(own_shard().lock);
  if (Chunk* chunk = pages_.chunk_at(address)) return chunk;
  return fail(Code::not_found, address_text(address), " is not in pool ", quote(options_.name));
}

PoolStats PoolCore::stats() {
  if (forked()) return {};
  const AllShardsLock all(*this);
  PoolStats stats{.bytes_in_use = peak_,
                  .peak_bytes_in_use = peak_,
                  .bytes_reserved = pages_.bytes_reserved(),
                  .buffers = pages_.chunk_count()};
  for (const Shard& shard : all.shards()) {
    stats.bytes_in_use -= shard.headroom;
    stats.allocations += shard.allocations;
  }
  return stats;
}

std::vector<Leak> PoolCore::leaks() {
  if (forked()) return {};
  std::vector<Leak> leaks;
  const AllShardsLock all(*this);
  for (const Span* span : pages_.owned()) {
    std::byte* address = span->start;
    for (const Slot slot : span->slots) {
      if (slot.use == Use::tracked) {
        leaks.push_back({address, size_asked(*span, slot), span->chunk->buffer.id(),
                         static_cast<std::uint64_t>(address - span->chunk->bytes.data())});
      }
      address += span->slot_size;
    }
  }
  return leaks;
}

std::uint64_t PoolCore::trim() {
  if (forked()) return 0;
  std::vector<std::unique_ptr<Chunk>> empty;  // Unmapped once the locks are free again.
  {
    const AllShardsLock all(*this);
    drop_empty_spans();
    empty = pages_.remove_empty();
  }
  std::uint64_t freed = 0;
  for (const auto& chunk : empty) freed += chunk->bytes.size();
  return freed;
}

void PoolCore::report(const Error& error) const {
  if (options_.on_error) {
    options_.on_error(error);
  } else {
    std::fprintf(stderr, "tensorheap: %s\n", error.message.c_str());
  }
}

}  // namespace tensorheap::detail
