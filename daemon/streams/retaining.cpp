#include "streams/retaining.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include "error/fail.hpp"
#include "link/retained.hpp"
#include "link/ring.hpp"
#include "proto/convert.hpp"
#include "streams/demand.hpp"
#include "streams/events.hpp"
#include "streams/links.hpp"
#include "streams/pool.hpp"
#include "streams/retry.hpp"
#include "tensorheap/v1/fd_socket.pb.h"
#include "transport/stray_fds.hpp"

namespace tensorheap::daemon {
namespace {

Endpoint* retaining_publisher(Ledger& ledger, const Client& client, Id id) {
  Endpoint* endpoint = client.endpoints.contains(id) ? &ledger.endpoint(id) : nullptr;
  return endpoint != nullptr && endpoint->record.publisher().retain() > 0 ? endpoint : nullptr;
}

/// Any other socket could be the client's own end of fd.sock, which would then never close.
bool is_of_packet_pair(int socket) {
  int type = 0;
  socklen_t size = sizeof type;
  if (getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &size) != 0 || type != SOCK_SEQPACKET) {
    return false;
  }
  return std::ranges::all_of(std::array{&getsockname, &getpeername}, [&](const auto get_name) {
    sockaddr_un address{};
    socklen_t length = sizeof address;
    return get_name(socket, reinterpret_cast<sockaddr*>(&address), &length) == 0 &&
           address.sun_family == AF_UNIX && length == sizeof address.sun_family;
  });
}

/// `buffer` is as a publisher describes it.
bool meets(const v1::Buffer& buffer, const Needs& needs) {
  const auto layout = complete(from_proto(buffer.layout()));
  return layout &&
         !unmet_by_buffer(needs, {buffer.heap(), from_proto(buffer.traits()),
                                  buffer.address_alignment(), *layout, buffer.capacity()});
}

bool has_fence(const v1::Retained::Frame& frame) {
  constexpr int packed_word = 3;
  constexpr int fence_bit = 31;
  return frame.words_size() > packed_word && (frame.words(packed_word) >> fence_bit & 1) != 0;
}

/// Memory with no fds of its own travels as one packet in a socket, which its first reader empties.
/// This gives a socket with a copy of that packet, or none if `socket` is not of that kind.
Result<UniqueFd> copy_for_one_reader(int socket) {
  constexpr std::size_t max_handle_bytes = 16 << 10;
  if (!is_of_packet_pair(socket)) return UniqueFd();
  auto handle = peek_what_fits(socket, max_handle_bytes).value_or(std::nullopt);
  if (!handle) return UniqueFd();
  stop_lingering(handle->fds);
  if (handle->fds.size() > max_retained_fds) return UniqueFd();
  if (handle->truncated) return fail_with_errno(EMFILE, "cannot receive descriptors");
  TH_ASSIGN(auto ends, packet_pair());
  TH_ASSIGN(const bool sent, send_packet(ends.first.get(), handle->bytes, handle->fds));
  return sent ? std::move(ends.second) : UniqueFd();
}

/// Makes the packet's descriptors fit for one more reader. False if its frames cannot serve.
Result<bool> prepare_frames(const Endpoint& publisher, const Needs& needs, Packet& packet) {
  v1::Retained retained;
  if (packet.fds.size() > max_retained_fds || !retained.ParseFromString(packet.bytes) ||
      std::cmp_greater(retained.frames_size(), publisher.record.publisher().retain())) {
    return false;
  }
  std::size_t next_fd = 0;
  for (const v1::Retained::Frame& frame : retained.frames()) {
    const v1::Buffer& described = frame.buffer().buffer();
    const std::size_t first_fd = next_fd;
    next_fd += std::size_t{described.fd_count()} + (has_fence(frame) ? 1 : 0);
    if (!meets(described, needs)) return false;
    if (capabilities_of(from_proto(described.traits()).kind).has_fds) continue;
    if (first_fd >= packet.fds.size()) return false;
    TH_ASSIGN(packet.fds[first_fd], copy_for_one_reader(packet.fds[first_fd].get()));
    if (!packet.fds[first_fd]) return false;
  }
  return true;
}

}  // namespace

bool keep_retained_socket(Ledger& ledger, Client& client, Id id, std::vector<UniqueFd> fds) {
  Endpoint* publisher = retaining_publisher(ledger, client, id);
  if (publisher == nullptr || publisher->retained || fds.size() != 1 ||
      !is_of_packet_pair(fds[0].get())) {
    return false;
  }
  ledger.set_retained(*publisher, std::move(fds[0]));
  return true;
}

bool finish_retaining(Ledger& ledger, Client& client, Id id) {
  Endpoint* publisher = retaining_publisher(ledger, client, id);
  if (publisher == nullptr || publisher->record.publisher().finished()) return false;
  state::Publisher& role = *ledger.edit(*publisher).mutable_publisher();
  role.set_finished(true);
  if (!role.fixed())
    remove_from_pool(ledger, *publisher, {role.unsent().begin(), role.unsent().end()});
  role.clear_unsent();
  role.clear_withheld();
  for (const Id link : publisher->links) finish_link(ledger, ledger.link(link));
  shrink_pool(ledger, *publisher);
  // Those who waited for room need none now.
  retry_now(ledger, *publisher);
  announce_finished(ledger, *publisher);
  return true;
}

Result<std::optional<Packet>> peek_retained(const Ledger& ledger, const Link& link) {
  if (!link.record.starts_with_retained() || link.ended()) return std::nullopt;
  const Endpoint& publisher = ledger.endpoint(link.record.publisher());
  if (!publisher.retained) return std::nullopt;
  auto peeked = peek_what_fits(publisher.retained.get(), abi::max_packet_bytes);
  if (!peeked || !*peeked) return std::nullopt;
  Packet& packet = **peeked;
  stop_lingering(packet.fds);
  if (packet.truncated && packet.fds.size() < max_retained_fds) {
    return fail_with_errno(EMFILE, "cannot receive descriptors");
  }
  if (packet.truncated) return std::nullopt;
  const Needs needs = needs_of(ledger.endpoint(link.record.subscriber()));
  TH_ASSIGN(const bool usable, prepare_frames(publisher, needs, packet));
  return usable ? std::move(*peeked) : std::nullopt;
}

void warn_of_unmet_link(const Ledger& ledger, const Link& link, bool cut) {
  if (!link.record.starts_with_retained() || link.ended()) return;
  const abi::Link& shared = link.shared();
  const auto* first = reinterpret_cast<abi::Entry*>(link.mapping.data() + sizeof(abi::Link));
  if (first->ticket != 0 || shared.retained == abi::by_publisher) return;
  const bool passed_on =
      retained_from_daemon(shared) > 0 && shared.subscriber_forwards == abi::forwards_mark;
  if (!cut && !passed_on && !returned_retained_with_fence(shared)) return;
  // If the socket is full, it is of such warnings.
  if (const UniqueFd& socket = ledger.endpoint(link.record.publisher()).retained)
    ping(socket.get());
}

}  // namespace tensorheap::daemon
