// BufferTable: getting buffers.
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

/// An id is "12", or "12.3" after three reuses.
std::uint32_t reuses_in(std::string_view id) {
  std::uint32_t reuses = 0;
  if (const std::size_t dot = id.find('.'); dot != std::string_view::npos) {
    std::from_chars(id.data() + dot + 1, id.data() + id.size(), reuses);
  }
  return reuses;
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

}  // namespace

struct BufferTable::Grant {
  Description description;
  std::vector<UniqueFd> fds;
  bool writable = false;
  bool created = false;
  bool reused = false;
  bool reusable = false;
};

Result<BufferTable::Grant> BufferTable::read_grant(Result<Packet> reply) {
  TH_TRY(reply);
  TH_ASSIGN(const auto message, wire::unpack<wire::BufferReply>(reply->bytes));
  TH_ASSIGN(Description description, wire::read(message->buffer));
  return Grant{std::move(description), std::move(reply->fds), message->writable != 0,
               message->created != 0,  message->reused != 0,  message->reusable != 0};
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
    return session->call(
        {.method = "Allocate", .expects_fds = true, .by_note = &wire::Note::allocate}, draft,
        request);
  };
  if (keep) return open_with(*session, 0, call);

  const auto held = std::make_shared<HeldBuffer>();
  held->unmap = session->page().unmap;
  if (cache_.enabled()) {
    const std::lock_guard lock(mutex_);
    if (!session_) return fail(Code::closed, "the client is closed");
    // Only the daemon can give it another layout or name, and it finds it among the idle ones.
    if (const auto similar = cache_.take_similar(layout, options)) {
      similar->unmap = held->unmap;
      remove_handle(*similar, Fate::reuse);
      send_notices();
    }
    cache_.assign_slot(*held);
    request.cache_slot = held->cache_slot;
    held->layout = layout;
    held->options = options;
  }
  Result<Grant> grant = read_grant(call());
  const bool has_old_bytes = grant && grant->reused;
  Result<Buffer> buffer = grant ? adopt(*session, std::move(*grant), held) : Failure(grant.error());
  if (!buffer) {
    const std::lock_guard lock(mutex_);
    cache_.free_slot(*held);
  } else if (options.zero && has_old_bytes) {
    TH_TRY(fill_with_zeroes(*buffer));
  }
  return buffer;
}

Result<Buffer> BufferTable::open(const wire::Draft& draft, wire::OpenRequest& request) {
  TH_ASSIGN(const auto session, this->session());
  return open_with(*session, number_named_by(request), [&] {
    return session->call({.method = "Open", .expects_fds = true, .by_note = &wire::Note::open},
                         draft, request);
  });
}

Result<Buffer> BufferTable::open_with(Session& session, std::uint64_t expected,
                                      const std::function<Result<Packet>()>& call) {
  const auto held = std::make_shared<HeldBuffer>();
  held->unmap = session.page().unmap;
  std::unique_lock lock(mutex_);
  const auto opening = holds_.begin_open(expected);
  lock.unlock();

  const auto confirmed = [&](const Grant& grant) {
    const std::lock_guard again(mutex_);
    return holds_.confirm_open(opening, grant.description.number);
  };
  Result<Grant> grant = read_grant(call());
  while (grant && !confirmed(*grant)) grant = read_grant(call());
  Result<Buffer> buffer = grant ? adopt(session, std::move(*grant), held) : Failure(grant.error());

  lock.lock();
  holds_.end_open(opening);
  send_notices();
  lock.unlock();
  return buffer;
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
  // Fewer than were given, if planes share one.
  std::vector<int> distinct(copies.size());
  std::ranges::transform(copies, distinct.begin(), &UniqueFd::get);
  TH_ASSIGN(Grant grant,
            read_grant(session->call({.method = "Import", .fds = distinct}, draft, request)));
  grant.fds = std::move(copies);
  return adopt(*session, std::move(grant), std::make_shared<HeldBuffer>());
}

Result<std::shared_ptr<MappedBuffer>> BufferTable::map(Grant& grant) {
  std::unique_lock lock(mutex_);
  auto mapped = grant.reusable ? holds_.mappings.take(grant.description.number) : nullptr;
  lock.unlock();
  if (mapped && mapped->writable() == grant.writable &&
      mapped->description().capacity == grant.description.capacity) {
    TH_TRY(MappedBuffer::check(grant.description));
    mapped->describe(std::move(grant.description));
    return mapped;
  }
  std::span<UniqueFd> fds = grant.fds;
  TH_ASSIGN(Memory memory, MappedBuffer::take_memory(grant.description, fds));
  mapped = std::make_shared<MappedBuffer>(
      std::move(grant.description), std::move(memory),
      MappedBuffer::Options{.writable = grant.writable,
                            .populate = grant.created || grant.reused,
                            .revocable = true});
  if (grant.created) TH_TRY(mapped->commit_pages());
  return mapped;
}

Result<Buffer> BufferTable::adopt(Session& session, Grant grant, std::shared_ptr<HeldBuffer> held) {
  const std::uint64_t number = grant.description.number;
  held->used = grant.description.used;
  held->created = grant.created || grant.reused;
  held->reusable = grant.reusable;
  held->reuses = reuses_in(grant.description.id);
  auto mapped = map(grant);

  const std::lock_guard lock(mutex_);
  Holds::Hold& hold = holds_.edit(number);
  hold.owes_release = true;
  hold.owes_declaration = hold.owes_declaration || grant.reusable;
  if (!session_) {
    session.notify(holds_.take_notices(true));
    return fail(Code::closed, "the client is closed");
  }
  if (mapped) {
    held->table = shared_from_this();
    held->mapped = std::move(*mapped);
    for (HeldBuffer* other : hold.handles) other->cacheable = false;
    hold.handles.insert(held.get());
  }
  send_notices();
  if (!mapped) return Failure(mapped.error());
  return Buffer(std::move(held));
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
