// A publisher's view of one group: each frame goes to one member, and what a member of a lossless
// group leaves unfinished goes to another.
#pragma once

#include <deque>
#include <unordered_map>

#include "stream/members.hpp"

namespace tensorheap::detail {

class Group {
 public:
  /// `pool` and `lost`, which counts for the daemon to report, are borrowed.
  Group(const LinkSender& first, FramePool& pool, abi::Word64& lost)
      : id(first.end().group), lossless(first.lossless()), pool_(pool), lost_(lost) {}

  const std::uint64_t id;
  const bool lossless;

  [[nodiscard]] bool is_for(const LinkSender& link) const {
    return id == link.end().group && lossless == link.lossless();
  }
  [[nodiscard]] bool empty() const { return members_.all().empty(); }
  /// It has a member that frames can go to.
  [[nodiscard]] bool served() const;
  void add(LinkSender& link) { members_.add(link); }
  /// Says that a frame has been queued for a member from outside.
  void note_queued(const LinkSender& link, const FrameCopy& frame);
  /// For a member that has died or left, before its link is dissolved. Call serve() afterwards.
  void remove(LinkSender& link);

  /// Passes on the frames that wait for a member, and moves queued ones to members that are free.
  void serve();
  /// Whether it could take one more frame, beyond `reserved`, without dropping any.
  [[nodiscard]] bool has_room(std::uint32_t reserved);
  void offer(const FrameHeader& frame, const FrameBody& body);
  /// Every frame has been released, or there is nobody left to do that.
  [[nodiscard]] bool done();

  /// `finishing` if the publisher waits for done().
  void arm(WatchList& list, bool finishing) const;
  /// Whether a member has died, even if the daemon has yet to say so. It looks only now and then.
  [[nodiscard]] bool any_hung_up();
  /// Marks the slots whose buffers may have to be introduced to another member.
  void mark_needed(std::vector<bool>& slots) const;
  /// What its members have, for a timeout's message.
  [[nodiscard]] std::string describe() const;

 private:
  using Member = Members::Member;
  /// By slot, oldest first: the frames that a member has, and some that it has returned. These are
  /// private copies, so what one member scribbles reaches no other.
  using Sent = std::vector<std::vector<FrameCopy>>;

  /// False if no member can take it now.
  [[nodiscard]] bool place(const FrameHeader& frame, const FrameBody& body);
  [[nodiscard]] bool hand_over(Member& member, const FrameHeader& frame, const FrameBody& body);
  void remember(const LinkSender& link, const FrameHeader& frame, const FrameBody& body);
  /// Needs a queue that is not empty. Null for a frame of which there is no copy.
  [[nodiscard]] FrameCopy* oldest_queued(const LinkSender& link);
  /// Takes that frame back, with a reference to its slot. Nothing if the member was quicker.
  [[nodiscard]] std::optional<FrameCopy> take_back(LinkSender& link);
  void take_queue_back(LinkSender& link);
  void make_room();
  void move_to_free_members();
  void wait_for_member(const FrameCopy& frame);
  void count_dropped();
  [[nodiscard]] bool is_superseded(const LinkSender& link, const FrameCopy& frame) const;

  FramePool& pool_;
  abi::Word64& lost_;
  Members members_;
  std::unordered_map<const LinkSender*, Sent> sent_;
  /// Frames of a lossless group that no member has, by sequence. Each has a reference to its slot.
  std::deque<FrameCopy> waiting_;
  /// Members, each with the sequence of a frame that a later one has started with as retained. To
  /// the daemon the group had emptied by then, but here they have yet to be removed.
  std::vector<std::pair<const LinkSender*, std::uint64_t>> superseded_;
  std::int64_t looked_ns_ = 0;
  /// Since when every member that holds a frame has wanted more, or 0.
  std::int64_t idle_since_ns_ = 0;
};

}  // namespace tensorheap::detail
