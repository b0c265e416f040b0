// Which member of a group, or worker of a service, gets a frame. Each has a link of its own, so the
// publisher chooses. It takes a frame back from a queue if another member comes free first.
#pragma once

#include "stream/link_sender.hpp"

namespace tensorheap::detail {

class Members {
 public:
  struct Member {
    /// Borrowed.
    LinkSender* link = nullptr;
    /// When it was last given a frame while it wanted one.
    std::int64_t woken_ns = 0;
    /// One more than the highest sequence that it was given.
    std::uint64_t next_sequence = 0;
  };
  /// The oldest frame in the queue of `from` would be better off with `to`.
  struct Move {
    Member* from = nullptr;
    Member* to = nullptr;
  };

  [[nodiscard]] const std::vector<Member>& all() const { return members_; }
  [[nodiscard]] Member* find(const LinkSender& link) {
    const auto found = std::ranges::find(members_, &link, &Member::link);
    return found != members_.end() ? &*found : nullptr;
  }
  void add(LinkSender& link) { members_.push_back({&link}); }
  void remove(const LinkSender& link) {
    std::erase_if(members_, [&](const Member& member) { return member.link == &link; });
  }

  /// Reads how far each has come. A lone member's returns can wait until it looks full.
  void collect() {
    if (members_.size() == 1 && members_.front().link->has_room(0)) return;
    for (const Member& member : members_) member.link->collect();
  }

  /// The least busy of those that `accepts`, and of equals the next in turn. Null if there is none.
  template <typename Accepts>
  [[nodiscard]] Member* choose(Accepts accepts) {
    if (members_.size() == 1) return accepts(*members_.front().link) ? &members_.front() : nullptr;
    const auto load = [](const LinkSender& link) {
      return std::tuple(link.queued(), !wants_work(link), link.lent());
    };
    Member* best = nullptr;
    for (std::size_t step = 0; step < members_.size(); ++step) {
      Member& member = members_[(turn_ + step) % members_.size()];
      if ((best == nullptr || load(*member.link) < load(*best->link)) && accepts(*member.link)) {
        best = &member;
      }
    }
    return best;
  }

  /// Call it just before a frame is queued for the member.
  void give(Member& member, std::uint64_t sequence) {
    member.next_sequence = std::max(member.next_sequence, sequence + 1);
    if (members_.size() == 1) return;
    turn_ = static_cast<std::size_t>(&member - members_.data()) + 1;
    // A member that is stopped never sets it again, and so is not taken for free.
    if (member.link->end().shared().wants_work.exchange(0) != 0) member.woken_ns = monotonic_ns();
  }

  /// A move that `allows`, as of the last collect().
  template <typename Allows>
  [[nodiscard]] std::optional<Move> find_move(Allows allows) {
    for (Member& to : members_) {
      if (!is_free(*to.link)) continue;
      for (Member& from : members_) {
        if (from.link->queued() > 0 && grace_left(from) <= Timeout::zero() &&
            allows(Move{&from, &to})) {
          return Move{&from, &to};
        }
      }
    }
    return std::nullopt;
  }

  /// Asks to be woken when find_move() may have something new. Call that afterwards.
  void arm(WatchList& list) const {
    if (members_.size() < 2) return;
    bool any_queued = false;
    for (const Member& member : members_) {
      if (member.link->queued() == 0) continue;
      any_queued = true;
      if (const Timeout left = grace_left(member); left > Timeout::zero()) list.look_again_in(left);
    }
    for (const Member& member : members_) {
      if (any_queued) member.link->end().shared().publisher_waits |= abi::waits_for_idle;
    }
  }

  [[nodiscard]] static bool wants_work(const LinkSender& link) {
    return link.end().shared().wants_work != 0;
  }

 private:
  [[nodiscard]] static bool is_free(const LinkSender& link) {
    return link.queued() == 0 && link.served() && link.has_room(0) && wants_work(link);
  }
  /// A member that was asleep needs a while to take its frame.
  [[nodiscard]] static Timeout grace_left(const Member& member) {
    return std::chrono::milliseconds(2) - Timeout(monotonic_ns() - member.woken_ns);
  }

  std::vector<Member> members_;
  std::size_t turn_ = 0;
};

}  // namespace tensorheap::detail
