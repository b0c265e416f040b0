// What the daemon has told a publisher or a subscriber, and it has not yet acted on. Updates merge
// as they arrive, so that an idle endpoint of a busy client piles nothing up.
#pragma once

#include <deque>
#include <optional>
#include <set>
#include <unordered_map>

#include "buffer/mapped_buffer.hpp"
#include "link/abi.hpp"
#include "os/unix_socket.hpp"
#include "session/fd_budget.hpp"
#include "tensorheap/subscriber.hpp"

namespace tensorheap::detail {

/// A buffer whose descriptors count as a stream's.
class StreamBuffer : public MappedBuffer {
 public:
  using MappedBuffer::MappedBuffer;
  /// What a publisher has sent to a subscriber. It takes its fds from the front of `fds`.
  [[nodiscard]] static Result<std::shared_ptr<StreamBuffer>> receive(const wire::Buffer* message,
                                                                     std::span<UniqueFd>& fds);
  /// Call it once the buffer has all its descriptors. An AHardwareBuffer keeps one out of sight.
  void count_fds() { counted_ = StreamFds(std::max(open_fds(), 1U)); }

 private:
  StreamFds counted_;
};

/// One side's part of a link.
struct LinkEnd {
  std::uint64_t id = 0;
  std::uint32_t revision = 0;
  Policy policy = Policy::latest;
  std::uint32_t depth = 0;
  std::uint32_t hold = 0;
  std::uint32_t capacity = 0;
  /// The other side, ready to print.
  std::string peer;
  Mapping mapping;
  UniqueFd socket;
  StreamFds counted;

  // These are as in the message Link.
  std::string stream;
  std::optional<Layout> layout;
  std::uint64_t epoch = 0;
  std::uint64_t group = 0;
  std::uint64_t peer_id = 0;
  bool shared_stream = false;
  bool starts_with_retained = false;
  /// A Retained with its fds, until the subscriber has read it.
  Packet retained;

  [[nodiscard]] abi::Link& shared() const { return *mapping.as<abi::Link>(); }
  /// Needs revision 1.
  [[nodiscard]] abi::DriverLoans& driver_loans() const {
    return *reinterpret_cast<abi::DriverLoans*>(mapping.data() + abi::link_size(capacity));
  }
  /// For the subscriber, before it uses the link. False if the daemon has taken it back.
  [[nodiscard]] bool claim() const;
  /// How many links of its stream that have ended are kept for a `latest` subscriber to drain. An
  /// idle one would otherwise pin the pool of every publisher that it missed.
  [[nodiscard]] std::size_t ended_to_keep() const { return shared_stream ? 64 : 1; }
};

/// What can change about a subscriber while it is linked. See PublisherUpdate.Subscriber.
struct Terms {
  std::uint32_t forwarded = 0;
  Needs needs;
  std::uint32_t max_lent = 0;
  bool unreserved_queue = false;
  bool paused = false;
};

/// How a publisher's stream stands.
struct Membership {
  std::vector<std::uint64_t> pool;
  std::uint64_t generation = 0;
  Needs needs;
  /// By link.
  std::unordered_map<std::uint64_t, Terms> subscribers;
};

using BuffersById = std::unordered_map<std::uint64_t, std::shared_ptr<MappedBuffer>>;

struct EndpointUpdate {
  /// Oldest first.
  std::deque<LinkEnd> links;
  /// To report once.
  std::optional<Error> error;
  /// A link to a stream's only publisher came after `error`.
  bool linked_since_error = false;
  /// Why its next update is stuck in the socket. It holds for as long as its cause does.
  std::optional<Error> stuck;

  // For a publisher.
  std::optional<Membership> membership;
  BuffersById buffers;
  /// Those of a pool that was replaced before they were applied, until all of the new one has come.
  std::vector<std::shared_ptr<MappedBuffer>> outdated;
  /// The highest id of any link that has come so far.
  std::uint64_t newest_link = 0;
  /// Links or buffers have been refused, for want of room for their descriptors.
  bool short_of_fds = false;
  bool lost_lossless_link = false;
  /// One of the refused links starts with retained frames, which its subscriber may have.
  bool lost_late_link = false;
  /// What the refused links of either policy would have taken.
  std::uint32_t fds_of_lost_links = 0;
  /// Applying this may make room for the next, so ask again afterwards.
  bool more = false;

  // For a subscriber.
  /// Ended links that were closed unread.
  std::vector<std::uint64_t> missed_links;
  /// All frames ever sent on links that it never saw.
  std::uint64_t skipped = 0;
};

/// How many fds come with these links.
[[nodiscard]] std::size_t fds_of_links(const wire::SubscriberUpdate& update);

/// Gathers one endpoint's updates.
class UpdateQueue {
 public:
  void add(const wire::PublisherUpdate& update, std::span<UniqueFd> fds);
  /// The same without its new links and buffers. Gives the ids of the links that are really new.
  [[nodiscard]] std::vector<std::uint64_t> add_without_fds(const wire::PublisherUpdate& update);
  /// `fds` are those of the links.
  void add(const wire::SubscriberUpdate& update, std::span<UniqueFd> fds);

  [[nodiscard]] bool has_membership() const { return merged_.membership.has_value(); }
  [[nodiscard]] EndpointUpdate take();

 private:
  [[nodiscard]] Result<> add_buffer(const wire::Buffer* message, std::span<UniqueFd>& fds);
  [[nodiscard]] Result<> add_link(const wire::Link& message, std::span<UniqueFd>& fds);
  /// False if it has come before: a restarted daemon may send a link again.
  bool remember_link(std::uint64_t id);
  void set_membership(const wire::PublisherUpdate& update);
  void close_links_that_have_gone(const Membership& now);
  void close_missed_links(const LinkEnd& newest);

  EndpointUpdate merged_;
  std::set<std::uint64_t> seen_links_;
  std::uint64_t skipped_by_daemon_ = 0;
  std::uint64_t skipped_here_ = 0;
};

}  // namespace tensorheap::detail
