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
  /// Of the frame that update_caps() last saw; null before that.
  [[nodiscard]] GstCaps* caps() const { return caps_.get(); }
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
  /// Set if they are raw video.
  std::optional<GstVideoInfo> video_;

  std::optional<std::uint64_t> last_sequence_;
  /// Added to the sender's times to give ours.
  std::optional<GstClockTime> time_offset_;
  std::int64_t last_time_ = 0;
};

}  // namespace tensorheap::gst
