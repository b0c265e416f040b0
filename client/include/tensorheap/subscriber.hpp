#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorheap/memory_handle.hpp"
#include "tensorheap/timeout.hpp"
#include "tensorheap/unique_fd.hpp"

namespace tensorheap {

namespace detail {
class PublisherState;
class SubscriberState;
class CallerState;
class ServiceState;
class ReplyReceiver;
}  // namespace detail

enum class Policy : std::uint32_t {
  latest = 0,    ///< A full queue drops its oldest frame, and counts it.
  lossless = 1,  ///< A full queue makes the publisher wait.
};

/// How to wait. To wait in an event loop instead, see Subscriber::fd() and Publisher::fd().
enum class Wait : std::uint32_t {
  automatic = 0,  ///< Spin briefly, then sleep.
  spin = 1,
  sleep = 2,
};

struct SubscribeOptions {
  Policy policy = Policy::latest;
  /// How many frames may wait in the queue: 1 to 1,024.
  std::uint32_t depth = 4;
  /// How many received frames may be held at once: 1 to 256.
  std::uint32_t hold = 2;
  Wait wait = Wait::automatic;
  /// If set, a publisher whose layout does not match is an error (Code::layout_mismatch).
  std::optional<Layout> layout;
  std::string heap;
  std::vector<std::string> devices;
  Needs needs;
  /// The name has the shell's wildcards, and stands for every stream that matches and that this
  /// user may read, now or later. `hold` is for all of them together, and `depth` for each.
  bool pattern = false;
  /// One user's subscribers with the same group count as one: each frame goes to one of them, and
  /// by choice to one that is free. They must agree on the policy. What a dead member of a lossless
  /// group had goes to another.
  std::string group;
};

/// Names the frame that another was made from, however many stages back.
struct Origin {
  std::string stream;
  /// It differs for each publisher, so a restarted one repeats no origin.
  std::uint64_t epoch = 0;
  std::uint64_t sequence = 0;
  auto operator<=>(const Origin&) const = default;
};

/// A received frame, on loan and read-only. It goes back when it and all its views are gone.
class Frame : public MemoryHandle {
 public:
  Frame() = default;
  Frame(Frame&& other) noexcept
      : MemoryHandle(std::exchange(other.block_, nullptr)),
        loan_(std::exchange(other.loan_, nullptr)) {}
  Frame& operator=(Frame&& other) noexcept;
  ~Frame() {
    if (loan_ != nullptr) release();
  }

  /// Counts its publisher's frames, from 0.
  [[nodiscard]] std::uint64_t sequence() const;
  /// CLOCK_MONOTONIC, in nanoseconds: when it was sent, unless the publisher gave a time.
  [[nodiscard]] std::int64_t timestamp() const;
  [[nodiscard]] std::uint64_t used() const;
  /// The stream that it came on.
  [[nodiscard]] const std::string& stream() const;
  /// Its own stream, epoch and sequence, unless it was forwarded or sent with a cause or an origin.
  [[nodiscard]] Origin origin() const;
  /// Another member of the group had received it, and died.
  [[nodiscard]] bool redelivered() const;
  [[nodiscard]] std::span<const std::byte> metadata() const;
  /// The sync_file that the frame was sent with, borrowed; or -1. To save descriptors, one that has
  /// signalled success may be left out for a subscriber that is far behind or holds many frames.
  [[nodiscard]] int fence() const;

  /// Waits for the frame's fence, if it has one, and fails if that signals an error. It also waits
  /// for the fences that drivers have attached to a dma-buf.
  [[nodiscard]] Result<ReadView> read(Timeout timeout = forever) const;

  /// It waits as read() does.
  [[nodiscard]] Result<DeviceScope> device_scope(Timeout timeout = forever) const;

  /// Empties the handle.
  void release();
  /// As release(), but the buffer is not reused before `fence` signals. If `fence` is a file that
  /// cannot be waited for, the buffer is replaced instead.
  void release(UniqueFd fence);

 private:
  friend class detail::PublisherState;
  friend class detail::SubscriberState;
  friend class detail::CallerState;
  friend class detail::ServiceState;
  friend class detail::ReplyReceiver;
  Frame(detail::MappedBuffer* block, detail::Loan* loan) : MemoryHandle(block), loan_(loan) {}
  detail::Loan* loan_ = nullptr;
};

class Subscriber {
 public:
  Subscriber() = default;
  Subscriber(Subscriber&& other) noexcept = default;
  Subscriber& operator=(Subscriber&& other) noexcept;
  ~Subscriber();

  /// The next frame. A publisher that is not there, or has died, is waited for. Fails with
  /// Code::timeout, Code::end_of_stream after Publisher::finish(), and at once with
  /// Code::hold_limit. If a later publisher does not suit this subscriber, one call says why.
  [[nodiscard]] Result<Frame> receive(Timeout timeout = forever);
  /// As receive(0), but an empty queue gives an empty Frame and not an error, which is cheaper. It
  /// fails with Code::hold_limit only if a frame is waiting.
  [[nodiscard]] Result<Frame> try_receive();
  /// Waits for one frame as receive() does, and then up to `linger` for more, though not beyond
  /// `timeout`. It gives at most `most`, and no more than the hold leaves room for. A redelivered
  /// frame comes alone, so that one which kills its reader takes no others with it.
  [[nodiscard]] Result<std::vector<Frame>> receive_batch(std::size_t most,
                                                         Timeout linger = Timeout::zero(),
                                                         Timeout timeout = forever);
  /// For a batch that an event loop gathers: as try_receive(), but it leaves a redelivered frame in
  /// the queue, and gives nothing in place of an error that the next call will report.
  [[nodiscard]] Frame try_receive_more();
  /// The last try_receive_more() gave nothing for a reason that waiting will not change.
  [[nodiscard]] bool batch_is_over() const;

  /// It has a live publisher.
  [[nodiscard]] bool connected() const;
  /// What the publisher gave, with its bounds. Nothing if there is none, or if they differ.
  [[nodiscard]] std::optional<Layout> layout() const;

  /// For poll, epoll, Asio or asyncio; borrowed. It is readable while try_receive() would give a
  /// frame, the end of the stream or a refusal, and so not at the hold limit. It also wakes when
  /// the library has work to do; a try_receive() that gives nothing does that work.
  [[nodiscard]] Result<int> fd();

  /// Frames that were offered to this subscriber and that it will never receive.
  [[nodiscard]] std::uint64_t dropped() const;
  /// It holds as many frames as SubscribeOptions::hold allows. If one of them is held only by a
  /// call of a service, this is false, and receive() waits for the worker to let go.
  [[nodiscard]] bool at_hold_limit() const;
  [[nodiscard]] const std::string& name() const;

  /// Leaves the stream, and ends other threads' waits. Frames that are held stay valid.
  void close();
  /// The same with frames that were received and not begun on, such as half a batch. Releasing them
  /// would tell a lossless group that they are done; this has it give them to another member.
  void close_with_unread(std::vector<Frame> unread);

 private:
  friend class Client;
  explicit Subscriber(std::shared_ptr<detail::SubscriberState> state) : state_(std::move(state)) {}
  std::shared_ptr<detail::SubscriberState> state_;
};

}  // namespace tensorheap
