#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorheap/buffer.hpp"
#include "tensorheap/subscriber.hpp"

namespace tensorheap {

inline constexpr std::size_t max_metadata_size = 256;

/// Who may subscribe with Policy::lossless, and so stall the stream.
enum class Lossless : std::uint32_t { same_user = 0, anyone = 1, nobody = 2 };

struct PublishOptions {
  /// How many frames may be acquired and not yet sent: 1 to 256.
  std::uint32_t hold = 2;
  Lossless lossless = Lossless::same_user;
  Wait wait = Wait::automatic;
  std::string heap;
  std::vector<std::string> devices;
  Needs needs;
  /// The stream only forwards, and has no pool of its own.
  bool forward_only = false;
  /// Buffers of this client, such as a driver's imported ones, to be the whole pool; it holds
  /// them from here on. All of them can be acquired at once, and acquire() returning one says
  /// that it is free again. A subscriber is refused if its hold does not fit, or for a lossless
  /// one its depth and hold. `latest` queues give frames back when the pool runs out.
  std::vector<const Buffer*> pool;
  /// The stream may have any number of publishers, if each says so and all have the same layout. It
  /// ends when the last one finishes.
  bool shared = false;
  /// A late subscriber starts with this many of the last frames, 0 to 8, as far as its depth
  /// allows. Each costs a buffer. That holds while the publisher makes no call, and after finish().
  std::uint32_t retain = 0;
};

struct SendOptions {
  /// How many bytes hold data. Unset: all, or for a forwarded frame what it came with.
  std::optional<std::uint64_t> used;
  /// CLOCK_MONOTONIC, in nanoseconds. Unset: now, or for a forwarded frame what it came with.
  std::optional<std::int64_t> timestamp;
  /// Copied; at most max_metadata_size bytes.
  std::span<const std::byte> metadata;
  /// A sync_file that signals when the contents are ready; borrowed. The buffer is not acquired
  /// again before that.
  int fence = -1;
  /// The received frame that this one was made from; borrowed. It gives its origin and timestamp.
  const Frame* cause = nullptr;
  /// Sets the origin outright.
  std::optional<Origin> origin;
};

/// Clearing a new one for each frame would be a tenth of a hand-off.
inline constinit const SendOptions default_send_options{};

struct TakeBackOptions {
  Timeout timeout = forever;
  /// `latest` queues give the frame up, with any older ones, and count them as dropped.
  bool drop_queued = false;
};

/// An array to copy into a frame; borrowed.
struct Array {
  /// Packed, in row-major order. An image's planes follow one another.
  std::span<const std::byte> bytes;
  /// As for OutgoingFrame::resize(). Empty: the size that the frame has, or if only the first axis
  /// varies, the size that `bytes` has.
  std::vector<std::uint64_t> shape;
  /// For a record.
  std::string_view field;
};

/// A free buffer of a stream, to fill and send. It holds the bytes of some earlier frame, and is at
/// its largest until it is resized.
class OutgoingFrame : public MemoryHandle {
 public:
  OutgoingFrame() = default;
  OutgoingFrame(OutgoingFrame&& other) noexcept
      : MemoryHandle(std::exchange(other.block_, nullptr)),
        publisher_(other.publisher_),
        slot_(other.slot_) {}
  OutgoingFrame& operator=(OutgoingFrame&& other) noexcept;
  ~OutgoingFrame() {
    if (block_ != nullptr) release();
  }

  [[nodiscard]] Result<WriteView> write();
  [[nodiscard]] Result<ReadView> read() const;
  [[nodiscard]] Result<DeviceScope> device_scope() const;

  /// Sets the sizes that may vary. `shape` is a tensor's whole shape, or an image's height and
  /// width. Shortening only the first axis keeps the contents. A view that is open keeps its
  /// bytes(), but its layout, planes and fields follow.
  Result<> resize(std::span<const std::uint64_t> shape) { return resize({}, shape); }
  Result<> resize(std::initializer_list<std::uint64_t> shape) {
    return resize({}, std::span(shape));
  }
  /// The same for one field of a record.
  Result<> resize(std::string_view field, std::span<const std::uint64_t> shape);
  Result<> resize(std::string_view field, std::initializer_list<std::uint64_t> shape) {
    return resize(field, std::span(shape));
  }
  /// Resizes and copies: one array, or one for each field of a record.
  Result<> fill(std::span<const Array> arrays);

  /// Where its buffer stands in PublishOptions::pool, for a stream that was given one.
  [[nodiscard]] std::size_t index() const { return slot_; }

  /// Ends open scopes, offers the frame to every subscriber and empties the handle. It returns the
  /// frame's sequence number, and never waits for a subscriber. After an error the frame is still
  /// held.
  Result<std::uint64_t> send(const SendOptions& options = default_send_options);

  /// Gives the buffer back unsent.
  void release();

 private:
  friend class detail::PublisherState;
  OutgoingFrame(detail::MappedBuffer* block, detail::PublisherState* publisher, std::uint32_t slot)
      : MemoryHandle(block), publisher_(publisher), slot_(slot) {}
  detail::PublisherState* publisher_ = nullptr;
  std::uint32_t slot_ = 0;
};

class Publisher {
 public:
  Publisher() = default;
  Publisher(Publisher&& other) noexcept = default;
  Publisher& operator=(Publisher&& other) noexcept;
  ~Publisher();

  /// A free buffer, and a place in every lossless subscriber's queue. A timeout names whoever is
  /// in the way. The frame's layout can differ from the last one's in strides and offsets, when a
  /// new subscriber's needs have moved the stream to a new pool.
  [[nodiscard]] Result<OutgoingFrame> acquire(Timeout timeout = forever);
  /// As acquire(0), but gives an empty frame and not an error when there is none to be had.
  [[nodiscard]] Result<OutgoingFrame> try_acquire();

  /// Acquires, fills and sends.
  Result<std::uint64_t> send(std::span<const Array> arrays,
                             const SendOptions& options = default_send_options,
                             Timeout timeout = forever);
  Result<std::uint64_t> send(const Array& array, const SendOptions& options = default_send_options,
                             Timeout timeout = forever) {
    return send({&array, 1}, options, timeout);
  }

  /// Sends a received frame on, with new metadata and no copy, map or cache sync. Its fence and
  /// origin go with it. `frame` must be from the same Client and match the stream's layout. It is
  /// emptied on success, and then no longer counts against its subscriber's hold. Once this
  /// stream's subscribers are done with it, it goes back to its own publisher in the next
  /// forward(), or while this client waits on or polls either stream.
  Result<std::uint64_t> forward(Frame& frame, const SendOptions& options = default_send_options,
                                Timeout timeout = forever);

  /// Sends a buffer of the program's own as it is, such as one of a driver that has no fixed pool.
  /// It must match the stream's layout, and must not be written to until take_back() has succeeded.
  /// Fails with Code::conflict if it does not meet the stream's needs, and with Code::busy if it
  /// is still on loan.
  Result<std::uint64_t> lend(const Buffer& buffer,
                             const SendOptions& options = default_send_options,
                             Timeout timeout = forever);
  /// Waits until no subscriber and no device has a buffer that was lent. Code::busy says that this
  /// can never be known, because a stage died with it forwarded; so does Code::closed. Write to
  /// another buffer in its place then.
  Result<> take_back(const Buffer& buffer, const TakeBackOptions& options = {});

  /// Tells the operator of frames that the source passed over, such as a camera's driver. With
  /// `as_dropped` they also count in Subscriber::dropped(), but for a group's members.
  void count_skipped(std::uint64_t frames, bool as_dropped = false);

  /// For poll, epoll, Asio or asyncio; borrowed. It is readable while try_acquire() would give a
  /// frame or an error. It also wakes when the library has work to do; a try_acquire() that gives
  /// nothing does that work. With `forward_only`, it says when a forward() that timed out can go
  /// on.
  [[nodiscard]] Result<int> fd();

  /// How many subscribers the next frame would be offered to. A group counts as one.
  [[nodiscard]] std::size_t subscribers();
  /// Waits until there are at least `count`.
  Result<> wait_for_subscribers(std::size_t count, Timeout timeout = forever);

  [[nodiscard]] const std::string& name() const;
  /// As it was given, with its bounds.
  [[nodiscard]] const Layout& layout() const;

  /// Closes, and has subscribers get Code::end_of_stream once they have drained their queues.
  /// With `retain`, it keeps the stream for late subscribers until close().
  void finish();
  /// As finish(), after waiting for lossless groups to release every frame, so that it can pass on
  /// what a dying member had. After a timeout the publisher is still open.
  Result<> finish(Timeout timeout);
  /// Leaves the stream, and ends other threads' waits. Subscribers wait for the next publisher.
  void close();

 private:
  friend class Client;
  explicit Publisher(std::shared_ptr<detail::PublisherState> state) : state_(std::move(state)) {}
  std::shared_ptr<detail::PublisherState> state_;
};

}  // namespace tensorheap
