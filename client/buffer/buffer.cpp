#include "tensorheap/buffer.hpp"

#include "buffer/buffer_table.hpp"

namespace tensorheap {
namespace {

namespace wire = detail::wire;
using detail::check_buffer;
using detail::Session;

/// Makes a call about the buffer. One that changes the daemon's record of it also keeps it out of
/// the ReuseCache.
template <typename Request>
Result<Packet> call_about(const std::shared_ptr<detail::HeldBuffer>& held, const char* method,
                          wire::Draft& draft, Request& request) {
  TH_TRY(check_buffer(held ? held->mapped.get() : nullptr));
  TH_ASSIGN(const auto session, held->table->session());
  if constexpr (!std::is_same_v<Request, wire::BufferRequest>) held->cacheable = false;
  request.id = draft.text(held->mapped->description().id);
  Session::Call how{.method = method};
  if constexpr (std::is_same_v<Request, wire::ShareRequest>) how.by_note = &wire::Note::share;
  return session->call(how, draft, request);
}

}  // namespace

Buffer::Buffer() = default;

Buffer::Buffer(std::shared_ptr<detail::HeldBuffer> held)
    : MemoryHandle(held->mapped.get()), held_(std::move(held)) {}

Buffer::Buffer(Buffer&& other) noexcept
    : MemoryHandle(std::exchange(other.block_, nullptr)), held_(std::move(other.held_)) {}

Buffer& Buffer::operator=(Buffer&& other) noexcept {
  if (this == &other) return *this;
  release();
  block_ = std::exchange(other.block_, nullptr);
  held_ = std::move(other.held_);
  return *this;
}

Buffer::~Buffer() { release(); }

void Buffer::release() {
  if (!held_) return;
  if (std::exchange(block_, nullptr)->fork_guard.inherited()) {
    return detail::leak(std::move(held_));
  }
  const std::shared_ptr<detail::BufferTable> table = held_->table;
  table->release(std::move(held_));
}

Result<ReadView> Buffer::read() const {
  TH_TRY(check_buffer(block_));
  TH_ASSIGN(detail::Scope scope, block_->begin(false, held_->mapped));
  return ReadView(std::move(scope));
}

Result<WriteView> Buffer::write() {
  TH_TRY(check_buffer(block_));
  TH_ASSIGN(detail::Scope scope, block_->begin(true, held_->mapped));
  return WriteView(std::move(scope));
}

Result<DeviceScope> Buffer::device_scope() const {
  TH_TRY(check_buffer(block_));
  TH_ASSIGN(detail::Scope scope, block_->begin_for_device(held_->mapped));
  return DeviceScope(std::move(scope));
}

Result<std::string> Buffer::share(const ShareOptions& options) const {
  TH_TRY(check_buffer(block_));
  TH_TRY(block_->finish_work());
  wire::Draft draft;
  auto request = wire::blank<wire::ShareRequest>();
  request.writable = options.writable;
  request.keep_ns = std::max<std::int64_t>(options.keep.count(), 0);
  TH_ASSIGN(const Packet reply, call_about(held_, "Share", draft, request));
  TH_ASSIGN(const auto message, wire::unpack<wire::ShareReply>(reply.bytes));
  return message->token;
}

std::uint64_t Buffer::used() const { return held_ ? held_->used.load() : 0; }

Result<> Buffer::set_used(std::uint64_t bytes) {
  wire::Draft draft;
  auto request = wire::blank<wire::SetUsedRequest>();
  request.used = bytes;
  TH_TRY(call_about(held_, "SetUsed", draft, request));
  held_->used = bytes;
  return {};
}

Result<> Buffer::set_regions(const std::vector<Region>& regions) {
  wire::Draft draft;
  std::vector<wire::Region*> parts;
  for (const Region& region : regions) {
    if (varies(region.layout) || !fields_of(region.layout).empty()) {
      return fail(Code::invalid_argument, "region ", quote(region.name), " is ",
                  to_string(region.layout), ", but a region is one array of a fixed size");
    }
    wire::Region& part = *parts.emplace_back(draft.make<wire::Region>());
    part.name = draft.text(region.name);
    part.offset = region.offset;
    part.layout = draft.layout(region.layout);
  }
  auto request = wire::blank<wire::SetRegionsRequest>();
  draft.list(request.n_regions, request.regions, std::move(parts));
  TH_TRY(call_about(held_, "SetRegions", draft, request));
  return {};
}

Result<std::vector<Region>> Buffer::regions() const {
  wire::Draft draft;
  auto request = wire::blank<wire::BufferRequest>();
  TH_ASSIGN(const Packet reply, call_about(held_, "GetRegions", draft, request));
  TH_ASSIGN(const auto message, wire::unpack<wire::Regions>(reply.bytes));
  std::vector<Region> regions;
  for (const wire::Region* part : std::span(message->regions, message->n_regions)) {
    TH_ASSIGN(Layout layout, wire::read(part->layout));
    regions.push_back({part->name, part->offset, largest(std::move(layout))});
  }
  return regions;
}

bool Buffer::created() const { return held_ && held_->created; }

Result<> Buffer::commit(const CommitOptions& options) {
  TH_TRY(check_buffer(block_));
  TH_TRY(block_->finish_work());
  TH_TRY(block_->end_all());
  wire::Draft draft;
  auto request = wire::blank<wire::CommitRequest>();
  request.seal = options.seal;
  TH_TRY(call_about(held_, "Commit", draft, request));
  if (options.seal) block_->seal();
  return {};
}

}  // namespace tensorheap
