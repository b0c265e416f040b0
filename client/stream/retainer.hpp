// Keeps a publisher's last frames for late subscribers. A publisher may make no call for hours, so
// it leaves them in a socket, from which the daemon passes them on.
//
// The daemon first tells the publisher of a link, and then peeks at the socket. The publisher first
// replaces the packet, then looks for new links, and only then lets go of the oldest frame. So
// whatever the subscriber was given is still retained when the publisher meets its link. If
// the link ends first, and someone may be reading still, the daemon sends a warning the other way.
#pragma once

#include "stream/link_sender.hpp"

namespace tensorheap::detail {

class Retainer {
 public:
  /// `pool` is borrowed. What is written to the first socket is read from the second.
  Retainer(FramePool& pool, std::uint32_t count, std::pair<UniqueFd, UniqueFd> sockets)
      : pool_(pool),
        count_(count),
        writing_end_(std::move(sockets.first)),
        reading_end_(std::move(sockets.second)) {}

  [[nodiscard]] int reading_end() const { return reading_end_.get(); }
  [[nodiscard]] const std::deque<FrameCopy>& frames() const { return frames_; }

  /// For each frame that is sent. Look for new links next, and then call trim().
  void add(const FrameHeader& frame, const FrameBody& body);
  /// `links_unseen` if the daemon has made links that the publisher does not have yet.
  void trim(bool links_unseen);
  /// Someone out of sight may have any of the frames.
  void spoil_all();

  /// Starts the queue of a new link, and gives the frames that are in it.
  [[nodiscard]] std::vector<const FrameCopy*> start(LinkSender& link);

 private:
  FramePool& pool_;
  const std::uint32_t count_;
  UniqueFd writing_end_;
  UniqueFd reading_end_;
  StreamFds counted_{2};
  /// Oldest first. Each has a reference to its slot.
  std::deque<FrameCopy> frames_;
  bool posted_ = false;
};

}  // namespace tensorheap::detail
