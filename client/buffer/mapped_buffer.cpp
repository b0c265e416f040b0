#include "buffer/mapped_buffer.hpp"

#include <fcntl.h>
#include <linux/dma-buf.h>
#include <sys/ioctl.h>

#include <bit>

#include "stream/loan.hpp"

namespace tensorheap::detail {
namespace {

Failure fail_revoked() {
  return fail(Code::closed, "the buffer was released, by release_all() or by closing its client");
}

}  // namespace

Result<Memory> MappedBuffer::take_memory(const Description& description, std::span<UniqueFd>& fds) {
  if (description.fd_count > fds.size()) {
    return fail(Code::protocol, "a buffer arrived without its fds");
  }
  const auto own = fds.first(description.fd_count);
  fds = fds.subspan(own.size());
  TH_ASSIGN(Memory memory,
            Memory::adopt({std::move_iterator(own.begin()), std::move_iterator(own.end())}));
  const std::uint32_t alignment = description.address_alignment;
  if (memory.kind() != description.traits.kind || description.capacity > memory.size() ||
      description.size > description.capacity || byte_size(description.layout) > description.size ||
      (alignment != 0 && !std::has_single_bit(alignment))) {
    return fail(Code::protocol, "a buffer's memory is not what its description says");
  }
  return memory;
}

MappedBuffer::MappedBuffer(Description description, Memory memory, const Options& options)
    : options_(options),
      bracketed_(memory.kind() == MemoryKind::hardware_buffer ||
                 (memory.kind() == MemoryKind::dma_buf && description.traits.needs_sync)),
      writable_(options.writable),
      memory_(std::move(memory)) {
  describe(std::move(description));
}

void MappedBuffer::describe(Description description) {
  description_ = std::move(description);
  const auto* image = std::get_if<Image>(&description_.layout);
  const std::uint64_t size = description_.size;
  planes_ = image != nullptr
                ? plane_geometry(*image)
                : std::vector{PlaneGeometry{.stride = size, .rows = 1, .columns = size}};
}

Result<Scope> MappedBuffer::begin(bool write, std::shared_ptr<MappedBuffer> owner, Loan* loan) {
  if (write && !writable_) [[unlikely]] {
    return fail(Code::read_only, "buffer ", description_.id,
                " was shared or sealed for reading. Copy it, or have it shared as writable");
  }
  if (options_.revocable) {
    const std::lock_guard lock(mutex_);
    if (revoked_) return fail_revoked();
    ++views_;
  }
  Scope scope;
  scope.block_ = this;
  scope.owner_ = std::move(owner);
  scope.loan_ = loan;
  if (loan != nullptr) loan->retain();
  std::byte* start = address_.load(std::memory_order_acquire);
  if (start == nullptr || bracketed_) [[unlikely]] {
    TH_ASSIGN(start, start_access(write, scope));
  }
  scope.bytes_ = {start, description_.size};
  return scope;
}

[[gnu::noinline]] Result<std::byte*> MappedBuffer::start_access(bool write, Scope& scope) {
  const bool locks = memory_.kind() == MemoryKind::hardware_buffer;
  TH_ASSIGN(std::byte * start, locks ? memory_.hardware_buffer().lock(write) : address());
  if (!bracketed_) return start;
  TH_TRY(sync(true, write));
  const std::lock_guard lock(mutex_);
  scope.ticket_ = ++last_ticket_;
  open_scopes_.push_back({scope.ticket_, write});
  return start;
}

[[gnu::noinline]] void MappedBuffer::end(std::uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  std::erase_if(open_scopes_, [&](const OpenScope& scope) {
    if (ticket != every_ticket && scope.ticket != ticket) return false;
    if (memory_.kind() == MemoryKind::hardware_buffer) memory_.hardware_buffer().unlock();
    std::ignore = sync(false, scope.write);
    return true;
  });
}

Result<> MappedBuffer::sync(bool start, bool write) const {
  // A write scope may read too, and a write to part of a stale cache line would undo a device's.
  dma_buf_sync request{.flags = write ? std::uint64_t{DMA_BUF_SYNC_RW} : DMA_BUF_SYNC_READ};
  if (!start) request.flags |= DMA_BUF_SYNC_END;
  for (const Memory::Segment& segment : memory_.segments()) {
    while (ioctl(segment.fd.get(), DMA_BUF_IOCTL_SYNC, &request) != 0) {
      if (errno != EINTR && errno != EAGAIN) return fail_errno("cannot sync the CPU's caches");
    }
  }
  return {};
}

Result<std::byte*> MappedBuffer::address() {
  const std::lock_guard lock(mutex_);
  if (memory_.kind() == MemoryKind::hardware_buffer) {
    return fail(Code::unsupported,
                "an AHardwareBuffer has an address only while it is locked. Use read() or write()");
  }
  if (mapping_.data() == nullptr) {
    TH_ASSIGN(mapping_,
              Mapping::of(memory_, {writable_, description_.address_alignment,
                                    options_.populate && memory_.kind() == MemoryKind::memfd}));
    address_ = mapping_.data();
  }
  return mapping_.data();
}

Result<> MappedBuffer::pin() {
  if (!options_.revocable) return {};
  const std::lock_guard lock(mutex_);
  if (revoked_) return fail_revoked();
  pinned_ = true;
  return {};
}

Result<Attachment*> MappedBuffer::attachment(const void* key,
                                             const MemoryHandle::MakeAttachment& make) {
  const std::lock_guard lock(mutex_);
  for (const auto& [owner, attached] : attachments_) {
    if (owner == key) return attached.get();
  }
  TH_ASSIGN(auto made, make());
  return attachments_.emplace_back(key, std::move(made)).second.get();
}

Result<> MappedBuffer::commit_pages() const {
  if (memory_.kind() != MemoryKind::memfd) return {};
  while (fallocate(memory_.fd(), 0, 0, static_cast<off_t>(memory_.size())) != 0) {
    if (errno == EINTR) continue;
    return fail_errno("cannot commit ", human_size(memory_.size()), " of host memory");
  }
  return {};
}

void MappedBuffer::leave_view() {
  if (!options_.revocable) return;
  const std::lock_guard lock(mutex_);
  --views_;
  drop_if_unused();
}

void MappedBuffer::revoke() {
  const std::lock_guard lock(mutex_);
  revoked_ = true;
  drop_if_unused();
}

void MappedBuffer::drop_if_unused() {
  if (!revoked_ || pinned_ || views_ > 0) return;
  address_ = nullptr;
  mapping_ = Mapping();
  memory_ = Memory();
}

void commit_by_reading(const Memory& memory) {
  std::ignore = Mapping::of(memory, {.populate = true});
}

}  // namespace tensorheap::detail
