#include "streams/links.hpp"

#include <sys/socket.h>

#include <bit>

#include "error/fail.hpp"
#include "link/ring.hpp"
#include "os/unix_socket.hpp"
#include "streams/demand.hpp"
#include "streams/driver_loans.hpp"
#include "transport/stray_fds.hpp"

namespace tensorheap::daemon {
namespace {

/// Closes the buffers' fds that wait in the socket, of which the subscriber has a copy.
void empty_socket(int socket) {
  // First, so that nobody can keep refilling it.
  shutdown(socket, SHUT_RD);
  constexpr int more_than_a_socket_holds = 1 << 16;
  for (int count = 0; count < more_than_a_socket_holds; ++count) {
    const auto packet = peek_packet(socket, abi::max_packet_bytes);
    if (packet ? !*packet : packet.error().code == Code::closed) return;
    if (packet) stop_lingering((*packet)->fds);
    discard_packet(socket);
  }
}

/// Takes an ended link away from a subscriber that has not begun to use it.
bool take_back(Link& link) {
  if (link.record.subscriber_unsent()) return true;
  std::uint32_t claim = abi::unclaimed;
  // Or the last daemon claimed it, and died before it could say so.
  if (!link.subscriber_end ||
      (!link.shared().claim.compare_exchange_strong(claim, abi::claimed_by_daemon) &&
       claim != abi::claimed_by_daemon)) {
    return false;
  }
  empty_socket(link.subscriber_end.get());
  return true;
}

}  // namespace

Result<Link> make_link(const Ledger& ledger, const Endpoint& publisher,
                       const Endpoint& subscriber) {
  Link link;
  state::Link& record = link.record;
  record.set_publisher(publisher.id());
  record.set_subscriber(subscriber.id());
  record.set_revision(
      std::min(publisher.record.publisher().revision(), subscriber.record.subscriber().revision()));
  record.set_depth(depth_of_link(publisher, subscriber));
  // One more, for a frame that was acquired before the subscriber joined.
  record.set_queue_capacity(std::bit_ceil(record.depth() + 1));
  record.set_publisher_name(label(ledger.client_of(publisher)));
  record.set_publisher_unsent(true);
  record.set_subscriber_unsent(true);
  const std::size_t size = abi::link_size(record.queue_capacity(), record.revision());
  TH_ASSIGN(link.memory, create_memfd("th-link", size));
  TH_ASSIGN(link.mapping, Mapping::of_control(link.memory.get(), size));
  TH_ASSIGN(std::tie(link.publisher_end, link.subscriber_end), packet_pair());
  link.shared().version = abi::version;
  return link;
}

Link& start_link(Ledger& ledger, Link link) {
  Endpoint& subscriber = ledger.endpoint(link.record.subscriber());
  retire_ended_links(ledger, subscriber);
  ledger.mark_due(subscriber);
  ledger.mark_due(ledger.endpoint(link.record.publisher()));
  link.record.set_id(ledger.next_id());
  return ledger.add(std::move(link));
}

void retire_ended_links(Ledger& ledger, Endpoint& subscriber) {
  const bool skips = may_skip_frames(subscriber);
  for (const Id id : std::set(subscriber.links)) {
    Link& link = ledger.link(id);
    if (!link.ended()) continue;
    if (skips && take_back(link)) {
      state::Subscriber& role = *ledger.edit(subscriber).mutable_subscriber();
      role.set_skipped_frames(role.skipped_frames() + link.shared().sent + link.shared().skipped);
      note_drained(ledger, subscriber, link.id());
      ledger.erase(link);
      continue;
    }
    if (skips) ledger.close_end(link, FdKey::subscriber_end);
    erase_if_done(ledger, link);
  }
}

bool may_skip_frames(const Endpoint& subscriber) {
  const state::Subscriber& role = subscriber.record.subscriber();
  return role.policy() == v1::LATEST || role.leaving();
}

bool is_claimable(const Ledger& ledger, const state::Link& link) {
  return link.revision() >= 1 &&
         ledger.endpoint(link.subscriber()).record.subscriber().policy() == v1::LATEST;
}

void mark_sent_to_subscriber(Ledger& ledger, Link& link) {
  if (is_claimable(ledger, link.record)) {
    ledger.edit(link).set_subscriber_unsent(false);
    ledger.watchlists.unclaimed.insert(link.id());
    return;
  }
  ledger.close_end(link, FdKey::subscriber_end);
  erase_if_done(ledger, link);
}

void check_claim(Ledger& ledger, Id id) {
  Link* link = ledger.find_link(id);
  if (link != nullptr && link->subscriber_end) {
    if (link->shared().claim == abi::unclaimed || link->shared().claim == abi::claimed_by_daemon) {
      return;
    }
    ledger.close_end(*link, FdKey::subscriber_end);
    erase_if_done(ledger, *link);
  }
  ledger.watchlists.unclaimed.erase(id);
}

void end_link(Ledger& ledger, Link& link, abi::PublisherStatus status) {
  std::uint32_t expected = abi::publishing;
  if (status == abi::finished) link.shared().publisher_status = status;
  link.shared().publisher_status.compare_exchange_strong(expected, status);
  wake_subscriber(link.shared());
  // A link that its publisher never had carries nothing, unless it is the end of the stream.
  if (link.record.publisher_unsent() && status != abi::finished) return ledger.erase(link);
  ledger.close_end(link, FdKey::publisher_end);
  const Endpoint* publisher = ledger.find_endpoint(link.record.publisher());
  if (publisher != nullptr && link.record.revision() >= 1 &&
      link.shared().head < link.shared().sent) {
    ledger.endpoint(link.record.subscriber())
        .undrained.try_emplace(link.id(), ledger.client_of(*publisher).uid(),
                               std::move(link.unread_share));
  }
  ledger.detach(link);
  erase_if_done(ledger, link);
}

bool note_drained(Ledger& ledger, Endpoint& subscriber, Id link) {
  const auto share = subscriber.undrained.extract(link);
  if (share) ledger.changes.new_shares.insert(share.mapped().first);
  return bool(share);
}

void erase_if_done(Ledger& ledger, Link& link) {
  if (link.ended() && !link.subscriber_end && !has_given_buffers(link)) ledger.erase(link);
}

}  // namespace tensorheap::daemon
