// What the daemon has told a publisher or a subscriber, and it has not yet acted on. Updates merge
// as they arrive, so that an idle endpoint of a busy client piles nothing up.
#pragma once

#include <deque>
#include <map>
#include <optional>

#include "buffer/mapped_buffer.hpp"
#include "tensorheap/subscriber.hpp"

namespace tensorheap::detail {

/// One side's part of a link.
struct LinkEnd {
  std::uint64_t id = 0;
  Policy policy = Policy::latest;
  std::uint32_t depth = 0;
  std::uint32_t hold = 0;
  std::uint32_t capacity = 0;
  /// The other side, ready to print.
  std::string peer;
  Mapping mapping;
  UniqueFd socket;
};

/// What can change about a subscriber while it is linked.
struct Terms {
  std::uint32_t forwarded = 0;
  Needs needs;
};

struct PublisherStanding {
  std::vector<std::uint64_t> pool;
  /// By link.
  std::map<std::uint64_t, Terms> subscribers;
};

struct News {
  /// Oldest first.
  std::deque<LinkEnd> links;
  /// To report once.
  std::optional<Error> error;
  /// Why there may be more in the socket. It holds for as long as its cause does.
  std::optional<Error> unread;

  // For a publisher.
  std::optional<PublisherStanding> standing;
  std::map<std::uint64_t, std::shared_ptr<MappedBuffer>> buffers;

  // For a subscriber.
  std::vector<Memory> to_commit;
  /// All frames ever sent on links that it never saw.
  std::uint64_t skipped = 0;
};

/// Gathers one endpoint's news.
class Inbox {
 public:
  void add(const wire::PublisherUpdate& update, std::span<UniqueFd> fds);
  void add(const wire::SubscriberUpdate& update, std::span<UniqueFd> fds);
  [[nodiscard]] News take();

 private:
  [[nodiscard]] Result<> add_buffer(const wire::Buffer* message, std::span<UniqueFd>& fds);
  [[nodiscard]] Result<> add_link(const wire::Link& message, std::span<UniqueFd>& fds);

  News news_;
  /// A restarted daemon may send a link again.
  std::uint64_t last_link_ = 0;
  std::uint64_t skipped_by_daemon_ = 0;
  std::uint64_t skipped_here_ = 0;
};

}  // namespace tensorheap::detail
