#include "buffer/mapped_buffer.hpp"

#include <algorithm>
#include <bit>

#include "layout/geometry.hpp"
#include "layout/lengths.hpp"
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
            Memory::adopt({std::move_iterator(own.begin()), std::move_iterator(own.end())},
                          description.traits.kind, description.capacity));
  TH_TRY(check(description));
  return memory;
}

Result<> MappedBuffer::check(const Description& description) {
  const std::uint32_t alignment = description.address_alignment;
  if (description.size > description.capacity || byte_size(description.layout) > description.size ||
      (alignment != 0 && !std::has_single_bit(alignment))) {
    return fail(Code::protocol, "a buffer's memory is not what its description says");
  }
  return {};
}

MappedBuffer::MappedBuffer(Description description, Memory memory, const Options& options)
    : options_(options),
      bracketed_(memory.capabilities().needs_sync),
      writable_(options.writable),
      memory_(std::move(memory)) {
  describe(std::move(description));
}

void MappedBuffer::describe(Description description) {
  description_ = std::move(description);
  lengths_ = largest_lengths_ = largest_lengths(bounds());
  const auto* image = std::get_if<Image>(&description_.layout);
  planes_.resize(image != nullptr ? plane_geometry(*image).size() : 1);
  update_planes();
}

void MappedBuffer::update_planes() {
  if (std::holds_alternative<Image>(description_.layout)) {
    for (std::size_t i = 0; i < planes_.size(); ++i)
      planes_[i] = geometry_of(description_.layout, i);
  } else {
    planes_[0] = {.stride = description_.size, .rows = 1, .columns = description_.size};
  }
}

Result<> MappedBuffer::set_lengths(std::span<const std::uint64_t> lengths) {
  if (std::ranges::equal(lengths, lengths_)) return {};
  TH_TRY(check_lengths(bounds(), lengths));
  std::ranges::copy(lengths, lengths_.begin());
  Layout& actual = description_.layout;
  apply_lengths(bounds(), lengths_, actual);
  const bool whole = std::holds_alternative<Blob>(actual) || lengths_ == largest_lengths_;
  description_.size = whole ? description_.largest_size() : byte_size(actual);
  update_planes();
  return {};
}

Result<std::shared_ptr<MappedBuffer>> MappedBuffer::lendable_copy() const {
  const std::lock_guard lock(mutex_);
  if (revoked_) return fail_revoked();
  TH_ASSIGN(auto fds, (lendable_.size() > 0 ? lendable_ : memory_).export_fds(false));
  TH_ASSIGN(Memory memory, Memory::adopt(std::move(fds), memory_.kind(), description_.capacity));
  auto copy = std::make_shared<MappedBuffer>(description_, std::move(memory), Options{});
  copy->lengths_ = lengths_;
  return copy;
}

void MappedBuffer::set_lendable(Memory memory) {
  if (memory.capabilities().read_only_form) lendable_ = std::move(memory);
}

Result<> MappedBuffer::lend_fds(std::vector<int>& fds, std::vector<UniqueFd>& owned) const {
  return (lendable_.size() > 0 ? lendable_ : memory_).lend_fds(fds, owned);
}

Result<Scope> MappedBuffer::begin_for_device(std::shared_ptr<MappedBuffer> owner, Loan* loan) {
  if (options_.revocable) {
    const std::lock_guard lock(mutex_);
    if (revoked_) return fail_revoked();
    note_forks();
    ++views_;
  }
  Scope scope;
  scope.block_ = this;
  scope.owner_ = std::move(owner);
  scope.loan_ = loan;
  if (loan != nullptr) loan->retain();
  return scope;
}

Result<Scope> MappedBuffer::begin(bool write, std::shared_ptr<MappedBuffer> owner, Loan* loan) {
  if (write && !writable_) {
    return fail(Code::read_only, "buffer ", description_.id,
                " was shared or sealed for reading. Copy it, or have it shared as writable");
  }
  TH_ASSIGN(Scope scope, begin_for_device(std::move(owner), loan));
  std::byte* start = address_.load(std::memory_order_acquire);
  if (start == nullptr || bracketed_) {
    TH_ASSIGN(start, start_access(write, scope));
  }
  scope.bytes_ = {start, static_cast<std::size_t>(description_.size)};
  if (memory_.capabilities().lockable) TH_TRY(follow_locked_planes(scope));
  return scope;
}

bool MappedBuffer::begin_plain(Scope& scope, bool write, Loan* loan) {
  std::byte* const start = address_.load(std::memory_order_acquire);
  if (fork_guard.inherited() || start == nullptr || bracketed_ || options_.revocable ||
      (write && !writable_))
    return false;
  scope.bytes_ = {start, static_cast<std::size_t>(description_.size)};
  scope.block_ = this;
  scope.loan_ = loan;
  if (loan != nullptr) {
    loan->retain();
  } else {
    scope.owner_ = shared_from_this();
  }
  return true;
}

[[gnu::noinline]] Result<std::byte*> MappedBuffer::start_access(bool write, Scope& scope) {
  std::byte* start = nullptr;
  if (!memory_.capabilities().lockable) {
    TH_ASSIGN(start, address());
  }
  if (!bracketed_) return start;
  TH_ASSIGN(start, memory_.begin_access(write, start));
  const std::lock_guard lock(mutex_);
  scope.ticket_ = ++last_ticket_;
  open_scopes_.push_back({scope.ticket_, write});
  return start;
}

[[gnu::noinline]] Result<> MappedBuffer::follow_locked_planes(Scope& scope) {
  const std::vector<LockedPlane> locked = memory_.hardware_buffer().locked_planes();
  if (locked.empty()) return {};
  const std::lock_guard lock(mutex_);
  const auto* image = std::get_if<Image>(&description_.layout);
  const auto agrees = [](const LockedPlane& real, const PlaneGeometry& stated) {
    return real.stride == stated.stride && real.rows >= stated.rows;
  };
  if (image == nullptr || !std::ranges::equal(locked, planes_, agrees)) {
    return fail(Code::protocol, "a buffer's planes are not what its description says");
  }
  bool together = true;
  for (std::size_t index = 0; index < locked.size(); ++index) {
    const std::uint64_t offset = distance(locked[0].data, locked[index].data);
    // Other scopes share this lock, and read it without the mutex.
    if (planes_[index].offset != offset) planes_[index].offset = offset;
    together = together && offset == image->planes[index].offset;
  }
  const PlaneGeometry& last = together ? planes_.back() : planes_.front();
  const std::uint64_t end = std::min(last.offset + last.stride * last.rows, description_.size);
  scope.bytes_ = scope.bytes_.first(static_cast<std::size_t>(end));
  return {};
}

[[gnu::noinline]] void MappedBuffer::end(std::uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  const auto scope = std::ranges::find(open_scopes_, ticket, &OpenScope::ticket);
  if (scope == open_scopes_.end()) return;
  end_access(scope->write);
  open_scopes_.erase(scope);
}

Result<> MappedBuffer::end_open_scopes() {
  const std::lock_guard lock(mutex_);
  if (unreported_.has_value()) {
    for (auto owed = std::exchange(failed_writes_, 0); owed > 0; --owed) end_access(true);
    for (auto owed = std::exchange(failed_reads_, 0); owed > 0; --owed) end_access(false);
  }
  for (const OpenScope& scope : open_scopes_) end_access(scope.write);
  open_scopes_.clear();
  return std::exchange(unreported_, {});
}

void MappedBuffer::end_access(bool write) {
  const Result<> ended = memory_.end_access(write);
  if (ended) return;
  ++(write ? failed_writes_ : failed_reads_);
  // The reuse cache must not pass the failure on to another allocation.
  exposed = true;
  if (unreported_.has_value()) {
    unreported_ = fail(ended.error().code, "cannot end CPU access to buffer ", description_.id,
                       ": ", ended.error().message);
  }
}

Result<std::byte*> MappedBuffer::address() {
  const std::lock_guard lock(mutex_);
  if (mapping_.data() == nullptr) {
    const bool populate = options_.populate && memory_.capabilities().lazy_pages;
    TH_ASSIGN(mapping_,
              Mapping::of(memory_, {writable_, description_.address_alignment, populate}));
    address_ = mapping_.data();
  }
  return mapping_.data();
}

Result<> MappedBuffer::pin() {
  if (!options_.revocable) return {};
  const std::lock_guard lock(mutex_);
  if (revoked_) return fail_revoked();
  note_forks();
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
  if (made && made->queues_work()) queues_work_ = true;
  return attachments_.emplace_back(key, std::move(made)).second.get();
}

[[gnu::noinline]] Result<> MappedBuffer::finish_queued_work() {
  std::vector<Attachment*> busy;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [owner, attached] : attachments_) {
      if (attached && attached->queues_work()) busy.push_back(attached.get());
    }
  }
  for (Attachment* attached : busy) TH_TRY(attached->finish_work());
  return {};
}

void MappedBuffer::leave_view() {
  if (!options_.revocable) return;
  std::unique_lock lock(mutex_);
  note_forks();
  --views_;
  drop_if_unused();
  if (views_ > 0 || !after_last_view_) return;
  const auto then = std::exchange(after_last_view_, nullptr);
  lock.unlock();
  then(*this);
}

bool MappedBuffer::in_sight() const {
  const std::lock_guard lock(mutex_);
  return views_ > 0 || pinned_;
}

void MappedBuffer::unpin() {
  const std::lock_guard lock(mutex_);
  note_forks();
  pinned_ = false;
}

bool MappedBuffer::after_last_view(std::function<void(MappedBuffer&)> then) {
  const std::lock_guard lock(mutex_);
  if (views_ > 0) after_last_view_ = std::move(then);
  return views_ > 0;
}

void MappedBuffer::note_forks() {
  if (forks_.forked() && (views_ > 0 || pinned_)) exposed = true;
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

PlaneGeometry geometry_of(const Layout& layout, std::size_t plane) {
  if (const auto* image = std::get_if<Image>(&layout)) {
    const auto format = find_format(image->format);
    if (!format || plane >= (*format)->planes.size()) return {};
    return plane_at(*image, **format, plane);
  }
  if (plane != 0) return {};
  const std::uint64_t size = byte_size(layout);
  return {.stride = size, .rows = 1, .columns = size};
}

Result<> check_buffer(const MappedBuffer* mapped) {
  TH_TRY(check_handle(mapped, "the buffer"));
  if (mapped->revoked()) return fail_revoked();
  return {};
}

void commit_by_reading(const Memory& memory) {
  std::ignore = Mapping::of(memory, {.populate = true});
}

}  // namespace tensorheap::detail
