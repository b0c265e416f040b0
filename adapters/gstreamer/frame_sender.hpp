// The publishing side of tensorheapsink, which it shares with the buffer pools that it proposes.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "lender.hpp"
#include "properties.hpp"
#include "video.hpp"

namespace tensorheap::gst {

/// What the frames of one set of caps have in common.
struct Format {
  std::string caps_text;
  /// Unset if they travel as blobs.
  std::optional<GstVideoInfo> image;
  /// Not 0 for tiles, which can only be passed on in upstream's own dma-bufs.
  std::uint64_t modifier = 0;
  /// See `orientations` in metadata.hpp. It comes by a tag, and outlasts the caps.
  std::uint32_t orientation = 0;
};

enum class Sent : std::uint8_t { in_place, copied, dropped };

/// Any thread may use it. No call waits for longer than poll_interval: after Code::timeout, the
/// caller decides whether to try again.
class FrameSender {
 public:
  /// Connects as the properties of `element` say. It publishes once it knows a layout.
  [[nodiscard]] static Result<std::shared_ptr<FrameSender>> open(GstElement* element);

  /// Publishes frames that have this padding to their right and below them.
  Result<> publish_padded(const GstVideoInfo& info, const GstVideoAlignment& alignment);
  /// A free frame of the stream, for upstream to write into. Null if upstream has `hold` already.
  [[nodiscard]] Result<Owned<GstBuffer>> lend(const GstVideoInfo& info);

  /// Sends `buffer`: as it is if lend() made it or it is upstream's own dma-buf, and otherwise as a
  /// copy.
  [[nodiscard]] Result<Sent> send(GstBuffer* buffer, const Format& format,
                                  std::optional<std::int64_t> timestamp);
  void count_skipped(std::uint64_t frames);
  /// Upstream wants its buffers back. This one waits, for a second at most.
  void drain() { lender_->drain(); }
  /// Ends the stream. The next frame starts it again.
  Result<> finish(const Format& format);
  /// Closes the publisher, even if GStreamer still has buffers or pools that refer to this.
  void close();

 private:
  struct Publication;
  class LentFrame;
  using PublicationPtr = std::shared_ptr<Publication>;

  /// The caller holds `mutex_`. Unless `for_upstream`, its pool is only for copies.
  Result<PublicationPtr> publish(const Layout& layout, const Needs& needs,
                                 bool for_upstream = true);
  /// For frames in upstream's own dma-bufs.
  Result<PublicationPtr> publication_for(const Image& image);
  /// The current publication if it suits, and otherwise a new one.
  Result<PublicationPtr> publication_for(const std::optional<GstVideoInfo>& image,
                                         std::uint64_t bytes);
  Result<> await_subscribers(Publication& publication);

  Connection connection_;
  guint hold_ = 0;
  /// The wait-for-subscribers property, and 0 once that many have joined.
  std::atomic<guint> subscribers_to_await_ = 0;
  std::unique_ptr<Lender> lender_;
  std::mutex mutex_;
  PublicationPtr current_;
  bool closed_ = false;
};

/// A pool of the sender's frames. When none can be lent it gives plain memory, which is copied.
[[nodiscard]] GstBufferPool* new_buffer_pool(GstElement* sink, std::shared_ptr<FrameSender> sender);

}  // namespace tensorheap::gst
