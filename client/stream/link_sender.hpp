#pragma once

#include "link/ring.hpp"
#include "stream/frame_pool.hpp"
#include "stream/mail_sender.hpp"

namespace tensorheap::detail {

/// A publisher's end of one link. It keeps its own account of what the subscriber has on loan, so
/// one that lies or stalls can tie up no more than the buffers that it paid for.
///
/// A hand-off is all in this file. link_sender.cpp has returns with fences and the link's end, and
/// link_sender_mail.cpp has what goes ahead of a frame on the socket.
class LinkSender {
 public:
  /// `pool` and `changes` are borrowed. See Endpoint::changes_. `make_room` is called when the
  /// kernel refuses descriptors, to have the publisher's other links shed_unread().
  LinkSender(LinkEnd link, FramePool& pool, std::uint32_t& changes,
             std::function<bool(const LinkSender&)> make_room);
  LinkSender(const LinkSender&) = delete;
  LinkSender& operator=(const LinkSender&) = delete;
  ~LinkSender();

  [[nodiscard]] const LinkEnd& end() const { return end_; }
  [[nodiscard]] const Terms& terms() const { return terms_; }
  void set_terms(Terms terms);
  /// Lowers how many frames it may have, until its terms are next set.
  void ration(std::uint32_t frames) { allowance_ = std::min(allowance_, frames); }
  /// The descriptors that the user may leave unread are divided by shares. `of_user` is borrowed,
  /// and is 0 if the daemon does not count them.
  void set_unread_limit(const abi::Word32& of_user, std::uint32_t of_publisher) {
    shares_of_user_ = &of_user;
    shares_of_publisher_ = of_publisher;
  }

  /// Frames are offered to it.
  [[nodiscard]] bool served() const {
    return !out_of_service_ && !ring_.broken() &&
           ring_.link().subscriber_left.load(std::memory_order_relaxed) == 0;
  }
  /// The subscriber wrote something impossible.
  [[nodiscard]] bool broken() const { return ring_.broken(); }
  [[nodiscard]] bool lossless() const { return end_.policy == Policy::lossless; }
  /// It is no member of a group, and no side of a service.
  [[nodiscard]] bool gets_every_frame() const { return gets_every_frame_; }
  /// The publisher must wait for it to have room.
  [[nodiscard]] bool needs_every_frame() const { return needs_every_frame_; }
  /// It has closed without beginning on the frames that it has not returned.
  [[nodiscard]] bool left_unread() const {
    return ring_.link().subscriber_left == abi::left_with_frames_unread;
  }
  /// Nobody has the other end, and nothing more will come back.
  [[nodiscard]] bool hung_up() const { return hung_up_; }
  [[nodiscard]] std::uint32_t lent() const { return lent_; }
  /// How many frames in this buffer it has queued or holds.
  [[nodiscard]] std::uint32_t lent(std::uint32_t slot) const {
    return slot < places_.size() ? places_[slot].lent : 0;
  }
  /// The position of the oldest frame that had not been received as of the last collect().
  [[nodiscard]] std::uint64_t head() const { return position() - queued(); }
  [[nodiscard]] bool seems_queued(std::uint64_t at) const { return at >= head(); }
  /// The queue position of the next frame.
  [[nodiscard]] std::uint64_t position() const { return ring_.position(); }
  [[nodiscard]] std::uint64_t queued() const { return ring_.queued(); }
  /// The newest frame has age 0. Nothing for an entry that has no buffer, such as a failure.
  [[nodiscard]] std::optional<std::uint32_t> queued_slot(std::uint64_t age) const {
    const std::uint32_t slot = ring_.queued_slot(age);
    return slot < places_.size() ? std::optional(slot) : std::nullopt;
  }
  [[nodiscard]] std::size_t pending_fences() const { return fenced_returns_.size(); }
  [[nodiscard]] bool has_unread_mail() const { return mail_.unread_mails() > 0; }
  /// It has more frames than the pool is now sized for.
  [[nodiscard]] bool overdrawn() const;

  /// Whether it could take one more frame, beyond `reserved`, without dropping any.
  [[nodiscard]] bool has_room(std::uint32_t reserved) const {
    return ring_.queued() + reserved < depth_ && lent_ + reserved < allowance_;
  }

  /// How many more frames it could take without dropping any.
  [[nodiscard]] std::uint64_t room() const {
    return has_room(0) ? std::min<std::uint64_t>(depth_ - queued(), allowance_ - lent_) : 0;
  }
  /// False if it has as many descriptors unread as it may.
  [[nodiscard]] bool has_room_for_mail() {
    return mail_.unread_mails() == 0 || ring_.queued() == 0 || within_unread_limit();
  }
  /// The first of its needs that the buffer does not meet, in words.
  [[nodiscard]] std::optional<std::string> unmet_need(const Description& buffer) const;
  /// Whether the buffer meets its needs.
  [[nodiscard]] bool suits(std::uint32_t slot) {
    return knows(slot) || knowledge_of(slot) != Knowledge::unsuitable;
  }

  /// For a lossless link: it has room beyond `reserved`, and prepare() has nothing to do.
  [[nodiscard]] bool is_ready_for(std::uint32_t slot, std::uint32_t reserved) const {
    return has_room(reserved) && knows(slot) && mail_.unread_mails() == 0;
  }
  /// For a lossless link, before a frame is acquired: sends the buffer's fds unless the subscriber
  /// has them. False if it has too much unread.
  [[nodiscard]] Result<bool> prepare(std::uint32_t slot) {
    return knows(slot) && mail_.unread_mails() == 0 ? true : introduce_within_limit(slot);
  }
  /// For a lossless link: sends all that the frame needs ahead of it. False if the socket is full.
  [[nodiscard]] Result<bool> send_ahead(std::uint32_t slot, int fence) {
    return knows(slot) && fence < 0 ? true : send_mail({&slot, 1}, fence);
  }
  void prefetch() const { ring_.prepare(); }

  /// Queues the frame, or counts it as dropped. `fence` is borrowed, or -1.
  void offer(const FrameHeader& frame, const FrameBody& body, int fence) {
    served() ? enqueue(frame, body, fence) : pass_by();
  }
  /// For a frame that goes to this link alone: sends what must go ahead, and queues it. False if a
  /// lossless link cannot take it now, and then nothing is counted.
  [[nodiscard]] Result<bool> hand_over(FrameHeader frame, const FrameBody& body, int fence) {
    frame.fenced = fence >= 0;
    if (fence >= 0 || !served() || !takes_at_once(frame.slot)) {
      return hand_over_with_mail(frame, body, fence);
    }
    push(frame, body);
    return true;
  }
  /// Queues a retained frame that the subscriber already has from the daemon.
  void adopt(const FrameCopy& frame);
  /// The same for one that is no longer retained, and whose buffer is never written again.
  void adopt_unknown() { std::ignore = ring_.push({.slot = abi::max_slots - 1}, {}); }
  /// Queues a service's answer that has no buffer.
  void push_failure(std::uint64_t call, std::string_view why);

  /// Takes back what the subscriber has returned.
  void collect() {
    ring_.refresh();
    while (const auto frame = ring_.collect()) {
      // Only the subscriber suffers if it returns a frame that it does not have.
      if (frame->slot >= places_.size()) continue;
      Place& place = places_[frame->slot];
      if (place.returned_unread > 0 && !frame->fenced && !frame->spoiled) {
        --place.returned_unread;
        continue;
      }
      if (place.lent == 0) continue;
      if (frame->fenced || frame->spoiled) {
        collect_unusual(*frame);
      } else {
        take_back(frame->slot);
      }
    }
    if (!fenced_returns_.empty()) {
      collect_fences();
    }
  }

  /// Takes back a frame that is known to be in the returned ring, and spares the cache misses of
  /// reading that. It must not have been read yet.
  void take_back_unread(std::uint32_t slot, std::uint64_t position) {
    ring_.note_received(position);
    ++places_[slot].returned_unread;
    take_back(slot);
    if (++taken_back_unread_ % (abi::return_capacity / 4) == 0) collect();
  }

  /// Takes the oldest frame out of the queue, unless the subscriber is quicker.
  bool drop_oldest() {
    const auto slot = ring_.drop_oldest();
    if (slot && lent(*slot) > 0) take_back(*slot);
    return slot.has_value();
  }
  /// The same for a frame that goes elsewhere, and so does not count as dropped.
  [[nodiscard]] bool take_oldest_back() {
    abi::Word32& requeueing = ring_.link().requeueing;
    requeueing |= 1;
    const bool taken = drop_oldest();
    if (taken) ring_.unskip();
    ++requeueing;
    return taken;
  }
  /// Counts frames that were sent while the link was on its way.
  void count_missed(std::uint64_t frames) { ring_.skip(frames); }
  /// Halves its limit on unread descriptors until its terms next change, and takes back what is
  /// beyond that. False if it has nothing to take back.
  bool shed_unread();
  /// These slots have become vacant.
  void retire(std::span<const std::uint32_t> slots);
  /// Tells the subscriber so now, and not with the next frame.
  void send_retirements() {
    if (!to_retire_.empty()) std::ignore = send_mail({}, -1);
  }

  void read_socket();
  /// Asks for a packet when the subscriber next returns a frame, or makes room if there is none.
  void arm(std::uint32_t reserved);
  void watch(WatchList& list) const;
  /// The subscriber is gone. Releases all that it had.
  void dissolve();
  void tell(abi::PublisherStatus status);

 private:
  enum class Knowledge : std::uint8_t { unknown, introduced, unsuitable };
  /// What this link has to do with one slot.
  struct Place {
    Knowledge knowledge = Knowledge::unknown;
    std::uint8_t fds = 0;
    /// Frames that are queued or held, and not those in `fenced_returns_`.
    std::uint32_t lent = 0;
    std::uint32_t behind_fences = 0;
    /// See take_back_unread().
    std::uint32_t returned_unread = 0;
    /// The number of the Mail that introduced it.
    std::uint32_t mail = 0;
    /// The queue position at which it was last of use.
    std::uint64_t last_used = 0;
  };
  /// The word in the ring and the fence in the socket can be seen in either order.
  struct FencedReturn {
    std::uint32_t slot = 0;
    bool word_seen = false;
    bool fence_seen = false;
    /// Empty once it has signalled.
    Fence fence;
    StreamFds counted;
  };

  [[nodiscard]] bool knows(std::uint32_t slot) const {
    return slot < places_.size() && places_[slot].knowledge == Knowledge::introduced;
  }
  [[nodiscard]] bool takes_at_once(std::uint32_t slot) const {
    return has_room(0) && knows(slot) && !has_more_to_say_;
  }
  void enqueue(const FrameHeader& frame, const FrameBody& body, int fence) {
    // The publisher has seen to a lossless link's room, and to its Mail.
    const bool ready = lossless() ? knows(frame.slot) && ring_.queued() < end_.capacity
                                  : has_room(0) && knows(frame.slot) && fence < 0;
    if ((ready && !has_more_to_say_) || make_ready(frame.slot, fence)) {
      push(frame, body);
    }
  }
  void push(FrameHeader frame, const FrameBody& body) {
    Place& place = places_[frame.slot];
    ++place.lent;
    place.last_used = ring_.position();
    ++lent_;
    pool_.retain(frame.slot);
    frame.mail = mail_.sent();
    if (ring_.push(frame, body) && wake_subscriber(ring_.link())) ping(end_.socket.get());
  }
  void take_back(std::uint32_t slot) {
    --places_[slot].lent;
    --lent_;
    pool_.release(slot);
  }
  /// Makes room, and sends what must go ahead. False if the frame had to be skipped.
  [[nodiscard]] bool make_ready(std::uint32_t slot, int fence) {
    if (!lossless() && !has_room(0)) {
      // Returns are read late and in bulk, since each look costs a cache miss.
      collect();
      while (!has_room(0) && ring_.queued() > 0 && !ring_.broken()) {
        drop_oldest();
        if (lent_ >= allowance_) collect();
      }
    }
    return (!lossless() && fence < 0 && takes_at_once(slot)) || send_ahead_or_skip(slot, fence);
  }

  // link_sender.cpp
  void pass_by();
  void drop_queue();
  bool skip(int reason);
  void collect_unusual(const Returned& frame);
  void collect_fences();
  FencedReturn& fenced_return(std::uint32_t slot, bool FencedReturn::* lacking);
  [[nodiscard]] bool forwards() const {
    return ring_.link().subscriber_forwards == abi::forwards_mark;
  }

  // link_sender_mail.cpp
  [[nodiscard]] bool send_ahead_or_skip(std::uint32_t slot, int fence);
  [[nodiscard]] Result<bool> hand_over_with_mail(const FrameHeader& frame, const FrameBody& body,
                                                 int fence);
  [[nodiscard]] Result<bool> introduce_within_limit(std::uint32_t slot);
  [[nodiscard]] bool within_unread_limit();
  void note_in_driver_loans(std::uint32_t slot);
  /// One Mail: retirements, those of `slots` that the subscriber lacks, and the next frame's fence.
  [[nodiscard]] Result<bool> send_mail(std::span<const std::uint32_t> slots, int fence);
  [[nodiscard]] Result<bool> try_send_mail(std::span<const std::uint32_t> slots, int fence);
  /// Takes the queue and its unread Mail back, and sends again what is still of use.
  void requeue(std::size_t fds_to_spare);
  [[nodiscard]] Knowledge knowledge_of(std::uint32_t slot);
  /// How many descriptors a frame would add to those that are unread.
  [[nodiscard]] std::size_t cost_of(std::uint32_t slot, bool fenced);
  [[nodiscard]] std::size_t unread_limit(std::uint32_t slot) const;
  /// How many buffers the subscriber has descriptors for.
  [[nodiscard]] std::size_t window() const;
  [[nodiscard]] std::vector<std::uint32_t> with_likely_next(std::uint32_t slot);
  void forget_least_used(std::size_t most, std::span<const std::uint32_t> except);
  void forget(std::uint32_t slot);

  LinkEnd end_;
  RingSender ring_;
  FramePool& pool_;
  std::vector<Place> places_;
  /// The most frames that it may have, queued ones included.
  std::uint32_t allowance_ = 0;
  std::uint32_t lent_ = 0;
  std::uint32_t taken_back_unread_ = 0;
  /// A service's caller bounds both of its queues by itself, so there the whole ring may seem to be
  /// in use before it is worth a look.
  const std::uint32_t depth_;
  const bool gets_every_frame_;
  const bool needs_every_frame_;
  bool hung_up_ = false;
  /// Paused, or hung up.
  bool out_of_service_ = false;
  /// The next frame has retirements to take along, or the reason for a skip to clear.
  bool has_more_to_say_ = false;
  /// A fence waits in the socket until the process has room for it.
  bool socket_stuck_ = false;
  std::vector<FencedReturn> fenced_returns_;

  MailSender mail_;
  Terms terms_;
  std::uint32_t& changes_;
  const std::function<bool(const LinkSender&)> make_room_;
  /// Set by shed_unread().
  std::size_t lowered_limit_ = SIZE_MAX;
  const abi::Word32* shares_of_user_ = nullptr;
  std::uint32_t shares_of_publisher_ = 1;
  std::uint64_t unread_fds_of_user_ = unread_fds_for_streams();
  /// Slots that are introduced.
  std::unordered_set<std::uint32_t> introduced_;
  std::vector<std::uint32_t> to_retire_;
};

}  // namespace tensorheap::detail
