#pragma once

#include <map>

#include "link/ring.hpp"
#include "link/samples.hpp"
#include "os/spin_lock.hpp"
#include "session/updates.hpp"
#include "stream/loan.hpp"
#include "stream/retained_packet.hpp"
#include "stream/spinner.hpp"
#include "stream/watch_list.hpp"

namespace tensorheap::detail {

/// A subscriber's end of one link. It trusts nothing that the publisher writes or sends.
///
/// A hand-off is all in this file. link_receiver.cpp has what comes and goes on the socket.
class LinkReceiver {
 public:
  /// `changes` is borrowed. See Endpoint::changes_.
  LinkReceiver(LinkEnd link, std::uint32_t& changes);
  LinkReceiver(const LinkReceiver&) = delete;
  LinkReceiver& operator=(const LinkReceiver&) = delete;
  ~LinkReceiver() { forget_buffers(); }

  LinkEnd end;
  RingReceiver ring;
  /// It has ended, and there are no descriptors for it until others have been drained.
  bool must_wait = false;

  /// False if there is surely no frame. It reads only the line on which a waiter spins.
  [[nodiscard]] bool may_have_frame() const { return ring.ready() || !retained_.empty(); }
  /// The usual case of take(): a frame of fixed size with no fence, in a buffer that is known. If
  /// that is not what waits, it gives false and takes nothing.
  [[nodiscard]] bool take_plain(Loan& loan) {
    FrameCopy& frame = loan.frame;
    if (!retained_.empty() || !fences_.empty() || !ring.peek(frame)) return false;
    if (frame.slot >= slots_.size() || lacks_mail(frame.mail)) return false;
    const Known& known = slots_[frame.slot];
    if (!known.plain || frame.used > known.buffer->description().size || frame.fenced ||
        (frame.marks & (abi::failure | abi::redelivered)) != 0) {
      return false;
    }
    // The program is about to read it, and it is in the publisher's cache.
    if (const void* contents = known.buffer->first_line()) __builtin_prefetch(contents);
    if (!ring.take()) return false;
    wake_sender(abi::waits_for_room);
    loan.given = false;
    loan.buffer = known.buffer;
    return true;
  }
  /// Fills in the loan's frame, buffer and fence. False if no frame is waiting. After
  /// Code::out_of_fds the frame is still in the queue. So is one with any of the marks in `leave`,
  /// and the loan's frame then has them.
  [[nodiscard]] Result<bool> take(Loan& loan, std::uint32_t leave = 0);

  /// After take() has failed: whether that frame is there for another try.
  [[nodiscard]] bool still_queued(const Loan& loan) const {
    return ring.position() == loan.frame.position;
  }
  [[nodiscard]] bool has_frame() {
    return (!retained_.empty() && has_retained()) || ring.has_frame();
  }
  /// Lets go of `lock` until a frame may be waiting, the link ends, or `interrupted()`. False if
  /// the spinner stopped it.
  template <typename Lock, typename Interrupted>
  [[nodiscard]] bool spin(Lock& lock, Spinner& spinner, Interrupted interrupted) const {
    const abi::Word64& ticket = ring.next_ticket();
    const std::uint64_t position = ring.position();
    const abi::Word32& status = ring.link().publisher_status;
    const auto next_writes = ring.next_writes();
    lock.unlock();
    bool goes_on = true;
    do {
      for (const void* line : next_writes) claim_line(line);
      goes_on = spinner.step();
    } while (goes_on && ticket.load(std::memory_order_relaxed) <= position &&
             status.load(std::memory_order_relaxed) == abi::publishing && !interrupted());
    lock.lock();
    return goes_on;
  }
  /// For the first few microseconds of a wait, within which most polled ones end. That is too short
  /// to need a deadline, and the endpoint's lock is kept unless another thread asks for it.
  void spin_briefly(const SpinLock& held) const {
    const abi::Word64& ticket = ring.next_ticket();
    const std::uint64_t position = ring.position();
    const auto next_writes = ring.next_writes();
    for (int steps = 0; steps < 128 && !held.wanted(); ++steps) {
      for (const void* line : next_writes) claim_line(line);
      pause_core();
      if (ticket.load(std::memory_order_relaxed) > position) return;
    }
  }
  /// For the operator's sake. `now_ns` may be coarse.
  void note_receipt(Loan& loan, std::int64_t now_ns) {
    if (samples_.take_turn(now_ns)) sample_receipt(loan);
  }
  void note_release(Loan& loan) const {
    if (loan.sample != 0) samples_.end_span(std::exchange(loan.sample, 0));
  }
  /// For a group's member. See abi::Link::wants_work.
  void want_work() const {
    abi::Word32& wants = ring.link().wants_work;
    if (wants.load(std::memory_order_relaxed) != 0) return;
    wants = 1;
    wake_sender(abi::waits_for_idle);
  }
  void want_no_work() const { ring.link().wants_work.store(0, std::memory_order_relaxed); }

  /// `fenced` if its fence has been sent. The loan of a given buffer then lasts until end_loan().
  void give_back(Loan& loan, bool fenced = false) {
    loan.fence.reset();
    if (loan.spoiled) {
      mark_as_forwarding();
    }
    if (loan.given && !fenced) {
      end_loan(loan);
    }
    ring.give_back({loan.frame.slot, fenced, std::exchange(loan.spoiled, false)});
    wake_sender(abi::waits_for_room | abi::waits_for_return);
  }
  /// False if the socket cannot take it now.
  [[nodiscard]] bool send_return_fence(const Loan& loan) const;
  /// Stops counting the loan in the link's DriverLoans, if it is.
  void end_loan(Loan& loan) const;
  /// What the subscriber fails to return from now on may be in others' hands.
  void mark_as_forwarding() const {
    if (abi::Word32& mark = ring.link().subscriber_forwards; mark != abi::forwards_mark) {
      mark = abi::forwards_mark;
    }
  }

  /// The publisher will send nothing more.
  [[nodiscard]] bool over() const {
    return hung_up_ || ring.link().publisher_status.load() != abi::publishing;
  }
  [[nodiscard]] bool finished() const { return ring.link().publisher_status == abi::finished; }
  [[nodiscard]] std::uint64_t dropped();

  /// Notices the publisher's death. Unless a frame waits, it also empties the sockets.
  void read_socket();
  /// Asks to be woken by the next frame if `for_frames`, and in any case by the link's end.
  void arm(WatchList& list, bool for_frames);
  void forget_buffers();
  /// Those of the buffers that it knows.
  [[nodiscard]] std::uint32_t open_fds() const;
  /// They no longer count as a stream's, so that the process states a budget without them.
  void leave_budget() { unbudgeted_ = StreamFds(-std::int64_t{open_fds()}); }

 private:
  struct Known {
    std::shared_ptr<MappedBuffer> buffer;
    bool given = false;
    /// It is there, of fixed size, and not given.
    bool plain = false;
  };

  [[nodiscard]] bool lacks_mail(std::uint32_t count) const {
    return static_cast<std::int32_t>(count - mail_read_) > 0;
  }
  void wake_sender(std::uint32_t what) const {
    if (ring.sender_waits(what)) {
      ping(end.socket.get());
    }
  }
  /// Reads no further than that, since the fences of later frames would cost descriptors.
  [[nodiscard]] Result<> read_mail(std::uint32_t count);
  /// False if the socket is empty.
  [[nodiscard]] Result<bool> read_packet(int socket);
  void open_mail(const wire::Mail& mail, std::span<UniqueFd> fds);
  [[nodiscard]] Result<> introduce(const wire::Introduction& entry, std::span<UniqueFd>& fds);
  void retire(std::uint32_t slot);
  [[nodiscard]] bool take_given(std::uint32_t slot);
  void take_fence(Loan& loan);
  [[nodiscard]] static Result<> set_sizes(MappedBuffer& buffer, const FrameCopy& frame);
  [[nodiscard]] Failure refuse(Loan& loan, const std::optional<Error>& cause = {});
  void sample_receipt(Loan& loan);
  void accept_retained();
  [[nodiscard]] bool has_retained();
  [[nodiscard]] bool take_retained(Loan& loan);

  /// They stand for the first positions of the queue.
  std::vector<RetainedFrame> retained_;
  std::vector<Known> slots_;
  /// By queue position.
  std::map<std::uint64_t, UniqueFd> fences_;
  std::uint32_t mail_read_ = 0;
  bool hung_up_ = false;
  /// A packet waits in the link's socket until the process has room for its descriptors.
  bool socket_stuck_ = false;
  /// Where Mail comes, once the publisher has redirected it.
  UniqueFd mail_socket_;
  StreamFds counted_;
  StreamFds unbudgeted_;
  SampleWriter samples_;
  SpareFds spare_;
  std::uint32_t& changes_;
  std::uint64_t dropped_ = 0;
  /// Why a buffer that was introduced is not there.
  std::optional<Error> trouble_;
};

}  // namespace tensorheap::detail
