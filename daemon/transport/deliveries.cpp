#include "transport/deliveries.hpp"

#include "error/fail.hpp"
#include "proto/convert.hpp"
#include "transport/outgoing_packet.hpp"
#include "transport/updates.hpp"

namespace tensorheap::daemon {
namespace {

Failure stalled(const Client& client) {
  return fail(Code::client_stalled, label(client),
              " has not read the descriptors that it was sent. Read fd.sock, then call again");
}

}  // namespace

bool send_welcome(Ledger& ledger, Client& client) {
  OutgoingPacket packet;
  v1::Welcome& welcome = *packet.message.mutable_welcome();
  welcome.set_cookie(client.record.cookie());
  welcome.set_client_id(client.id());
  welcome.set_abi_version(abi::version);
  packet.add(Cargo::link, client.page_fd.get());
  return packet.send(ledger, client).value_or(false);
}

void refuse_connection(int socket, const Error& error) {
  v1::Delivery delivery;
  *delivery.mutable_refusal() = to_proto(error);
  std::ignore = send_packet(socket, delivery.SerializeAsString());
}

Result<> check_reading(Ledger& ledger, Client& client) {
  if (!Allowance(ledger, client).has_room_for_reply()) return stalled(client);
  return {};
}

Result<> send_reply_fds(Ledger& ledger, Client& client, std::uint64_t request_id,
                        const Buffer* buffer, bool writable, const std::string& reply) {
  OutgoingPacket packet;
  packet.message.mutable_reply()->set_request_id(request_id);
  // It might not fit a packet. The client will repeat its call by gRPC, and get the saved reply.
  constexpr std::size_t max_reply_bytes = 32 << 10;
  if (reply.size() > max_reply_bytes) {
    buffer = nullptr;
  } else {
    packet.message.mutable_reply()->set_reply(reply);
  }
  if (buffer != nullptr && writable && buffer->memory.capabilities().has_fds) {
    for (const auto& segment : buffer->memory.segments())
      packet.add(Cargo::reply, segment.fd.get());
  } else if (buffer != nullptr) {
    TH_TRY(packet.add(Cargo::reply, buffer->memory, {writable}));
  }
  TH_ASSIGN(const bool sent, packet.send(ledger, client));
  if (!sent) return stalled(client);
  return {};
}

void send_subscriber_updates(Ledger& ledger, Client& client) {
  const std::size_t sent = std::erase_if(client.due, [&](Id id) {
    Endpoint& endpoint = ledger.endpoint(id);
    return endpoint.record.has_subscriber() &&
           bring_up_to_date(ledger, client, endpoint) == Progress::done;
  });
  if (sent > 0) ++client.page().posted;
}

bool send_updates(Ledger& ledger, Client& client) {
  bool failed = false;
  std::erase_if(client.due, [&](Id id) {
    Endpoint& endpoint = ledger.endpoint(id);
    const Progress progress = bring_up_to_date(ledger, client, endpoint);
    if (endpoint.record.has_publisher()) write_counters(ledger, client, endpoint);
    failed = failed || progress == Progress::failed;
    return progress == Progress::done;
  });
  // Its question stays open. An empty answer would only have it ask again, without end.
  if (failed && client.asked_for_more && client.unread.packets == 0) return false;
  const bool knew = client.held_back && !client.asked_for_more;
  client.asked_for_more = false;
  client.held_back = !client.due.empty();
  client.page().held_back = client.held_back ? 1 : 0;
  ++client.page().posted;
  // It may have read its socket empty before the flag was set, and gone back to sleep.
  if (client.held_back && !knew) send_retry(ledger, client);
  return !failed;
}

void send_retry(Ledger& ledger, Client& client) {
  OutgoingPacket packet;
  packet.message.mutable_retry();
  client.wants_retry = false;
  // A client with this much unread has reason enough to look.
  if (Allowance(ledger, client).has_room_for_update()) std::ignore = packet.send(ledger, client);
}

}  // namespace tensorheap::daemon
