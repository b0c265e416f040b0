// Descriptors are a resource of the whole process. The kernel bounds those that are open, and for
// each user those that were sent and not yet read. The daemon refuses a join that would exceed the
// first bound, so here the process works out how much of it is left for streams.
#pragma once

#include <cstdint>
#include <utility>

namespace tensorheap::detail {

/// Marks some of the process's open descriptors as a stream's, for as long as it lives. A negative
/// count takes that back, for those that the daemon no longer knows of.
class StreamFds {
 public:
  StreamFds() = default;
  explicit StreamFds(std::int64_t count);
  StreamFds(StreamFds&& other) noexcept : count_(std::exchange(other.count_, 0)) {}
  StreamFds& operator=(StreamFds&& other) noexcept {
    std::swap(count_, other.count_);
    return *this;
  }
  ~StreamFds();
  [[nodiscard]] std::int64_t count() const { return count_; }

 private:
  std::int64_t count_ = 0;
};

/// Counts one fence that a publisher keeps open beside `pending` others, for as long as it lives.
class FenceFd {
 public:
  explicit FenceFd(std::size_t pending);
  FenceFd(FenceFd&& other) noexcept
      : counted_(std::move(other.counted_)), borrowed_(std::exchange(other.borrowed_, false)) {}
  FenceFd& operator=(FenceFd&& other) noexcept {
    counted_ = std::move(other.counted_);
    std::swap(borrowed_, other.borrowed_);
    return *this;
  }
  ~FenceFd();

 private:
  StreamFds counted_{1};
  bool borrowed_;
};

/// Whether any fence has a descriptor that the daemon takes to be free. Each publisher's first few
/// do not count: new ones replace those without end, so nobody can wait for them.
[[nodiscard]] bool fences_have_borrowed_fds();

/// A link's part of the descriptors that are set aside for buffers which are not on loan. Keeping
/// those saves passing and mapping them again.
class SpareFds {
 public:
  SpareFds();
  SpareFds(const SpareFds&) = delete;
  SpareFds& operator=(const SpareFds&) = delete;
  ~SpareFds();
  [[nodiscard]] std::uint32_t count() const { return count_; }

 private:
  std::uint32_t count_;
};

/// Keeps fences from taking descriptors that are in the budget but not open yet: those of a
/// subscriber's window, or of a pool or link that is on its way.
class PromisedFds {
 public:
  explicit PromisedFds(std::uint32_t count);
  PromisedFds(const PromisedFds&) = delete;
  PromisedFds& operator=(const PromisedFds&) = delete;
  ~PromisedFds();

 private:
  std::uint32_t count_;
};

/// Whether someone who keeps `pending` fences open may keep one more. Fences are in no budget, so
/// beyond a few they get only what streams leave unused. They signal by themselves, so it is enough
/// to wait.
[[nodiscard]] bool has_room_for_fence(std::size_t pending);

/// The budget has room for one link of a subscriber that has ended and is being drained. This is
/// how many buffers it may have open for further ones.
[[nodiscard]] std::uint32_t buffers_for_ended_links();

/// How many descriptors all the streams of this process may have open, beside all else that it has.
[[nodiscard]] std::uint32_t fds_for_streams();

/// The same as a number of buffers in one pool, for a daemon that knows no better.
[[nodiscard]] std::uint32_t largest_pool();

/// How many descriptors all the publishers of this user may leave unread.
[[nodiscard]] std::uint64_t unread_fds_for_streams();
/// The kernel has refused to send descriptors, so this process is not exempt from its bound.
void note_unread_fds_refused();

}  // namespace tensorheap::detail
