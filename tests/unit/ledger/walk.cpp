#include "unit/ledger/walk.hpp"

#include <sys/eventfd.h>

#include <random>

#include "fuzz/layouts.hpp"
#include "ledger/buffers.hpp"
#include "ledger/sharing.hpp"
#include "os/unix_socket.hpp"
#include "proto/convert.hpp"

namespace tensorheap::testing {

using namespace daemon;

namespace {

constexpr std::array<uid_t, 4> walkers = {0, 1001, 1001, 1002};

Config tight_config(bool streams_only) {
  Config config;
  config.heaps["host"].limit = (streams_only ? 40 : 100) * page_size();
  config.per_client.buffers = streams_only ? 16 : 40;
  config.per_client.streams = 6;
  config.names.push_back({.pattern = "[ab]", .subscribe = {.everyone = true}});
  return config;
}

std::string any_name(FuzzInput& input) {
  const std::uint8_t choice = input.number();
  if (choice < 250) return concat(static_cast<char>('a' + choice % 3));
  return printable(input.bytes(input.number() % 8));
}

v1::Layout likely_layout(FuzzInput& input) {
  const std::uint8_t choice = input.number();
  if (choice >= 224) return to_proto(any_layout(input));
  return to_proto(choice < 160 ? Layout(Image{"RGB", 20, 20}) : Layout(Blob{64}));
}

v1::Requirements likely_requirements(FuzzInput& input) {
  const std::uint8_t choice = input.number();
  v1::Requirements requirements;
  if (choice >= 240) *requirements.mutable_needs() = to_proto(any_needs(input));
  if (choice % 8 == 1) requirements.mutable_needs()->set_stride_alignment(64);
  if (choice % 16 == 2) requirements.mutable_needs()->set_packed_rows(true);
  return requirements;
}

Id any_of(const std::set<Id>& ids, FuzzInput& input) {
  const std::uint8_t choice = input.number();
  if (ids.empty() || choice >= 240) return input.number();
  return *std::next(ids.begin(), static_cast<long>(choice % ids.size()));
}

}  // namespace

std::vector<std::uint8_t> seeded_bytes(unsigned seed, std::size_t count) {
  std::mt19937 chance(seed);
  std::vector<std::uint8_t> bytes(count);
  for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(chance());
  return bytes;
}

Walk::Walk(bool streams_only, bool many)
    : streams_only_(streams_only), many_(many), rig_(tight_config(streams_only && !many)) {}

std::string Walk::any_buffer(const RigClient& client, FuzzInput& input) {
  const Id id = any_of(rig_.ledger().client(client.id).holds, input);
  const Buffer* buffer = rig_.ledger().find_buffer(id);
  return buffer != nullptr ? public_id(rig_.ledger(), *buffer) : concat(id);
}

Id Walk::any_endpoint(const RigClient& client, FuzzInput& input) {
  return any_of(rig_.ledger().client(client.id).endpoints, input);
}

void Walk::buffer_call(RigClient& client, FuzzInput& input) {
  const std::string id = any_buffer(client, input);
  const std::uint8_t flags = input.number();
  const auto on_buffer = [&]<typename Request>(Request request) {
    request.set_id(id);
    return request;
  };
  switch (input.number() % 12) {
    case 0: {
      v1::ShareRequest request = on_buffer(v1::ShareRequest());
      request.set_writable(flags % 2 == 1);
      request.set_keep_ns(flags % 8 < 2 ? 3'600'000'000'000 : 0);
      tokens_.push_back(call<v1::ShareReply>(client, "Share", request).token());
      break;
    }
    case 1:
    case 2: {
      v1::OpenRequest request;
      request.set_token(tokens_[tokens_.size() - 1 - flags / 4 % 4 % tokens_.size()]);
      if (flags % 4 == 0) request.set_name(any_name(input));
      if (flags % 4 == 1)
        request.set_id(concat(rig_.ledger().totals.last_id() - input.number() % 16));
      call(client, "Open", request);
      break;
    }
    case 3: {
      v1::SetUsedRequest request = on_buffer(v1::SetUsedRequest());
      request.set_used(input.size());
      call(client, "SetUsed", request);
      break;
    }
    case 4: {
      v1::SetRegionsRequest request = on_buffer(v1::SetRegionsRequest());
      v1::Region& region = *request.add_regions();
      region.set_offset(input.size());
      *region.mutable_layout() = likely_layout(input);
      call(client, "SetRegions", request);
      call(client, "GetRegions", on_buffer(v1::BufferRequest()));
      break;
    }
    case 5: {
      v1::CommitRequest request = on_buffer(v1::CommitRequest());
      request.set_seal(flags % 2 == 1);
      call(client, "Commit", request);
      break;
    }
    case 6: {
      v1::RemoveRequest request;
      request.set_name(flags % 4 == 0 ? id : any_name(input));
      call(client, "Remove", request);
      break;
    }
    case 7:
    case 8:
      call(client, "Release", on_buffer(v1::BufferRequest()));
      break;
    default: {
      if (flags > 250) call(client, "ReleaseAll", v1::ReleaseAllRequest());
      v1::AllocateRequest request;
      request.set_name(any_name(input));
      *request.mutable_layout() = likely_layout(input);
      *request.mutable_requirements() = likely_requirements(input);
      request.set_keep(flags % 3 == 0);
      request.set_notify(flags % 5 == 0);
      request.set_cache_slot(flags % 4);
      if (flags % 8 == 1) request.set_reuse_id(id);
      call(client, "Allocate", request);
    }
  }
}

void Walk::stream_call(RigClient& client, FuzzInput& input) {
  const std::uint8_t flags = input.number();
  const int kind = input.number() % 8;
  if (kind < 2) {
    v1::PublishRequest request;
    request.set_name(any_name(input));
    *request.mutable_layout() = likely_layout(input);
    *request.mutable_requirements() = likely_requirements(input);
    request.set_hold(1 + flags % 3);
    request.set_lossless(static_cast<v1::PublishRequest::Lossless>(flags / 3 % 3));
    request.set_forward_only(flags % 8 == 1);
    request.set_revision(input.number() % 4 == 0 ? 0 : 1);
    for (int count = flags % 8 == 2 ? 1 + input.number() % 4 : 0; count > 0; --count) {
      request.add_pool(any_buffer(client, input));
    }
    call(client, "Publish", request);
  } else if (kind < 4) {
    v1::SubscribeRequest request;
    request.set_name(any_name(input));
    if (flags > 224) *request.mutable_layout() = likely_layout(input);
    *request.mutable_requirements() = likely_requirements(input);
    request.set_policy(flags % 2 == 0 ? v1::LATEST : v1::LOSSLESS);
    request.set_depth(1 + flags / 2 % 2);
    request.set_hold(1 + flags / 4 % 2);
    request.set_revision(input.number() % 4 == 0 ? 0 : 1);
    call(client, "Subscribe", request);
  } else if (kind < 7) {
    v1::ForwardRequest request;
    request.set_subscriber(any_endpoint(client, input));
    request.set_publisher(any_endpoint(client, input));
    call(client, "Forward", request);
  } else {
    v1::CloseRequest request;
    request.set_id(any_endpoint(client, input));
    call(client, "Close", request);
  }
}

void Walk::likely_stream_call(RigClient& client, FuzzInput& input) {
  const std::uint8_t flags = input.number();
  const std::string name = concat(static_cast<char>('a' + input.number() % 3));
  const std::uint32_t revision = input.number() % 8 == 0 ? 0 : 1;
  v1::Layout layout;
  layout.mutable_blob()->set_size(64);
  std::array<std::set<Id>, 2> by_role;
  for (const Id id : rig_.ledger().client(client.id).endpoints) {
    by_role[rig_.ledger().endpoint(id).record.has_publisher() ? 1 : 0].insert(id);
  }
  if (const int kind = input.number() % 8; kind < 2) {
    v1::AllocateRequest buffer;
    *buffer.mutable_layout() = layout;
    while (flags % 3 == 0 && rig_.ledger().client(client.id).holds.size() < 4 &&
           rig_.call<v1::Empty>(client, "Allocate", buffer)) {
    }
    v1::PublishRequest request;
    request.set_name(name);
    *request.mutable_layout() = layout;
    request.set_revision(revision);
    request.set_hold(1 + flags / 3 % 2);
    request.set_lossless(v1::PublishRequest::ANYONE);
    request.set_forward_only(flags % 3 == 1);
    for (const Id id : rig_.ledger().client(client.id).holds) {
      if (flags % 3 == 0) request.add_pool(concat(id));
    }
    call(client, "Publish", request);
  } else if (kind < 4) {
    v1::SubscribeRequest request;
    request.set_name(name);
    request.set_revision(revision);
    request.set_policy(flags % 4 == 0 ? v1::LOSSLESS : v1::LATEST);
    request.set_depth(1 + flags / 4 % 4);
    request.set_hold(1 + flags / 16 % 2);
    if (flags > 224) request.mutable_requirements()->mutable_needs()->set_size_alignment(8192);
    call(client, "Subscribe", request);
  } else if (kind == 4) {
    v1::ForwardRequest request;
    request.set_subscriber(any_of(by_role[0], input));
    request.set_publisher(any_of(by_role[1], input));
    call(client, "Forward", request);
  } else if (kind == 5) {
    v1::Note note;
    note.set_forward_subscriber(any_of(by_role[0], input));
    note.set_forward_publisher(any_of(by_role[1], input));
    rig_.note(client, note);
  } else {
    v1::CloseRequest request;
    request.set_id(any_of(by_role[kind % 2], input));
    call(client, "Close", request);
  }
}

void Walk::note_states() {
  const auto note_if = [&](bool so, const char* state) {
    if (so) states_.insert(state);
  };
  for (const auto& [id, link] : rig_.ledger().links()) {
    note_if(link.record.paused(), "paused");
    note_if(link.record.fences_granted(), "fences granted");
    note_if(link.ended() && !link.subscriber_end, "kept for its loans");
  }
  for (const auto& [id, endpoint] : rig_.ledger().endpoints()) {
    note_if(endpoint.record.subscriber().has_refusal(), "refused");
    note_if(endpoint.record.subscriber().leaving(), "leaving");
    note_if(!endpoint.record.publisher().withheld().empty(), "withheld");
  }
  for (const auto& [id, client] : rig_.ledger().clients()) {
    note_if(!client.left_fences.empty(), "fence left");
  }
}

void Walk::import_memory(RigClient& client, FuzzInput& input) {
  v1::Note note;
  note.set_import_request(client.last_request + 1);
  std::vector<UniqueFd> fds;
  fds.push_back(create_memfd("walk", 1 + input.number<std::uint16_t>() % 8192).value());
  std::ignore = send_packet(client.socket.get(), note.SerializeAsString(), fds);
  v1::ImportRequest request;
  *request.mutable_layout() = likely_layout(input);
  call(client, "Import", request);
}

std::uint64_t Walk::any_notice(const RigClient& client, FuzzInput& input) {
  const auto kind = static_cast<abi::Notice>(input.number() % (streams_only_ ? 13 : 19));
  Id id = any_endpoint(client, input);
  if (const Endpoint* endpoint = rig_.ledger().find_endpoint(id)) {
    const IdList& pool = endpoint->record.publisher().pool();
    if (kind == abi::Notice::lost_buffer) id = any_of({pool.begin(), pool.end()}, input);
    if (kind == abi::Notice::lost_link) id = any_of(endpoint->links, input);
  }
  if (kind >= abi::Notice::clean) id = any_of(rig_.ledger().client(client.id).seen, input);
  if (kind == abi::Notice::abandon) id = client.last_request;
  return abi::pack_notice(kind, id);
}

void Walk::write_shared_memory(const RigClient& client, FuzzInput& input) {
  Ledger& ledger = rig_.ledger();
  const Client& known = ledger.client(client.id);
  const Endpoint* endpoint = ledger.find_endpoint(any_endpoint(client, input));
  const Link* link =
      endpoint != nullptr ? ledger.find_link(any_of(endpoint->links, input)) : nullptr;
  const std::uint8_t choice = input.number();
  if (choice < 32) {
    known.page().cache[input.number() % 3] = input.number();
  } else if (choice < 96) {
    known.page().stream_fds = input.number() % 128;
    // As the timer would, which a walk does not wait for.
    ledger.changes.worth_retrying = true;
  } else if (choice < 104) {
    known.notices->written += input.number<std::uint32_t>();
    rig_.note(client, {});
  } else if (link != nullptr && choice < 160) {
    link->shared().claim = input.number() % 4;
    link->shared().head += input.number() % 2;
  } else {
    for (const auto& [id, lent] : ledger.links()) {
      if (lent.record.given().empty()) continue;
      const std::uint32_t slot = input.number() % 4;
      abi::DriverLoans& loans = loans_of(lent);
      loans.slots = choice < 250 ? 4 : input.number<std::uint32_t>();
      loans.buffer_ids[slot] = lent.record.given(input.number() % lent.record.given_size()).id();
      loans.loans[slot] = input.number() % 4;
    }
  }
}

void Walk::leave_fences(const RigClient& client, std::uint8_t choice) {
  for (const auto& [id, link] : rig_.ledger().links()) {
    if (link.record.given().empty()) continue;
    v1::Note note;
    note.set_fenced_link(id);
    note.set_fenced_slot(choice % 4);
    std::vector<UniqueFd> fence;
    fence.emplace_back(eventfd(choice / 128, EFD_CLOEXEC));
    std::ignore = send_packet(client.socket.get(), note.SerializeAsString(), fence);
  }
}

void Walk::note(const RigClient& client, FuzzInput& input) {
  v1::Note note;
  const std::uint8_t parts = input.number();
  if (parts % 2 == 0) note.add_release(any_of(rig_.ledger().client(client.id).holds, input));
  if (parts % 3 == 0) note.add_close(any_endpoint(client, input));
  if (parts % 5 == 0) note.set_abandon(client.last_request + input.number() % 3 - 1);
  if (parts % 7 == 0) note.set_renew_pool(any_endpoint(client, input));
  if (parts % 4 == 1) {
    note.set_forward_subscriber(any_endpoint(client, input));
    note.set_forward_publisher(any_endpoint(client, input));
  }
  for (int count = input.number() % 4; count > 0; --count) {
    const std::uint64_t word = any_notice(client, input);
    if (parts < 128) note.add_notices(word);
    if (parts >= 128) rig_.append_notice(client, word);
  }
  note.set_name(any_name(input));
  note.set_more(true);
  std::ignore = send_packet(client.socket.get(), note.SerializeAsString());
  leave_fences(client, parts);
}

void Walk::plain_bytes(const RigClient& client, FuzzInput& input) {
  const std::vector<std::string> all_methods = rig_.unary_methods();
  const std::size_t choice = input.number() % (all_methods.size() + 1);
  const std::string bytes(input.bytes(input.number() % 24));
  if (choice < all_methods.size()) {
    // Field 1 of any request of the Allocator.
    v1::ReleaseAllRequest caller;
    caller.mutable_caller()->set_cookie(client.cookie);
    const auto reply = rig_.call(client, all_methods[choice], caller.SerializeAsString() + bytes);
    if (!reply) require_readable(reply.error());
  } else {
    std::ignore = send_packet(client.socket.get(), bytes);
  }
}

Result<> Walk::restart() {
  // Otherwise the new daemon would send what the old one had held back, and so change records.
  do {
    rig_.settle();
    for (const RigClient& client : clients_) rig_.read_all(client);
  } while (rig_.service().is_retrying());
  const std::string before = records_of(rig_.ledger());
  TH_TRY(rig_.restart());
  const std::string after = records_of(rig_.ledger());
  if (after == before) return {};
  return fail(Code::system, "a restart changed\n", before, "into\n", after);
}

Result<> Walk::step(FuzzInput& input) {
  const std::uint8_t who = input.number();
  RigClient& client = clients_[who % 4];
  if (!rig_.ledger().clients().contains(client.id)) {
    client = rig_.connect(walkers[who % 4]).value_or(RigClient());
    if (Client* known = rig_.ledger().find_client(client.id); known != nullptr && who % 4 != 3) {
      known->page().cache_room = 4 * page_size() + 1;
    }
    return {};
  }
  if (who < 200) rig_.read_all(client);
  const std::uint8_t action = input.number();
  if (many_ ? action < 100 : !streams_only_ && action >= 186 && action < 206) {
    many_call(client, input);
  } else if (streams_only_ && action < 140) {
    likely_stream_call(client, input);
  } else if (streams_only_ && action < 232) {
    action < 170 ? note(client, input) : write_shared_memory(client, input);
  } else if (action < 100) {
    buffer_call(client, input);
  } else if (action < 206) {
    stream_call(client, input);
  } else if (action < 212) {
    import_memory(client, input);
  } else if (action < 232) {
    note(client, input);
  } else if (action < 240) {
    plain_bytes(client, input);
  } else if (action < 247) {
    write_shared_memory(client, input);
  } else if (action < 250) {
    client = {};
  } else if (action < 252) {
    expire_tokens(rig_.ledger(), INT64_MAX);
  } else {
    return action < 254 ? restart() : rig_.restart();
  }
  return {};
}

Result<> Walk::run(FuzzInput input) {
  while (!input.empty()) {
    TH_TRY(step(input));
    rig_.take_turn();
    TH_TRY(check_invariants(rig_));
    note_states();
    if (many_) note_states_of_many();
  }
  return {};
}

Result<> Walk::finish() {
  Ledger& ledger = rig_.ledger();
  clients_ = {};
  rig_.take_turn();
  expire_tokens(ledger, INT64_MAX);
  while (!ledger.kept().empty()) {
    Buffer& buffer = ledger.buffer(ledger.kept().begin()->second);
    ledger.set_keeping(buffer, state::Buffer::NOT_KEPT);
    reconsider(ledger, buffer);
  }
  // Each turn looks at one of the sockets that ended with fds unread.
  for (int turn = 0; turn < 64 && !ledger.accounts().users().empty(); ++turn) rig_.take_turn();
  rig_.take_turn();
  if (records_of(ledger).empty() && ledger.streams().empty() &&
      ledger.streams(v1::REQUESTS).empty() && ledger.streams(v1::REPLIES).empty() &&
      ledger.patterns().all().empty() && ledger.accounts().users().empty() &&
      ledger.accounts().of_all().total == Usage{} && rig_.stored().size() == 1) {
    return {};
  }
  return fail(Code::system, "something is left after every client has gone:\n", records_of(ledger));
}

}  // namespace tensorheap::testing
