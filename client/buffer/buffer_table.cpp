#include "buffer/buffer_table.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "buffer/import.hpp"

namespace tensorheap::detail {
namespace {

Result<> fill_with_zeroes(Buffer& buffer) {
  TH_ASSIGN(const WriteView view, buffer.write());
  std::memset(view.data(), 0, static_cast<std::size_t>(buffer.capacity()));
  return {};
}

/// The number of the buffer that an id or a token ("th-ID-SECRET") names; 0 if it does not tell.
std::uint64_t number_named_by(const wire::OpenRequest& request) {
  std::string_view id;
  if (request.key_case == TENSORHEAP__V1__OPEN_REQUEST__KEY_ID) id = request.id;
  if (request.key_case == TENSORHEAP__V1__OPEN_REQUEST__KEY_TOKEN) {
    const std::string_view token = request.token;
    if (token.starts_with("th-")) id = token.substr(3);
  }
  std::uint64_t number = 0;
  std::from_chars(id.data(), id.data() + id.size(), number);
  return number;
}

/// The daemon allocates by note only from `host`, since a device's heap is slow.
bool may_allocate_by_note(const AllocateOptions& options) {
  return options.devices.empty() && !options.needs.dma_buf && !options.needs.contiguous &&
         (options.heap.empty() || options.heap == "host");
}

}  // namespace

struct BufferTable::Grant {
  Description description;
  std::vector<UniqueFd> fds;
  bool writable = false;
  bool created = false;
  bool reused = false;
};

Result<BufferTable::Grant> BufferTable::read_grant(Result<Packet> reply) {
  TH_TRY(reply);
  TH_ASSIGN(const auto message, wire::unpack<wire::BufferReply>(reply->bytes));
  TH_ASSIGN(Description description, wire::read(message->buffer));
  return Grant{std::move(description), std::move(reply->fds), message->writable != 0,
               message->created != 0, message->reused != 0};
}

Result<std::shared_ptr<Session>> BufferTable::session() {
  const std::lock_guard lock(mutex_);
  if (!session_) return fail(Code::closed, "the client is closed");
  trim_if_requested();
  return session_;
}

Result<Buffer> BufferTable::reuse(const Layout& layout, const AllocateOptions& options) {
  std::unique_lock lock(mutex_);
  if (!cache_.empty()) trim_if_requested();
  auto held = cache_.take_exact(layout, options);
  if (!held) return Buffer();
  Buffer buffer(std::move(held));
  lock.unlock();
  if (options.zero) TH_TRY(fill_with_zeroes(buffer));
  return buffer;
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
  const auto call = [&] {
    const bool by_note = !keep && may_allocate_by_note(options);
    return session->call({.method = "Allocate", .expects_fds = true, .by_note = by_note}, draft,
                         request);
  };
  if (keep) return open_with(*session, 0, call);

  auto held = std::make_shared<HeldBuffer>();
  if (cache_.enabled()) {
    const std::lock_guard lock(mutex_);
    if (auto similar = cache_.take_similar(layout, options)) {
      held = std::move(similar);
      request.reuse_id = draft.text(held->mapped->description().id);
    } else {
      cache_.assign_slot(*held);
    }
    request.cache_slot = held->cache_slot;
    held->layout = layout;
    held->options = options;
  }
  auto buffer = read_grant(call()).and_then(
      [&](Grant&& grant) { return adopt(*session, std::move(grant), held); });
  if (!buffer) {
    const std::lock_guard lock(mutex_);
    remove_handle(*held);
    send_releases();
  } else if (options.zero && held->reuses > 0) {
    TH_TRY(fill_with_zeroes(*buffer));
  }
  return buffer;
}

Result<Buffer> BufferTable::open(const wire::Draft& draft, wire::OpenRequest& request) {
  TH_ASSIGN(const auto session, this->session());
  return open_with(*session, number_named_by(request), [&] {
    return session->call({.method = "Open", .expects_fds = true}, draft, request);
  });
}

Result<Buffer> BufferTable::open_with(Session& session, std::uint64_t expected,
                                      const std::function<Result<Packet>()>& call) {
  std::unique_lock lock(mutex_);
  const auto pending = pending_opens_.insert(pending_opens_.end(), {.buffer = expected});
  lock.unlock();

  Result<Grant> grant = read_grant(call());
  while (grant && !confirm_hold(*pending, grant->description.number)) grant = read_grant(call());
  Result<Buffer> buffer = grant ? adopt(session, std::move(*grant), std::make_shared<HeldBuffer>())
                                : Failure(grant.error());

  lock.lock();
  pending_opens_.erase(pending);
  send_releases();
  lock.unlock();
  return buffer;
}

bool BufferTable::confirm_hold(PendingOpen& pending, std::uint64_t number) {
  const std::lock_guard lock(mutex_);
  const bool in_doubt =
      std::ranges::count(pending.released, number) != 0 && !handles_.contains(number);
  pending = {.buffer = number};
  // If the next try does not return this buffer, the hold that we may have must still end.
  if (in_doubt) to_release_.push_back(number);
  return !in_doubt;
}

Result<Buffer> BufferTable::import_fds(std::span<const int> fds, Layout layout,
                                       const ImportOptions& options) {
  TH_ASSIGN(const auto session, this->session());
  TH_ASSIGN(std::vector<UniqueFd> copies, prepare_import(fds, layout));
  wire::Draft draft;
  auto request = wire::blank<wire::ImportRequest>();
  request.layout = draft.layout(layout);
  request.name = draft.text(options.name);
  request.contiguous = options.contiguous;
  request.below_4gib = options.below_4gib;
  TH_ASSIGN(Grant grant,
            read_grant(session->call({.method = "Import", .fds = fds}, draft, request)));
  grant.fds = std::move(copies);
  return adopt(*session, std::move(grant), std::make_shared<HeldBuffer>());
}

Result<Buffer> BufferTable::adopt(Session& session, Grant grant, std::shared_ptr<HeldBuffer> held) {
  const std::uint64_t number = grant.description.number;
  held->used = grant.description.used;
  held->created = grant.created || grant.reused;
  held->reusable = ReuseCache::suits(grant.description.traits);
  if (grant.reused && held->mapped) {
    held->mapped->describe(std::move(grant.description));
    return Buffer(std::move(held));
  }
  auto mapped = [&]() -> Result<std::shared_ptr<MappedBuffer>> {
    std::span<UniqueFd> fds = grant.fds;
    TH_ASSIGN(Memory memory, MappedBuffer::take_memory(grant.description, fds));
    auto made = std::make_shared<MappedBuffer>(
        std::move(grant.description), std::move(memory),
        MappedBuffer::Options{
            .writable = grant.writable, .populate = held->created, .revocable = true});
    if (held->created) TH_TRY(made->commit_pages());
    return made;
  }();

  const std::lock_guard lock(mutex_);
  if (!session_) {
    session.release({&number, 1});
    return fail(Code::closed, "the client is closed");
  }
  if (!mapped) {
    to_release_.push_back(number);
    send_releases();
    return Failure(mapped.error());
  }
  // The daemon has released the cached buffer that it could not reuse, and given its slot to this.
  if (held->mapped) handles_.erase(held->mapped->description().number);
  held->reuses = 0;
  held->table = shared_from_this();
  held->mapped = std::move(*mapped);
  std::set<HeldBuffer*>& handles = handles_[number];
  for (const HeldBuffer* other : handles) other->mapped->exposed = true;
  handles.insert(held.get());
  return Buffer(std::move(held));
}

void BufferTable::release(std::shared_ptr<HeldBuffer> held) {
  const std::lock_guard lock(mutex_);
  if (held->mapped->revoked()) return;
  trim_if_requested();
  if (!cache_.put(held)) remove_handle(*held);
  while (const auto oldest = cache_.evict()) remove_handle(*oldest);
  send_releases();
}

void BufferTable::remove_handle(HeldBuffer& held) {
  cache_.free_slot(held);
  if (!held.mapped) return;
  // Unmapped before the daemon hears of it, so that the memory is free when it is next asked for.
  const std::uint64_t number = std::exchange(held.mapped, nullptr)->description().number;
  const auto found = handles_.find(number);
  if (found == handles_.end()) return;
  found->second.erase(&held);
  if (!found->second.empty()) return;
  handles_.erase(found);
  to_release_.push_back(number);
}

void BufferTable::send_releases() {
  if (to_release_.empty() || !session_) return;
  std::vector<std::uint64_t> due;
  for (const std::uint64_t number : std::exchange(to_release_, {})) {
    if (handles_.contains(number)) continue;
    const bool being_opened = std::ranges::count(pending_opens_, number, &PendingOpen::buffer) != 0;
    (being_opened ? to_release_ : due).push_back(number);
  }
  if (due.empty()) return;
  for (PendingOpen& pending : pending_opens_) {
    pending.released.insert(pending.released.end(), due.begin(), due.end());
  }
  session_->release(due);
}

void BufferTable::trim_if_requested() {
  if (cache_.trim_requested()) drop_cache();
}

void BufferTable::drop_cache() {
  for (const auto& held : cache_.evict_all()) remove_handle(*held);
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
  if (session_) session_->release(std::exchange(to_release_, {}));
  session_.reset();
}

void BufferTable::drop_all() {
  drop_cache();
  for (const auto& [number, handles] : std::exchange(handles_, {})) {
    for (HeldBuffer* held : handles) {
      held->mapped->revoke();
      cache_.free_slot(*held);
    }
    to_release_.push_back(number);
  }
  send_releases();
}

MappedBuffer* BufferTable::block_of(const Buffer& buffer) const {
  const bool ours = buffer.held_ && buffer.held_->table.get() == this;
  return ours && !buffer.block_->revoked() ? buffer.block_ : nullptr;
}

Result<std::shared_ptr<MappedBuffer>> BufferTable::lendable_copy(const Buffer& buffer) {
  TH_TRY(check_handle(buffer.block_, "the buffer"));
  buffer.block_->exposed = true;
  auto copy = buffer.block_->lendable_copy();
  if (copy || buffer.block_->revoked()) return copy;
  // Only a memfd's owner may reopen it for reading.
  wire::Draft draft;
  auto request = wire::blank<wire::OpenRequest>();
  request.key_case = TENSORHEAP__V1__OPEN_REQUEST__KEY_ID;
  request.id = draft.text(buffer.id());
  TH_ASSIGN(const Buffer read_only, buffer.held_->table->open(draft, request));
  return read_only.block_->lendable_copy();
}

}  // namespace tensorheap::detail
