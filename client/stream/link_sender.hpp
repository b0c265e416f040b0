#pragma once

#include "link/ring.hpp"
#include "session/updates.hpp"
#include "stream/frame_pool.hpp"
#include "stream/waiting.hpp"

namespace tensorheap::detail {

/// A publisher's end of one link. It keeps its own account of what the subscriber has on loan, so
/// one that lies or stalls can tie up no more than the buffers that it paid for.
class LinkSender {
 public:
  /// `slots` and `doorbell` are borrowed.
  LinkSender(LinkEnd link, Slots& slots, const WakeFd& doorbell);
  LinkSender(const LinkSender&) = delete;
  LinkSender& operator=(const LinkSender&) = delete;
  ~LinkSender();

  [[nodiscard]] std::uint64_t id() const { return end_.id; }
  [[nodiscard]] const std::string& peer() const { return end_.peer; }
  [[nodiscard]] bool lossless() const { return end_.policy == Policy::lossless; }
  /// Frames are still offered to it.
  [[nodiscard]] bool active() const {
    return !ring_.broken() && !hung_up_ &&
           ring_.link().subscriber_left.load(std::memory_order_relaxed) == 0;
  }
  /// Nobody has the other end, and nothing more will come back.
  [[nodiscard]] bool hung_up() const { return hung_up_; }
  [[nodiscard]] std::uint32_t lent() const { return lent_; }
  [[nodiscard]] std::uint64_t queued() const { return ring_.queued(); }
  [[nodiscard]] std::size_t pending_fences() const { return fences_.size(); }

  void set_terms(Terms terms);
  /// For a doorbell that was opened after this outlet was made.
  void watch_socket() const;

  /// Whether it could take one more frame, beyond `reserved`, without dropping any.
  [[nodiscard]] bool has_room(std::uint32_t reserved) const {
    return ring_.queued() + reserved < end_.depth && lent_ + reserved < allowance_;
  }
  /// Takes back what the subscriber has returned.
  void collect();

  /// Sends the buffer's fds, unless the subscriber has them. False if it has too much unread.
  [[nodiscard]] Result<bool> introduce(std::uint32_t slot) {
    if (slot < places_.size() && places_[slot].standing != Standing::unknown) [[likely]] {
      return true;
    }
    return send_introductions(slot);
  }
  /// Sends the fence of the next frame. False as for introduce().
  [[nodiscard]] Result<bool> send_fence(int fence);
  /// Drops the oldest frames of a `latest` queue until one more fits. False if it cannot.
  [[nodiscard]] bool make_room() { return has_room(0) || drop_for_room(); }
  void prepare() const { ring_.prepare(); }
  /// Needs room, and the slot introduced.
  void offer(FrameHeader frame, std::span<const std::byte> metadata);
  void skip() { ring_.skip(); }
  void retire(std::span<const std::uint32_t> slots);

  /// Asks for the doorbell to ring when the subscriber next takes or returns a frame.
  void arm();
  /// The subscriber is gone. Releases all that it had, and gives the fences still to be waited for.
  [[nodiscard]] std::vector<std::pair<std::uint32_t, UniqueFd>> dissolve();
  void tell(abi::PublisherStatus status);

 private:
  enum class Standing : std::uint8_t { unknown, introduced, unsuitable };
  struct Place {
    Standing standing = Standing::unknown;
    std::uint32_t lent = 0;
    /// The number of the Mail that introduced it.
    std::uint32_t mail = 0;
  };

  [[nodiscard]] Result<bool> send_introductions(std::uint32_t slot);
  [[nodiscard]] bool suits(const MappedBuffer& block) const;
  [[nodiscard]] Result<bool> send_mail(wire::Mail& mail, std::span<const int> fds);
  /// As far as the subscriber admits.
  [[nodiscard]] std::uint32_t unread_mail() const;
  [[nodiscard]] bool forwards() const {
    return ring_.link().subscriber_forwards == abi::forwards_mark;
  }
  void read_socket();
  void await_fences();
  bool drop_for_room();
  void take_back(std::uint32_t slot);

  LinkEnd end_;
  RingSender ring_;
  Slots& slots_;
  const WakeFd& doorbell_;
  Terms terms_;
  std::uint32_t allowance_ = 0;
  std::uint32_t lent_ = 0;
  std::vector<Place> places_;
  bool hung_up_ = false;

  std::uint32_t mail_sent_ = 0;
  std::vector<std::uint32_t> to_retire_;
  /// The Mails that introduced buffers which have been retired since. While unread, they pin them.
  std::vector<std::uint32_t> stale_mail_;
  /// Frames that came back with a fence, by slot. The fence is empty until it has been read.
  std::map<std::uint32_t, UniqueFd> fences_;
  /// Fences that were read before their frames were collected.
  std::map<std::uint32_t, UniqueFd> early_fences_;
};

/// Never waits.
[[nodiscard]] bool has_signalled(int fence);

}  // namespace tensorheap::detail
