#include "buffer/buffer_table.hpp"

#include <sys/stat.h>

#include <cstring>

#include "layout/checked.hpp"

namespace tensorheap::detail {
namespace {

constexpr std::size_t max_cached_buffers = 64;

std::uint64_t capacity_of(const HeldBuffer& held) { return held.block->description().capacity; }

/// A view of a cached buffer may outlive its handle, and the memory is not reused before it goes.
bool suits_alike(const HeldBuffer& cached, const AllocateOptions& options) {
  const bool unviewed = cached.block.use_count() == 1;
  return unviewed && cached.options.heap == options.heap &&
         cached.options.devices == options.devices && cached.options.needs == options.needs;
}

Result<> fill_with_zeroes(Buffer& buffer) {
  TH_ASSIGN(const WriteView view, buffer.write());
  std::memset(view.data(), 0, buffer.capacity());
  return {};
}

/// Makes each plane's offset count from the start of the first fd, and not of its own.
Result<> join_planes(const Memory& memory, Layout& layout) {
  const auto& segments = memory.segments();
  if (segments.size() <= 1) return {};
  auto* image = std::get_if<Image>(&layout);
  const std::vector<PlaneGeometry> planes =
      image != nullptr ? plane_geometry(*image) : std::vector<PlaneGeometry>();
  if (planes.size() != segments.size()) {
    return fail(Code::invalid_argument, "an import has one fd, or one for each plane of an image; ",
                to_string(layout), " cannot have ", segments.size());
  }
  const bool stated = !image->planes.empty();
  image->planes.resize(planes.size());
  std::uint64_t start = 0;
  for (std::size_t i = 0; i < planes.size(); ++i) {
    const std::uint64_t offset = stated ? planes[i].offset : 0;
    const std::uint64_t end = saturating_add(
        saturating_add(offset, saturating_multiply(planes[i].stride, planes[i].rows - 1)),
        planes[i].row_bytes());
    if (end > segments[i].size) {
      return fail(Code::layout_mismatch, "cannot import ", to_string(layout), ": plane ", i,
                  " spans ", end, " bytes, and its fd has only ", segments[i].size);
    }
    image->planes[i] = {start + offset, planes[i].stride};
    start += segments[i].size;
  }
  return {};
}

}  // namespace

class BufferTable::Opening {
 public:
  explicit Opening(BufferTable& holdings) : holdings_(holdings) {
    const std::lock_guard lock(holdings_.mutex_);
    ++holdings_.openings_;
  }
  Opening(const Opening&) = delete;
  Opening& operator=(const Opening&) = delete;
  ~Opening() {
    const std::lock_guard lock(holdings_.mutex_);
    --holdings_.openings_;
    holdings_.send_releases();
  }

 private:
  BufferTable& holdings_;
};

Result<std::shared_ptr<Session>> BufferTable::session() {
  const std::lock_guard lock(mutex_);
  if (!session_) return fail(Code::closed, "the client is closed");
  heed_trim();
  return session_;
}

Result<Buffer> BufferTable::reuse(const Layout& layout, const AllocateOptions& options) {
  std::unique_lock lock(mutex_);
  if (!cache_.empty()) heed_trim();
  for (std::size_t index = cache_.size(); index-- > 0;) {
    const HeldBuffer& cached = *cache_[index];
    if (cached.layout == layout && cached.options.name == options.name &&
        suits_alike(cached, options)) {
      Buffer buffer(uncache(index));
      lock.unlock();
      if (options.zero) TH_TRY(fill_with_zeroes(buffer));
      return buffer;
    }
  }
  return Buffer();
}

BufferTable::Holdable BufferTable::take_near_match(const Layout& layout,
                                                   const AllocateOptions& options) {
  const std::uint64_t slack = std::holds_alternative<Tensor>(layout) ? 64 : 0;
  const std::uint64_t least = round_up(byte_size(layout) + slack, page_size());
  for (std::size_t index = cache_.size(); index-- > 0;) {
    const std::uint64_t capacity = capacity_of(*cache_[index]);
    if (capacity >= least && capacity - least <= least / 8 &&
        suits_alike(*cache_[index], options)) {
      return uncache(index);
    }
  }
  return nullptr;
}

BufferTable::Holdable BufferTable::uncache(std::size_t index) {
  Holdable held = std::move(cache_[index]);
  cache_.erase(cache_.begin() + static_cast<std::ptrdiff_t>(index));
  cached_bytes_ -= capacity_of(*held);
  ++held->reuses;
  held->block->set_id(concat(held->block->description().number, '.', held->reuses));
  set_cache_word(*held, false);
  return held;
}

void BufferTable::set_cache_word(const HeldBuffer& held, bool cached) const {
  session_->page().cache[held.cache_slot - 1].store(held.reuses << 1 | (cached ? 1 : 0),
                                                    std::memory_order_release);
}

Result<Buffer> BufferTable::allocate(const Layout& layout, const AllocateOptions& options,
                                     bool keep, bool notify) {
  TH_ASSIGN(const auto session, this->session());
  wire::Draft draft;
  auto request = wire::blank<wire::AllocateRequest>();
  request.layout = draft.layout(layout);
  request.name = draft.text(options.name);
  request.requirements = draft.requirements(options.heap, options.devices, options.needs);
  request.keep = keep;
  request.notify = notify;
  TH_TRY(draft.status());

  std::optional<Opening> opening;
  if (keep) opening.emplace(*this);
  auto held = std::make_shared<HeldBuffer>();
  if (!keep && cache_limit_ > 0) {
    const std::lock_guard lock(mutex_);
    if (Holdable near = take_near_match(layout, options)) {
      held = std::move(near);
      request.reuse_id = draft.text(held->block->description().id);
    } else if (!free_slots_.empty()) {
      held->cache_slot = free_slots_.back();
      free_slots_.pop_back();
    } else if (last_slot_ < abi::cache_slots) {
      held->cache_slot = ++last_slot_;
    }
    request.cache_slot = held->cache_slot;
    held->layout = layout;
    held->options = options;
  }
  // The daemon declines the short cut for a device's heap, which is slow.
  const bool by_note = !keep && options.devices.empty() && !options.needs.dma_buf &&
                       !options.needs.contiguous &&
                       (options.heap.empty() || options.heap == "host");
  auto buffer =
      session->call({.method = "Allocate", .expects_fds = true, .by_note = by_note}, draft, request)
          .and_then([&](Packet reply) { return adopt(*session, std::move(reply), held); });
  if (!buffer) {
    const std::lock_guard lock(mutex_);
    let_go(*held);
    send_releases();
  } else if (options.zero && held->reuses > 0) {
    TH_TRY(fill_with_zeroes(*buffer));
  }
  return buffer;
}

Result<Buffer> BufferTable::open(const wire::Draft& draft, wire::OpenRequest& request) {
  TH_ASSIGN(const auto session, this->session());
  const Opening opening(*this);
  TH_ASSIGN(Packet reply, session->call({.method = "Open", .expects_fds = true}, draft, request));
  return adopt(*session, std::move(reply), std::make_shared<HeldBuffer>());
}

Result<Buffer> BufferTable::import_fds(std::span<const int> fds, Layout layout,
                                       const ImportOptions& options) {
  TH_ASSIGN(const auto session, this->session());
  std::vector<UniqueFd> copies;
  for (const int fd : fds.first(std::min(fds.size(), max_planes + 1))) {
    // A socket would be taken for a packed AHardwareBuffer, and read from.
    if (struct stat status{}; fstat(fd, &status) != 0 || S_ISSOCK(status.st_mode)) {
      return fail(Code::invalid_argument, "fd ", fd, " is neither a dma-buf nor a memfd");
    }
    TH_ASSIGN(copies.emplace_back(), duplicate(fd));
  }
  TH_ASSIGN(const Memory memory, Memory::adopt(std::move(copies)));
  TH_TRY(join_planes(memory, layout));
  TH_ASSIGN(copies, memory.export_fds(true));
  for (const Memory::Segment& segment : memory.segments()) {
    // At a memfd's default mode, 0777, any reader could reopen it for writing through /proc.
    if (memory.kind() == MemoryKind::memfd) fchmod(segment.fd.get(), 0644);
  }
  wire::Draft draft;
  auto request = wire::blank<wire::ImportRequest>();
  request.layout = draft.layout(layout);
  request.name = draft.text(options.name);
  request.contiguous = options.contiguous;
  request.below_4gib = options.below_4gib;
  TH_ASSIGN(Packet reply, session->call({.method = "Import", .fds = fds}, draft, request));
  reply.fds = std::move(copies);
  return adopt(*session, std::move(reply), std::make_shared<HeldBuffer>());
}

Result<Buffer> BufferTable::adopt(Session& session, Packet reply, Holdable held) {
  TH_ASSIGN(const auto message, wire::unpack<wire::BufferReply>(reply.bytes));
  TH_ASSIGN(Description description, wire::read(message->buffer));
  const std::uint64_t number = description.number;
  held->used = description.used;
  held->created = message->created != 0 || message->reused != 0;
  if (message->reused != 0 && held->block) {
    held->block->describe(std::move(description));
    return Buffer(std::move(held));
  }
  const auto make_block = [&]() -> Result<std::shared_ptr<MappedBuffer>> {
    std::span<UniqueFd> fds = reply.fds;
    TH_ASSIGN(Memory memory, MappedBuffer::take_memory(description, fds));
    const MappedBuffer::Options options{message->writable != 0, held->created, true};
    auto block = std::make_shared<MappedBuffer>(std::move(description), std::move(memory), options);
    if (held->created) TH_TRY(block->commit_pages());
    return block;
  };
  auto block = make_block();

  const std::lock_guard lock(mutex_);
  if (block && !session_) block = fail(Code::closed, "the client is closed");
  if (!block) {
    if (!handles_.contains(number)) session.release({&number, 1});
    return Failure(block.error());
  }
  // The daemon has released the cached buffer that it could not reuse, and the slot is the new
  // one's.
  if (held->block) handles_.erase(held->block->description().number);
  held->reuses = 0;
  held->holdings = shared_from_this();
  held->block = std::move(*block);
  std::set<HeldBuffer*>& handles = handles_[number];
  for (const HeldBuffer* other : handles) other->block->exposed = true;
  handles.insert(held.get());
  return Buffer(std::move(held));
}

void BufferTable::release(std::shared_ptr<HeldBuffer> held) {
  const std::lock_guard lock(mutex_);
  const MappedBuffer& block = *held->block;
  if (block.revoked()) return;
  heed_trim();
  const Traits& traits = block.description().traits;
  // Contiguous memory is too scarce to sit idle. The count of reuses must fit its word.
  const bool cacheable = held->cache_slot != 0 && !block.exposed && !traits.contiguous &&
                         traits.kind != MemoryKind::hardware_buffer &&
                         capacity_of(*held) <= cache_limit_ && held->reuses < (1U << 30);
  if (cacheable) {
    set_cache_word(*held, true);
    cached_bytes_ += capacity_of(*held);
    cache_.push_back(std::move(held));
  } else {
    let_go(*held);
  }
  while (cached_bytes_ > cache_limit_ || cache_.size() > max_cached_buffers) {
    cached_bytes_ -= capacity_of(*cache_.front());
    let_go(*cache_.front());
    cache_.erase(cache_.begin());
  }
  send_releases();
}

void BufferTable::let_go(HeldBuffer& held) {
  if (held.cache_slot != 0) free_slots_.push_back(std::exchange(held.cache_slot, 0));
  if (!held.block) return;
  // Before the daemon hears of it, so that the memory is free by the time it is asked for again.
  const std::uint64_t number = std::exchange(held.block, nullptr)->description().number;
  const auto found = handles_.find(number);
  if (found == handles_.end()) return;
  found->second.erase(&held);
  if (!found->second.empty()) return;
  handles_.erase(found);
  unreleased_.push_back(number);
}

void BufferTable::send_releases() {
  if (unreleased_.empty() || openings_ > 0 || !session_) return;
  std::erase_if(unreleased_, [&](std::uint64_t number) { return handles_.contains(number); });
  session_->release(std::exchange(unreleased_, {}));
}

void BufferTable::heed_trim() {
  const std::uint32_t trims = session_->page().trim.load(std::memory_order_relaxed);
  if (std::exchange(trims_seen_, trims) != trims) drop_cache();
}

void BufferTable::drop_cache() {
  for (const Holdable& held : std::exchange(cache_, {})) let_go(*held);
  cached_bytes_ = 0;
  send_releases();
}

bool BufferTable::empty_cache() {
  const std::lock_guard lock(mutex_);
  const bool had_some = !cache_.empty();
  drop_cache();
  return had_some;
}

void BufferTable::release_all() {
  const std::lock_guard lock(mutex_);
  drop_all();
}

void BufferTable::close() {
  const std::lock_guard lock(mutex_);
  drop_all();
  if (session_) session_->release(std::exchange(unreleased_, {}));
  session_.reset();
}

void BufferTable::drop_all() {
  drop_cache();
  for (const auto& [number, holdings] : std::exchange(handles_, {})) {
    for (HeldBuffer* held : holdings) {
      held->block->revoke();
      if (held->cache_slot != 0) free_slots_.push_back(std::exchange(held->cache_slot, 0));
    }
    unreleased_.push_back(number);
  }
  send_releases();
}

MappedBuffer* BufferTable::block_of(const Buffer& buffer) const {
  const bool ours = buffer.held_ && buffer.held_->holdings.get() == this;
  return ours && !buffer.block_->revoked() ? buffer.block_ : nullptr;
}

}  // namespace tensorheap::detail
