#include "transport/notes.hpp"

#include "error/fail.hpp"
#include "ledger/buffers.hpp"
#include "ledger/requests.hpp"
#include "ledger/reuse.hpp"
#include "os/deadline.hpp"
#include "os/unix_socket.hpp"
#include "streams/driver_loans.hpp"
#include "streams/forwarding.hpp"
#include "streams/leaving.hpp"
#include "streams/links.hpp"
#include "streams/retaining.hpp"
#include "streams/retry.hpp"

namespace tensorheap::daemon {
namespace {

/// Keeps nothing but memory. A socket could be the client's own, which would then never close.
PendingImport take_for_import(Ledger& ledger, const Client& client, std::uint64_t request_id,
                              std::vector<UniqueFd> fds) {
  const Usage amount{.fds = static_cast<std::uint32_t>(std::min(fds.size(), max_planes))};
  auto charge = ledger.charge(client.payer(), amount);
  if (!charge) {
    return {request_id, fail(charge.error().code, "cannot import: ", charge.error().message)};
  }
  return {request_id, Memory::adopt(std::move(fds)), std::move(*charge)};
}

bool abandon(Ledger& ledger, Client& client, std::uint64_t request_id) {
  const state::LastCall& before = client.record.last_call();
  if (request_id == 0 || request_id < before.request_id()) return false;
  const bool undone = request_id == before.request_id() && before.made() != 0;
  if (undone) undo_last_call(ledger, client);
  state::LastCall& last = *ledger.edit(client).mutable_last_call();
  last.Clear();
  last.set_request_id(request_id);
  last.set_abandoned(true);
  return undone;
}

bool ask_for_more(Ledger& ledger, Client& client) {
  // A client also sends this just to have its ring read. To answer that would wake its endpoints.
  if (!client.held_back) return false;
  client.asked_for_more = true;
  ledger.changes.to_update.insert(client.id());
  // It has read the last batch, so it is making progress.
  return client.unread.packets > 0 && all_read(client.socket.get());
}

bool start_returning_fences(Ledger& ledger, Client& client, Id id) {
  if (!client.endpoints.contains(id)) return false;
  Endpoint& subscriber = ledger.endpoint(id);
  const state::Subscriber& role = subscriber.record.subscriber();
  if (role.revision() == 0 || role.returns_fences()) return false;
  ledger.edit(subscriber).mutable_subscriber()->set_returns_fences(true);
  ledger.changes.new_shares.insert(client.uid());
  for (const auto& [source, link] : subscriber.sources) {
    // Its terms change even if it is not granted room.
    ledger.mark_due(ledger.endpoint(source));
    retry_now(ledger, ledger.endpoint(source));
  }
  return true;
}

bool apply(Ledger& ledger, Client& client, abi::Notice kind, Id id) {
  switch (kind) {
    case abi::Notice::release:
      return release(ledger, client, id);
    case abi::Notice::close:
      return close_endpoint(ledger, client, id);
    case abi::Notice::finish:
      return close_endpoint(ledger, client, id, abi::finished);
    case abi::Notice::abandon:
      return abandon(ledger, client, id);
    case abi::Notice::more:
      return ask_for_more(ledger, client);
    case abi::Notice::renew_pool:
      return lose_pool(ledger, client, id, monotonic_ns());
    case abi::Notice::lost_buffer:
      return lose_buffer(ledger, client, id, monotonic_ns());
    case abi::Notice::lost_link:
      return lose_link(ledger, client, id, monotonic_ns());
    case abi::Notice::leaving:
      return begin_leaving(ledger, client, id);
    case abi::Notice::drained:
      return std::ranges::any_of(client.endpoints, [&](Id endpoint) {
        return note_drained(ledger, ledger.endpoint(endpoint), id);
      });
    case abi::Notice::returns_fences:
      return start_returning_fences(ledger, client, id);
    case abi::Notice::finished_retaining:
      return finish_retaining(ledger, client, id);
    case abi::Notice::clean:
    case abi::Notice::clean_mapped:
    case abi::Notice::unwanted:
    case abi::Notice::spoiled:
    case abi::Notice::unmapped:
      return declare(ledger, client, id, kind);
    case abi::Notice::trim_idle:
      return trim_idle(ledger, client, id);
  }
  return false;
}

}  // namespace

bool apply_notice(Ledger& ledger, Client& client, std::uint64_t word) {
  return apply(ledger, client, abi::notice_kind(word), abi::notice_id(word));
}

bool apply_note(Ledger& ledger, Client& client, const v1::Note& note, std::vector<UniqueFd> fds) {
  bool changed = false;
  for (const Id id : note.release()) changed |= apply(ledger, client, abi::Notice::release, id);
  for (const Id id : note.close()) changed |= apply(ledger, client, abi::Notice::close, id);
  changed |= abandon(ledger, client, note.abandon());
  if (!fds.empty() && note.import_request() != 0) {
    client.import.reset();
    client.import = take_for_import(ledger, client, note.import_request(), std::move(fds));
  } else if (note.retained_by() != 0) {
    changed |= keep_retained_socket(ledger, client, note.retained_by(), std::move(fds));
  } else if (note.fenced_link() != 0 && fds.size() == 1) {
    changed |=
        keep_left_fence(ledger, client, note.fenced_link(), note.fenced_slot(), std::move(fds[0]));
  }
  if (!note.name().empty() && check_name(note.name(), "a client's name")) {
    ledger.edit(client).set_name(note.name());
  }
  if (note.more()) changed |= ask_for_more(ledger, client);
  if (const Id id = note.renew_pool(); id != 0) {
    changed |= apply(ledger, client, abi::Notice::renew_pool, id);
  }
  if (note.forward_subscriber() != 0) {
    changed |= forward_unasked(ledger, client, note.forward_subscriber(), note.forward_publisher());
  }
  for (const std::uint64_t word : note.notices()) changed |= apply_notice(ledger, client, word);
  return changed;
}

void undo_last_call(Ledger& ledger, Client& client) {
  state::LastCall& last = *ledger.edit(client).mutable_last_call();
  // The client does not know of this hold, and so would never declare anything. One that has
  // released the buffer did know, and an idle buffer must not be spoiled behind the ledger's back.
  if (client.holds.contains(last.made()) && client.seen.contains(last.made())) {
    spoil(ledger, ledger.buffer(last.made()));
  }
  // It may try again, as when it has emptied its caches to have room for the fds.
  if (last.has_ended_keep() && client.holds.contains(last.made())) {
    ledger.add_keep(ledger.buffer(last.made()), last.ended_keep().serial(),
                    last.ended_keep().until_ns());
  }
  release(ledger, client, last.made());
  close_endpoint(ledger, client, last.made());
  last.Clear();
}

}  // namespace tensorheap::daemon
