// Keeps a camera supplied with a stream's free buffers, and sends the ones that it has filled.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "capture/camera.hpp"
#include "tensorheap/tensorheap.hpp"

namespace tensorheap::cli {

class CameraPublisher {
 public:
  /// The camera writes into the stream's own pool, which grows and shrinks with its subscribers.
  /// `options.hold` is how many buffers the camera is given at a time.
  [[nodiscard]] static Result<std::unique_ptr<CameraPublisher>> into_stream_buffers(
      Camera& camera, Client& client, const std::string& stream, PublishOptions options);
  /// `count` buffers of the driver's own become the stream's whole pool. `memory` says what
  /// they are, which the kernel does not tell.
  [[nodiscard]] static Result<std::unique_ptr<CameraPublisher>> into_driver_buffers(
      Camera& camera, Client& client, const std::string& stream, PublishOptions options,
      std::uint32_t count, ImportOptions memory);

  explicit CameraPublisher(Camera& camera) : camera_(camera) {}
  CameraPublisher(const CameraPublisher&) = delete;
  CameraPublisher& operator=(const CameraPublisher&) = delete;
  /// Stops the camera first, so that it writes to no buffer that has been given back.
  ~CameraPublisher() { camera_.stop(); }

  /// Gives the camera as many buffers as it takes, or as are free.
  Result<> queue_free_buffers();
  /// Sends a frame if the camera has one ready, and says whether it had.
  Result<bool> send_ready();

  [[nodiscard]] Publisher& publisher() { return publisher_; }
  [[nodiscard]] const std::string& heap() const { return heap_; }
  [[nodiscard]] std::size_t queued() const { return queued_; }
  [[nodiscard]] bool wants_buffers() const { return queued_ < depth_; }
  [[nodiscard]] std::uint64_t sent() const { return sent_; }
  /// Frames that the driver skipped, or marked as damaged.
  [[nodiscard]] std::uint64_t lost() const { return lost_; }

 private:
  struct Slot {
    /// Empty unless it is queued.
    OutgoingFrame frame;
    /// Open while a driver writes with the CPU. Its end, in send(), cleans the caches for devices.
    WriteView cpu_access;
    bool was_used = false;
    /// Expires when the buffer that was last queued here leaves the pool.
    std::weak_ptr<void> buffer;
  };

  Result<std::size_t> slot_for(const OutgoingFrame& frame);
  void count_lost(std::uint64_t frames);

  Camera& camera_;
  Publisher publisher_;
  std::vector<Slot> slots_;
  bool driver_buffers_ = false;
  std::string heap_;
  std::size_t depth_ = 0;
  std::size_t queued_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t lost_ = 0;
  std::optional<std::uint32_t> next_sequence_;
};

}  // namespace tensorheap::cli
