// The subscribing side of tensorheapsrc: frames in, GstBuffers out.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "metadata.hpp"
#include "properties.hpp"
#include "video.hpp"

namespace tensorheap::gst {

class FrameReceiver {
 public:
  /// Subscribes as the properties of `element` say.
  [[nodiscard]] static Result<std::unique_ptr<FrameReceiver>> open(GstElement* element);

  [[nodiscard]] Subscriber& subscriber() { return subscriber_; }
  /// Picks the way to describe the frame that update_caps() last saw which `downstream` prefers.
  /// Null before any frame, and empty if it takes none.
  [[nodiscard]] Owned<GstCaps> choose_caps(GstCaps* downstream);
  [[nodiscard]] const GstCaps* offers() const { return caps_.get(); }
  /// Returns whether they have changed.
  [[nodiscard]] Result<bool> update_caps(const Frame& frame);

  /// `frame` has been through update_caps(), and its fence has signalled. The buffer is the frame
  /// itself, unless downstream cannot take its strides or holds too many already.
  [[nodiscard]] Result<Owned<GstBuffer>> to_buffer(Frame frame, bool takes_video_meta);

 private:
  Result<Owned<GstCaps>> make_caps(const Frame& frame, const std::string& text) const;
  Result<> check_size(const Frame& frame) const;
  void set_times_and_flags(GstBuffer* buffer, const Frame& frame);
  [[nodiscard]] std::int64_t running_time_of(const Frame& frame) const;

  GstElement* element_ = nullptr;
  std::shared_ptr<Client> client_;
  Subscriber subscriber_;
  guint hold_ = 0;
  bool keep_timestamps_ = false;
  Owned<GstCaps> default_caps_;
  /// How many frames downstream has.
  std::shared_ptr<std::atomic<guint>> lent_ = std::make_shared<std::atomic<guint>>();

  Owned<GstCaps> caps_;
  /// What `caps_` were made from.
  std::string caps_text_;
  Layout layout_;
  bool is_dma_buf_ = false;
  /// What was chosen from them: memory:DMABuf, and with it perhaps DMA_DRM.
  bool only_dma_bufs_ = false;
  bool dma_drm_ = false;
  /// Set if they are raw video.
  std::optional<GstVideoInfo> video_;

  std::optional<std::uint64_t> last_sequence_;
  /// Added to the sender's times to give ours.
  std::optional<GstClockTime> time_offset_;
  std::int64_t last_time_ = 0;
};

}  // namespace tensorheap::gst
