// The steps of a Walk that make shared streams, patterns, groups, retained frames and services.
#include "os/unix_socket.hpp"
#include "proto/convert.hpp"
#include "unit/ledger/walk.hpp"

namespace tensorheap::testing {

using namespace daemon;

void Walk::publish_for_many(RigClient& client, const std::string& name, FuzzInput& input) {
  const std::uint8_t flags = input.number();
  v1::PublishRequest request;
  request.set_name(name);
  *request.mutable_layout() =
      to_proto(flags < 224 ? Layout(Blob{64}) : Layout(Tensor{{UpTo{64}}, DType::uint8}));
  request.set_revision(1);
  request.set_hold(1);
  request.set_lossless(v1::PublishRequest::ANYONE);
  request.set_shared(flags % 4 != 0);
  request.set_forward_only(flags % 5 == 0);
  request.set_retain(input.number() % 3);
  const Id id = call<v1::EndpointReply>(client, "Publish", request).id();
  if (id == 0 || request.retain() == 0) return;

  auto [kept, writer] = packet_pair().value();
  v1::Retained retained;
  v1::Buffer& described = *retained.add_frames()->mutable_buffer()->mutable_buffer();
  *described.mutable_layout() = request.layout();
  *described.mutable_traits() = to_proto(Traits{.kind = MemoryKind::memfd});
  described.set_capacity(page_size());
  described.set_fd_count(1);
  const UniqueFd memory = create_memfd("walk", 64).value();
  const std::string bytes =
      flags % 7 == 0 ? concat('x', input.bytes(input.number() % 16)) : retained.SerializeAsString();
  std::ignore = send_packet(writer.get(), bytes, std::array{memory.get()});
  v1::Note note;
  note.set_retained_by(id);
  if (flags % 3 == 0) note.add_notices(abi::pack_notice(abi::Notice::finished_retaining, id));
  std::ignore = send_packet(client.socket.get(), note.SerializeAsString(), std::array{kept.get()});
}

void Walk::join_service(RigClient& client, const std::string& name, FuzzInput& input) {
  const std::uint8_t flags = input.number();
  const bool works = flags % 2 == 0;
  v1::PublishRequest publish;
  publish.set_name(name);
  publish.set_revision(1);
  publish.set_hold(1 + flags / 2 % 3);
  publish.set_channel(works ? v1::REPLIES : v1::REQUESTS);
  publish.set_forward_only(!works);
  if (works) publish.mutable_layout()->mutable_blob()->set_size(flags < 240 ? 64 : 128);
  v1::SubscribeRequest subscribe;
  subscribe.set_name(name);
  subscribe.set_revision(1);
  subscribe.set_policy(v1::LOSSLESS);
  subscribe.set_depth(publish.hold());
  subscribe.set_hold(publish.hold());
  subscribe.set_channel(works ? v1::REQUESTS : v1::REPLIES);
  if (flags % 7 == 0) subscribe.mutable_requirements()->mutable_needs()->set_size_alignment(8192);

  Id partner = works ? call<v1::EndpointReply>(client, "Publish", publish).id()
                     : call<v1::EndpointReply>(client, "Subscribe", subscribe).id();
  if (flags % 11 == 0) partner = any_endpoint(client, input);
  publish.set_partner(partner);
  subscribe.set_partner(partner);
  works ? call(client, "Subscribe", subscribe) : call(client, "Publish", publish);
}

void Walk::many_call(RigClient& client, FuzzInput& input) {
  const std::string name = concat(static_cast<char>('a' + input.number() % 3));
  const int kind = input.number() % 8;
  if (kind < 2) return publish_for_many(client, name, input);
  if (kind < 4) return join_service(client, name, input);
  if (kind < 6) {
    v1::CloseRequest request;
    request.set_id(any_endpoint(client, input));
    call(client, "Close", request);
    return;
  }
  const std::uint8_t flags = input.number();
  constexpr std::array patterns = {"*", "[ab]", "[bc]", "a*"};
  v1::SubscribeRequest request;
  request.set_pattern(flags % 3 != 0);
  request.set_name(request.pattern() ? patterns.at(input.number() % patterns.size()) : name);
  if (flags / 3 % 2 == 0) request.set_group("g");
  request.set_revision(1);
  request.set_policy(flags % 5 == 0 ? v1::LOSSLESS : v1::LATEST);
  request.set_depth(1 + flags / 8 % 3);
  request.set_hold(1);
  if (flags > 240) request.mutable_requirements()->mutable_needs()->set_size_alignment(8192);
  call(client, "Subscribe", request);
}

void Walk::note_states_of_many() {
  const Ledger& ledger = rig_.ledger();
  const auto note_if = [&](bool so, const char* state) {
    if (so) states_.insert(state);
  };
  for (const auto& [id, link] : ledger.links()) {
    note_if(link.record.starts_with_retained(), "starts with retained");
    note_if(link.record.worker() != 0, "calling");
  }
  for (const auto& [id, endpoint] : ledger.endpoints()) {
    const state::Subscriber& role = endpoint.record.subscriber();
    note_if(endpoint.sources.size() > 1, "several sources");
    note_if(!role.group().empty() && role.group_number() != id, "two members");
    note_if(endpoint.record.publisher().finished(), "finished");
    note_if(endpoint.in_service() && role.has_refusal(), "caller refused");
    note_if(endpoint.in_service() && endpoint.record.partner() == 0 && !endpoint.sources.empty(),
            "half closed");
  }
}

}  // namespace tensorheap::testing
