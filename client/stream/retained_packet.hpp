// A publisher's retained frames as one packet, which reaches a late subscriber through the daemon.
#pragma once

#include "buffer/mapped_buffer.hpp"
#include "link/frame.hpp"
#include "os/unix_socket.hpp"

namespace tensorheap::detail {

/// As the publisher has it; borrowed.
struct FrameToRetain {
  const FrameCopy* frame = nullptr;
  const MappedBuffer* buffer = nullptr;
  bool given = false;
  int fence = -1;
};

/// As the subscriber gets it.
struct RetainedFrame {
  FrameCopy frame;
  std::shared_ptr<MappedBuffer> buffer;
  bool given = false;
  UniqueFd fence;
};

/// False if the socket cannot take it.
[[nodiscard]] Result<bool> send_retained(int socket, std::span<const FrameToRetain> frames);
/// Nothing if any part of it is malformed.
[[nodiscard]] std::vector<RetainedFrame> unpack_retained(Packet packet);

}  // namespace tensorheap::detail
