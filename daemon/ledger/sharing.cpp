#include "ledger/sharing.hpp"

#include <sstream>

#include "error/fail.hpp"
#include "ledger/requests.hpp"
#include "ledger/reuse.hpp"
#include "policy/access.hpp"
#include "tensorheap/timeout.hpp"

namespace tensorheap::daemon {
namespace {

constexpr int max_keeps = 4096;
constexpr Timeout max_keep = std::chrono::hours(24);

/// Takes the same time wherever they differ.
bool same_secret(const std::string& secret, const std::string& guess) {
  if (secret.empty() || secret.size() != guess.size()) return false;
  int difference = 0;
  for (std::size_t i = 0; i < secret.size(); ++i) difference |= secret[i] ^ guess[i];
  return difference == 0;
}

void set_unopened_token(Buffer& buffer, bool unopened) {
  if (buffer.record.has_reuse()) buffer.record.mutable_reuse()->set_unopened_token(unopened);
}

template <typename Predicate>
void end_keeps(Ledger& ledger, Buffer& buffer, Predicate ends) {
  for (int index = buffer.record.sharing().keeps_size(); index-- > 0;) {
    if (ends(buffer.record.sharing().keeps(index))) ledger.remove_keep(buffer, index);
  }
  reconsider(ledger, buffer);
}

Result<> check_readable(const Buffer& buffer, bool from_release) {
  if (!from_release || !needs_revision_1(layout_of(buffer))) return {};
  return fail(Code::unsupported, "buffer ", buffer.id(), " is ", to_string(layout_of(buffer)),
              ", and this program's library knows no records, empty arrays or sizes that vary. "
              "Upgrade the client");
}

/// A token is "th-ID-SECRET", and then "-SERIAL" if it holds the buffer.
Result<Grant> open_token(Ledger& ledger, Client& client, const std::string& token,
                         bool from_release) {
  std::array<std::string, 4> parts;
  std::istringstream text(token.substr(0, max_name_bytes));
  for (std::string& part : parts) std::getline(text, part, '-');
  Buffer* buffer = parts[0] == "th" ? find_buffer(ledger, parts[1]) : nullptr;
  const state::Sharing& sharing =
      buffer != nullptr ? buffer->record.sharing() : state::Sharing::default_instance();
  const bool writable = same_secret(sharing.write_secret(), parts[2]);
  if (!writable && !same_secret(sharing.read_secret(), parts[2])) {
    return fail(Code::unknown_token,
                "the token is unknown: it was never issued, or its buffer is gone. A token holds "
                "no reference unless it was shared with `keep`");
  }
  TH_TRY(check_readable(*buffer, from_release));
  Grant grant = hold(ledger, client, *buffer, writable && !buffer->record.sealed());
  set_unopened_token(*buffer, false);
  end_keeps(ledger, *buffer, [&](const auto& keep) {
    if (keep.serial() == parts[3]) grant.ended_keep = keep;
    return keep.serial() == parts[3];
  });
  return grant;
}

Result<Buffer*> reachable_kept(Ledger& ledger, const Client& client, const std::string& name) {
  TH_TRY(check_public_name(name, "a kept buffer's name"));
  const auto found = ledger.kept().find(name);
  if (found == ledger.kept().end()) {
    return fail(Code::not_found, "there is no kept buffer ", quote(name));
  }
  Buffer& buffer = ledger.buffer(found->second);
  if (!may_subscribe(ledger.config, client.record.credentials(), name,
                     buffer.record.keeper_uid())) {
    return fail(Code::permission_denied, "the kept buffer ", quote(name),
                " is another user's, and the daemon's configuration does not open it to uid ",
                client.uid());
  }
  if (buffer.record.keeping() == state::Buffer::FILLING) {
    return fail(Code::busy, "the kept buffer ", quote(name), " is still being filled by ",
                label_for(ledger, client, ledger.client(buffer.record.owner())));
  }
  return &buffer;
}

Grant hold_kept(Ledger& ledger, Client& client, Buffer& buffer) {
  return hold(ledger, client, buffer,
              !buffer.record.sealed() && client.uid() == buffer.record.keeper_uid());
}

Result<Grant> open_by_id(Ledger& ledger, Client& client, const std::string& id, bool from_release) {
  Buffer* buffer = find_buffer(ledger, id);
  const Credentials& who = client.record.credentials();
  if (buffer == nullptr)
    return fail(Code::not_found, "there is no buffer ", quote(id.substr(0, 64)));
  // What a stream's buffer contains is its publisher's, whoever pays for it.
  const Endpoint* publisher = ledger.find_endpoint(buffer->record.pool_of());
  const uid_t owner =
      publisher != nullptr ? ledger.client_of(*publisher).uid() : buffer->record.owner_uid();
  if (!client.holds.contains(buffer->id()) && !may_read_contents(ledger.config, who, owner)) {
    return fail(Code::permission_denied, "buffer ", id, " is another user's, and uid ", who.uid(),
                " may not read other users' contents");
  }
  TH_TRY(check_readable(*buffer, from_release));
  if (is_idle(*buffer) || !take_from_caching(ledger, *buffer, id)) {
    return fail(Code::not_found, "buffer ", id, " was released, and its memory awaits reuse");
  }
  return hold(ledger, client, *buffer, false);
}

}  // namespace

Result<std::string> share(Ledger& ledger, Client& client, const v1::ShareRequest& request,
                          std::int64_t now_ns, const TokenSecrets& secrets) {
  TH_ASSIGN(Buffer * buffer, held_buffer(ledger, client, request.id(), request.writable()));
  if (std::cmp_greater(request.keep_ns(), max_keep.count())) {
    return fail(Code::too_large, "a token can keep its buffer for a day at most");
  }
  if (request.keep_ns() != 0) {
    if (buffer->record.sharing().keeps_size() >= max_keeps) {
      return fail(Code::too_large, "buffer ", request.id(), " has ", max_keeps,
                  " unopened tokens that keep it, which is the limit");
    }
    TH_TRY(ledger.charge({0, buffer->record.owner_uid()}, {.record_bytes = 1}));
  }
  end_caching(ledger, *buffer);
  state::Sharing& sharing = *ledger.edit(*buffer).mutable_sharing();
  std::string& secret =
      request.writable() ? *sharing.mutable_write_secret() : *sharing.mutable_read_secret();
  if (secret.empty()) {
    secret = secrets.secret;
    // One with a keep holds the buffer while it is pending.
    if (request.keep_ns() == 0) set_unopened_token(*buffer, true);
  }
  std::string token = concat("th-", public_id(ledger, *buffer), '-', secret);
  if (request.keep_ns() == 0) return token;
  ledger.add_keep(*buffer, secrets.serial, now_ns + static_cast<std::int64_t>(request.keep_ns()));
  return concat(token, '-', secrets.serial);
}

Result<Grant> open_buffer(Ledger& ledger, Client& client, const v1::OpenRequest& request,
                          bool from_release) {
  if (request.has_id()) return open_by_id(ledger, client, request.id(), from_release);
  if (!request.has_name()) return open_token(ledger, client, request.token(), from_release);
  TH_ASSIGN(Buffer * buffer, reachable_kept(ledger, client, request.name()));
  TH_TRY(check_readable(*buffer, from_release));
  return hold_kept(ledger, client, *buffer);
}

void expire_tokens(Ledger& ledger, std::int64_t now_ns) {
  while (!ledger.expiries().empty() && ledger.expiries().begin()->first <= now_ns) {
    Buffer& buffer = ledger.buffer(ledger.expiries().begin()->second);
    set_unopened_token(buffer, true);
    end_keeps(ledger, buffer, [&](const auto& keep) { return keep.until_ns() <= now_ns; });
  }
}

Result<> check_may_name(const Ledger& ledger, const Client& client, const std::string& name) {
  if (may_publish(ledger.config, client.record.credentials(), name)) return {};
  return fail(Code::permission_denied, "the daemon's configuration does not let uid ", client.uid(),
              " publish or keep ", quote(name));
}

Result<Grant> open_kept_as(Ledger& ledger, Client& client, const std::string& name,
                           const Layout& layout, const Needs& needs) {
  TH_ASSIGN(Buffer * buffer, reachable_kept(ledger, client, name));
  if (!matches(layout_of(*buffer), layout)) {
    return fail(Code::layout_mismatch, "the kept buffer ", quote(name), " is ",
                to_string(layout_of(*buffer)), ", not ", to_string(layout),
                ". Use another name, or `tensorheap rm` it");
  }
  if (const auto unmet = unmet_by(*buffer, needs)) {
    return fail(Code::conflict, "the kept buffer ", quote(name), " does not meet the need for ",
                *unmet);
  }
  return hold_kept(ledger, client, *buffer);
}

Result<> remove_kept(Ledger& ledger, const Client& client, const std::string& name) {
  TH_TRY(check_name(name, "a kept buffer's name"));
  const auto found = ledger.kept().find(name);
  Buffer* buffer =
      found != ledger.kept().end() ? &ledger.buffer(found->second) : find_buffer(ledger, name);
  if (buffer == nullptr) return fail(Code::not_found, "there is no kept buffer ", quote(name));
  const bool kept = buffer->record.keeping() != state::Buffer::NOT_KEPT;
  if (!kept && buffer->record.sharing().keeps().empty()) {
    return fail(Code::invalid_argument, "buffer ", name,
                " is not a kept buffer: it goes when its holders release it");
  }
  if ((kept ? buffer->record.keeper_uid() : buffer->record.owner_uid()) != client.uid() &&
      !is_operator(ledger.config, client.record.credentials())) {
    return fail(Code::permission_denied, kept ? "the kept buffer " : "buffer ", quote(name),
                " can be removed only by its user or an operator");
  }
  if (!kept) {
    // As if its tokens had expired.
    set_unopened_token(*buffer, true);
    end_keeps(ledger, *buffer, [](const auto& /*keep*/) { return true; });
    return {};
  }
  ledger.set_keeping(*buffer, state::Buffer::NOT_KEPT);
  reconsider(ledger, *buffer);
  return {};
}

}  // namespace tensorheap::daemon
