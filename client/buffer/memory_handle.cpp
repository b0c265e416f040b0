#include "tensorheap/memory_handle.hpp"

#include "buffer/mapped_buffer.hpp"
#include "stream/loan.hpp"

namespace tensorheap {
namespace {

const detail::Description& description_of(const detail::MappedBuffer* buffer) {
  static const detail::Description empty;
  return buffer != nullptr ? buffer->description() : empty;
}

/// For whatever lets a pointer or an fd out.
Result<> pin_buffer(detail::MappedBuffer* buffer, bool expose) {
  TH_TRY(detail::check_handle(buffer, "the handle"));
  if (expose) buffer->exposed.store(true, std::memory_order_relaxed);
  return buffer->pin();
}

}  // namespace

const std::string& MemoryHandle::id() const { return description_of(block_).id; }
const std::string& MemoryHandle::name() const { return description_of(block_).name; }
const std::string& MemoryHandle::heap() const { return description_of(block_).heap; }
const Layout& MemoryHandle::layout() const { return description_of(block_).layout; }
const Layout& MemoryHandle::bounds() const { return description_of(block_).bounds(); }
std::uint64_t MemoryHandle::size() const { return description_of(block_).size; }
std::uint64_t MemoryHandle::capacity() const { return description_of(block_).capacity; }
const Traits& MemoryHandle::traits() const { return description_of(block_).traits; }
std::uint32_t MemoryHandle::address_alignment() const {
  return description_of(block_).address_alignment;
}
bool MemoryHandle::writable() const { return block_ != nullptr && block_->writable(); }

Result<int> MemoryHandle::fd() const {
  return locate(0).map([](const FdLocation& location) { return location.fd; });
}

Result<FdLocation> MemoryHandle::locate(std::uint64_t offset) const {
  TH_TRY(pin_buffer(block_, true));
  if (!block_->memory().capabilities().has_fds) {
    return fail(Code::unsupported, "an AHardwareBuffer has no fd. Use hardware_buffer()");
  }
  std::uint64_t rest = offset;
  for (const Memory::Segment& segment : block_->memory().segments()) {
    if (rest < segment.size) return FdLocation{segment.fd.get(), rest};
    rest -= segment.size;
  }
  return fail(Code::invalid_argument, "offset ", offset, " is beyond the buffer's ", capacity(),
              " bytes");
}

void* MemoryHandle::hardware_buffer() const {
  if (!capabilities_of(traits().kind).android_handle || !pin_buffer(block_, true)) return nullptr;
  return block_->memory().hardware_buffer().get();
}

Result<std::span<std::byte>> MemoryHandle::map() const {
  TH_TRY(pin_buffer(block_, false));
  TH_ASSIGN(std::byte * start, block_->address());
  return std::span(start, static_cast<std::size_t>(capacity()));
}

Result<Attachment*> MemoryHandle::attachment(const void* key, const MakeAttachment& make) const {
  TH_TRY(pin_buffer(block_, true));
  return block_->attachment(key, make);
}

namespace detail {

void Scope::end() {
  if (ticket_ != 0 && !block_->fork_guard.inherited()) block_->end(std::exchange(ticket_, 0));
}

void Scope::close() {
  if (block_->fork_guard.inherited()) return leak(std::move(owner_));
  end();
  if (loan_ != nullptr) {
    if (!loan_->return_fence) std::ignore = block_->finish_work();
    loan_->release();
  } else {
    block_->leave_view();
  }
}

const Layout& Scope::layout() const { return description_of(block_).layout; }

PlaneGeometry Scope::geometry(std::size_t plane) const {
  if (block_ == nullptr || plane >= block_->planes().size()) return {};
  return block_->planes()[plane];
}

}  // namespace detail
}  // namespace tensorheap
