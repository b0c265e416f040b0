#include "streams/links.hpp"

#include <sys/socket.h>

#include <bit>

#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "link/ring.hpp"
#include "os/deadline.hpp"
#include "os/unix_socket.hpp"
#include "proto/convert.hpp"
#include "streams/demand.hpp"
#include "streams/driver_loans.hpp"
#include "streams/retaining.hpp"
#include "transport/stray_fds.hpp"

namespace tensorheap::daemon {
namespace {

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

void set_status(Link& link, abi::PublisherStatus status) {
  abi::Link& shared = link.shared();
  std::uint64_t never = 0;
  shared.ended_ns.compare_exchange_strong(never, static_cast<std::uint64_t>(monotonic_ns()));
  std::uint32_t expected = abi::publishing;
  if (status == abi::finished) shared.publisher_status = status;
  shared.publisher_status.compare_exchange_strong(expected, status);
  wake_subscriber(shared);
}

/// A group has had the retained frames with its first link.
bool starts_with_retained(const Ledger& ledger, const state::Link& link) {
  const Endpoint& publisher = ledger.endpoint(link.publisher());
  if (link.revision() == 0 || publisher.record.publisher().retain() == 0) return false;
  const std::uint64_t group = ledger.endpoint(link.subscriber()).record.subscriber().group_number();
  return group == 0 || std::ranges::none_of(publisher.links, [&](Id id) {
           const state::Subscriber& other =
               ledger.endpoint(ledger.link(id).record.subscriber()).record.subscriber();
           return other.group_number() == group && !other.leaving();
         });
}

/// The buffers that the subscriber may have been sent, at about the size of the publisher's.
std::uint64_t pinned_by(const Ledger& ledger, const Link& link, const Endpoint& publisher) {
  const state::Publisher& role = publisher.record.publisher();
  const auto layout = complete(from_proto(publisher.record.layout()));
  std::uint64_t each = layout ? byte_size(largest(*layout)) : 0;
  if (!role.pool().empty()) each = ledger.buffer(role.pool(0)).record.capacity();
  const Endpoint& subscriber = ledger.endpoint(link.record.subscriber());
  return saturating_multiply(each, link.record.depth() + subscriber.record.subscriber().hold());
}

}  // namespace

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

Result<Link> make_link(const Topology& topology, Pair pair) {
  const Ledger& ledger = topology.ledger();
  const Endpoint& publisher = topology.endpoint(pair.publisher);
  const Endpoint& subscriber = topology.endpoint(pair.subscriber);
  const state::Publisher& source = publisher.record.publisher();
  Link link;
  state::Link& record = link.record;
  record.set_publisher(publisher.id());
  record.set_subscriber(subscriber.id());
  record.set_revision(std::min(source.revision(), subscriber.record.subscriber().revision()));
  record.set_depth(depth_of_link(publisher, subscriber));
  // One more, for a frame that was acquired before the subscriber joined.
  const std::uint32_t retained = source.retain() > 0 ? source.retain() + source.hold() : 0;
  record.set_queue_capacity(std::bit_ceil(std::max(record.depth(), retained) + 1));
  record.set_stream(publisher.record.stream());
  record.set_epoch(source.epoch());
  record.set_shared(source.shared());
  if (publisher.in_service()) {
    const bool replies = publisher.record.channel() == v1::REPLIES;
    record.set_worker(replies ? publisher.id() : subscriber.record.partner());
    record.set_caller(replies ? subscriber.id() : publisher.record.partner());
  }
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

Link& start_link(Ledger& ledger, Link link, bool late) {
  Endpoint& subscriber = ledger.endpoint(link.record.subscriber());
  const Endpoint& publisher = ledger.endpoint(link.record.publisher());
  retire_ended_links(ledger, subscriber, &link.record);
  ledger.mark_due(subscriber);
  ledger.mark_due(publisher);
  link.record.set_id(ledger.next_id());
  link.record.set_starts_with_retained(late && starts_with_retained(ledger, link.record));
  Link& started = ledger.add(std::move(link));
  if (publisher.record.publisher().finished()) finish_link(ledger, started);
  return started;
}

void retire_ended_links(Ledger& ledger, Endpoint& subscriber, const state::Link* successor) {
  const bool skips = may_skip_frames(subscriber);
  std::size_t kept = 0;
  std::uint64_t kept_bytes = 0;
  const auto stays = [&](const Link& link) {
    const state::Link& record = link.record;
    if (successor == nullptr || !link.subscriber_end) return false;
    const bool replaced =
        record.stream() == successor->stream() && !(record.shared() && successor->shared());
    if (replaced || (link.shared().sent == 0 && !record.starts_with_retained())) return false;
    // The newest stays whatever its size.
    kept_bytes = saturating_add(kept_bytes, record.pinned_bytes());
    ++kept;
    return kept == 1 || (kept <= max_unread_ended_links && kept_bytes <= max_unread_ended_bytes);
  };
  for (const Id id : std::vector(subscriber.links.rbegin(), subscriber.links.rend())) {
    Link& link = ledger.link(id);
    if (!link.ended() || (skips && stays(link))) continue;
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
  set_status(link, status);
  warn_of_unmet_link(ledger, link, true);
  // A link that its publisher never had carries only retained frames, or the end of the stream.
  if (link.record.publisher_unsent() && status != abi::finished && !has_given_buffers(link)) {
    return ledger.erase(link);
  }
  ledger.close_end(link, FdKey::publisher_end);
  const Endpoint* publisher = ledger.find_endpoint(link.record.publisher());
  if (publisher != nullptr && link.record.revision() >= 1 &&
      link.shared().head < link.shared().sent) {
    ledger.endpoint(link.record.subscriber())
        .undrained.try_emplace(link.id(), ledger.client_of(*publisher).uid(),
                               std::move(link.unread_share));
  }
  if (publisher != nullptr) {
    link.record.set_pinned_bytes(pinned_by(ledger, link, *publisher));
    if (link.record.subscriber_unsent() && publisher->record.has_layout()) {
      link.record.set_layout(publisher->record.layout().SerializeAsString());
    }
  }
  ledger.detach(link);
  erase_if_done(ledger, link);
}

void finish_link(Ledger& ledger, Link& link) {
  set_status(link, abi::finished);
  ledger.close_end(link, FdKey::publisher_end);
  // The other end may lie unread in the publisher's socket, so that no hang-up tells the
  // subscriber.
  Endpoint& subscriber = ledger.endpoint(link.record.subscriber());
  subscriber.must_wake = true;
  ledger.mark_due(subscriber);
}

void cut_off(Ledger& ledger, Link& link) {
  if (link.record.cut_off()) return;
  ledger.edit(link).set_cut_off(true);
  set_status(link, abi::gone);
}

bool holds_nothing(const Link& link) {
  return static_cast<std::uint32_t>(link.shared().received) == link.shared().returned;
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
