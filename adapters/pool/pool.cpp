#include "tensorheap/pool.hpp"

#include <new>
#include <utility>

#include "error/fail.hpp"
#include "pool_core.hpp"

namespace tensorheap {
namespace {

class PoolExhausted : public std::bad_alloc {
 public:
  explicit PoolExhausted(std::string message) : message_(std::move(message)) {}
  [[nodiscard]] const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

// These two are out of line, so that the fast path needs no stack frame for an error.
[[gnu::noinline]] void* allocate_or_throw(detail::PoolCore& core, std::size_t size,
                                          std::size_t alignment) {
  auto address = core.allocate(size, alignment, detail::Use::tracked);
  if (!address) throw PoolExhausted(address.error().message);
  return *address;
}

[[gnu::noinline]] void report_bad_release(detail::PoolCore& core, void* address) {
  if (address != nullptr) core.report(core.explain("release", address));
}

Result<PoolLocation> locate_in(detail::PoolCore& core, const void* address) {
  TH_ASSIGN(const detail::Chunk* chunk, core.chunk_at(address));
  const auto offset = static_cast<const std::byte*>(address) - chunk->bytes.data();
  return PoolLocation{&chunk->buffer, chunk->fd, static_cast<std::uint64_t>(offset)};
}

}  // namespace

std::string to_string(const Leak& leak) {
  return concat(leak.size, " bytes at offset ", leak.offset, " of buffer ", leak.buffer_id);
}

DetachedAllocation::DetachedAllocation(DetachedAllocation&& other) noexcept
    : core_(std::move(other.core_)), bytes_(std::exchange(other.bytes_, {})) {}

DetachedAllocation& DetachedAllocation::operator=(DetachedAllocation&& other) noexcept {
  if (this != &other) {
    release();
    core_ = std::move(other.core_);
    bytes_ = std::exchange(other.bytes_, {});
  }
  return *this;
}

Result<PoolLocation> DetachedAllocation::locate() const {
  if (!core_) return fail(Code::closed, "the allocation was released or moved from");
  return locate_in(*core_, data());
}

void DetachedAllocation::release() {
  // This fails only in the child of a fork(), where the memory is the parent's to release.
  if (core_) std::ignore = core_->release(data(), detail::Use::detached);
  core_.reset();
  bytes_ = {};
}

Result<std::unique_ptr<Pool>> Pool::create(Client& client, PoolOptions options) {
  TH_ASSIGN(auto core, detail::PoolCore::create(client, std::move(options)));
  return std::unique_ptr<Pool>(new Pool(std::move(core)));
}

Pool::~Pool() {
  // Detached allocations keep the core alive. Release every buffer that holds none of them.
  core_->release_all();
  core_->trim();
}

Result<void*> Pool::try_allocate(std::size_t size, std::size_t alignment) {
  if (void* address = core_->allocate_quickly(size, alignment)) return address;
  return core_->allocate(size, alignment, detail::Use::tracked);
}

Result<> Pool::release(void* address) {
  if (core_->release(address, detail::Use::tracked) || address == nullptr) return {};
  return Failure(core_->explain("release", address));
}

void Pool::release_all() { core_->release_all(); }

Result<DetachedAllocation> Pool::allocate_detached(std::size_t size, std::size_t alignment) {
  TH_ASSIGN(void* address, core_->allocate(size, alignment, detail::Use::detached));
  DetachedAllocation allocation;
  allocation.core_ = core_;
  allocation.bytes_ = {static_cast<std::byte*>(address), size};
  return allocation;
}

Result<DetachedAllocation> Pool::detach(void* address) {
  DetachedAllocation allocation;
  TH_ASSIGN(allocation.bytes_, core_->detach(address));
  allocation.core_ = core_;
  return allocation;
}

Result<PoolLocation> Pool::locate(const void* address) const { return locate_in(*core_, address); }

Result<WriteView> Pool::write(const void* address) {
  TH_ASSIGN(detail::Chunk * chunk, core_->chunk_at(address));
  return chunk->buffer.write();
}

PoolStats Pool::stats() const { return core_->stats(); }
std::vector<Leak> Pool::leak_check() const { return core_->leaks(); }
std::uint64_t Pool::trim() { return core_->trim(); }
void Pool::report(const Error& error) const { core_->report(error); }

void* Pool::do_allocate(std::size_t size, std::size_t alignment) {
  if (void* address = core_->allocate_quickly(size, alignment)) return address;
  return allocate_or_throw(*core_, size, alignment);
}

void Pool::do_deallocate(void* address, std::size_t /*size*/, std::size_t /*alignment*/) {
  if (!core_->release(address, detail::Use::tracked)) report_bad_release(*core_, address);
}

bool Pool::do_is_equal(const memory_resource& other) const noexcept { return this == &other; }

}  // namespace tensorheap
