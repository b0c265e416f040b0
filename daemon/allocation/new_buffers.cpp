#include "allocation/new_buffers.hpp"

#include "allocation/heap_choice.hpp"
#include "error/fail.hpp"
#include "ledger/requests.hpp"
#include "ledger/reuse.hpp"
#include "ledger/sharing.hpp"
#include "proto/convert.hpp"

namespace tensorheap::daemon {
namespace {

/// A caller that waits for memory would otherwise wait for ever.
Result<> check_could_fit(const Ledger& ledger, const Client& client, const Fitted& fitted) {
  TH_ASSIGN(const auto suitable, suitable_heaps(ledger, client, fitted.needs));
  std::uint64_t most = 0;
  for (const heaps::Heap* heap : suitable) most = std::max(most, ledger.limit_of(*heap));
  if (capacity_for(fitted) <= most) return {};
  return fail(Code::too_large, "no wait would make room for ", human_size(capacity_for(fitted)),
              ": the largest heap that suits has a limit of ", human_size(most));
}

/// Has the client's page say from now on whether the buffer is in its cache. `slot` may be 0.
void assign_cache_slot(Client& client, Buffer& buffer, std::uint32_t slot) {
  buffer.record.set_cache_slot(slot);
  if (slot != 0) client.page().cache[slot - 1] = buffer.record.reuses() << 1;
}

/// One that has returned to the client, of the heap that a new one would come from. Or null.
Buffer* idle_buffer_for(Ledger& ledger, const Client& client, const Fitted& fitted) {
  if (client.idle.empty()) return nullptr;
  const auto heaps = suitable_heaps(ledger, client, fitted.needs);
  if (!heaps ||
      !ledger.charge(client.payer(), {.record_bytes = to_proto(fitted.layout).ByteSizeLong()})) {
    return nullptr;
  }
  return find_reusable(ledger, client, heaps->front()->info().name, fitted, capacity_for(fitted));
}

/// For an allocation that has needed no new memory.
class ReuseTask final : public Task<Grant> {
 public:
  explicit ReuseTask(const Grant& grant) : grant_(grant) {}

  Result<> plan(Reservation& /*reservation*/) override { return {}; }
  Result<Grant> commit(Reservation& /*reservation*/) override { return grant_; }

 private:
  Grant grant_;
};

class AllocateTask final : public Task<Grant> {
 public:
  AllocateTask(Ledger& ledger, MemoryRequest wanted, std::uint32_t cache_slot)
      : ledger_(ledger), wanted_(std::move(wanted)), cache_slot_(cache_slot) {}

  Result<> plan(Reservation& reservation) override { return reservation.reserve_one(wanted_); }

  Result<Grant> commit(Reservation& reservation) override {
    Client& client = ledger_.client(wanted_.payer);
    Buffer& buffer = *reservation.commit()[0];
    assign_cache_slot(client, buffer, cache_slot_);
    if (cache_slot_ != 0) allow_reuse(client, buffer, wanted_.fitted.needs);
    Grant grant = hold(ledger_, client, buffer, true);
    grant.created = true;
    return grant;
  }

 private:
  Ledger& ledger_;
  MemoryRequest wanted_;
  std::uint32_t cache_slot_;
};

/// Makes a kept buffer, or opens it if someone else has been quicker.
class KeepTask final : public Task<Grant> {
 public:
  KeepTask(Ledger& ledger, MemoryRequest wanted, Layout stated)
      : ledger_(ledger), wanted_(std::move(wanted)), stated_(std::move(stated)) {}

  Result<> plan(Reservation& reservation) override {
    if (exists()) return reservation.reserve({});
    TH_TRY(check_may_name(ledger_, ledger_.client(wanted_.payer), wanted_.name));
    return reservation.reserve_one(wanted_);
  }

  Result<Grant> commit(Reservation& reservation) override {
    Client& client = ledger_.client(wanted_.payer);
    if (exists()) return open_kept_as(ledger_, client, wanted_.name, stated_, wanted_.fitted.needs);
    Buffer& buffer = *reservation.commit()[0];
    buffer.record.set_keeper_uid(client.uid());
    ledger_.set_keeping(buffer, state::Buffer::FILLING);
    Grant grant = hold(ledger_, client, buffer, true);
    grant.created = true;
    return grant;
  }

 private:
  [[nodiscard]] bool exists() const { return ledger_.kept().contains(wanted_.name); }

  Ledger& ledger_;
  MemoryRequest wanted_;
  Layout stated_;
};

}  // namespace

Result<TaskPtr<Grant>> allocate(Ledger& ledger, Client& client,
                                const v1::AllocateRequest& request) {
  TH_TRY(check_name(request.name(), "a buffer's name"));
  if (request.cache_slot() > abi::cache_slots) {
    return fail(Code::invalid_argument, "there are only ", abi::cache_slots, " cache slots");
  }
  TH_ASSIGN(const auto parties, parties_of(ledger, label(client), request.requirements()));
  MemoryRequest wanted{.payer = client.id(), .name = request.name(), .sealable = request.keep()};
  TH_ASSIGN(wanted.fitted, fit(from_proto(request.layout()), parties));
  if (request.keep()) {
    TH_TRY(check_public_name(request.name(), "a kept buffer's name"));
    return std::make_unique<KeepTask>(ledger, std::move(wanted), from_proto(request.layout()));
  }
  if (Buffer* buffer = reuse_cached(ledger, client, request.reuse_id(), request.name(),
                                    wanted.fitted, capacity_for(wanted.fitted))) {
    return std::make_unique<ReuseTask>(
        Grant{.buffer = buffer, .writable = true, .reused = true, .has_fds = true});
  }
  if (Buffer* buffer = idle_buffer_for(ledger, client, wanted.fitted)) {
    const Grant grant = reuse_idle(ledger, client, *buffer, request.name(), wanted.fitted);
    assign_cache_slot(client, *buffer, request.cache_slot());
    return std::make_unique<ReuseTask>(grant);
  }
  if (request.notify()) TH_TRY(check_could_fit(ledger, client, wanted.fitted));
  return std::make_unique<AllocateTask>(ledger, std::move(wanted), request.cache_slot());
}

Result<> commit_kept(Ledger& ledger, Client& client, const v1::CommitRequest& request) {
  TH_ASSIGN(Buffer * buffer, held_buffer(ledger, client, request.id()));
  if (buffer->record.keeping() != state::Buffer::FILLING || buffer->record.owner() != client.id()) {
    return fail(Code::invalid_argument, "buffer ", request.id(),
                " is not a kept buffer that this client is filling");
  }
  if (request.seal()) TH_TRY(buffer->memory.seal());
  ledger.set_keeping(*buffer, state::Buffer::KEPT);
  buffer->record.set_sealed(request.seal());
  return {};
}

Result<Grant> import_memory(Ledger& ledger, Client& client, const v1::ImportRequest& request,
                            Memory memory) {
  TH_TRY(check_name(request.name(), "a buffer's name"));
  TH_ASSIGN(const Layout layout, complete(from_proto(request.layout())));
  if (byte_size(layout) > memory.size()) {
    return fail(Code::layout_mismatch, "cannot import ", to_string(layout), ": it spans ",
                byte_size(layout), " bytes, and the memory has only ", memory.size());
  }
  const Usage wanted{.bytes = memory.size(),
                     .buffers = 1,
                     .fds = static_cast<std::uint32_t>(memory.segments().size()),
                     .record_bytes = request.layout().ByteSizeLong()};
  if (const auto room = ledger.charge(client.payer(), wanted); !room) {
    return fail(room.error().code, "cannot import ", human_size(memory.size()), ": ",
                room.error().message);
  }
  TH_TRY(memory.keep_readers_from_writing());
  const bool writable = memory.writable();
  const Traits traits{.kind = memory.kind(),
                      .contiguous = request.contiguous(),
                      .below_4gib = request.below_4gib(),
                      .needs_sync = memory.capabilities().needs_sync};
  Buffer& buffer = create_buffer(ledger, client,
                                 {ledger.next_id(), request.name(), imported_heap, traits,
                                  Fitted{{}, layout, byte_size(layout)}, std::move(memory)});
  return hold(ledger, client, buffer, writable);
}

}  // namespace tensorheap::daemon
