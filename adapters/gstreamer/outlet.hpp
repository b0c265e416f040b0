// The publishing side of tensorheapsink, which it shares with the buffer pools that it proposes.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "properties.hpp"
#include "video.hpp"

namespace tensorheap::gst {

/// What the frames of one set of caps have in common.
struct Format {
  std::string caps_text;
  /// Unset if they travel as blobs.
  std::optional<GstVideoInfo> image;
};

/// Any thread may use it. No call waits for longer than a nap: after Code::timeout, the caller
/// decides whether to try again.
class Outlet {
 public:
  /// Connects as the properties of `element` say. It publishes once it knows a layout.
  [[nodiscard]] static Result<std::shared_ptr<Outlet>> open(GstElement* element);

  /// Publishes frames that have this padding to their right and below them.
  Result<> publish_padded(const GstVideoInfo& info, const GstVideoAlignment& alignment);
  /// A free frame of the stream, for upstream to write into. Null if upstream has `hold` already.
  [[nodiscard]] Result<Owned<GstBuffer>> lend(const GstVideoInfo& info);

  /// Sends the frame that `buffer` is, or else a copy. Returns whether it had to copy.
  [[nodiscard]] Result<bool> send(GstBuffer* buffer, const Format& format,
                                  std::optional<std::int64_t> timestamp);
  /// Ends the stream. The next frame starts it again.
  Result<> finish(const Format& format);
  /// Leaves the stream for good, whatever buffers and pools are still about.
  void close();

 private:
  struct Publication;
  class Lent;
  using Shared = std::shared_ptr<Publication>;

  /// The caller holds `mutex_`.
  Result<Shared> publish(const Layout& layout, const Needs& needs);
  /// The current publication if it suits, and otherwise a new one.
  Result<Shared> publication_for(const std::optional<GstVideoInfo>& image, std::uint64_t bytes);
  Result<> await_subscribers(Publication& publication);

  Endpoint endpoint_;
  guint hold_ = 0;
  /// 0 once they have come.
  std::atomic<guint> awaited_ = 0;
  std::mutex mutex_;
  Shared current_;
  bool closed_ = false;
};

/// A pool of the outlet's frames. When none can be lent it gives plain memory, which is copied.
[[nodiscard]] GstBufferPool* new_buffer_pool(GstElement* sink, std::shared_ptr<Outlet> outlet);

}  // namespace tensorheap::gst
