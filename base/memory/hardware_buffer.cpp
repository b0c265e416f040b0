// The NDK sends a handle in a private format, and receives it with a blocking call. So each handle
// travels in a socket pair of its own, whose reading end is passed on like any other fd.
#include "memory/hardware_buffer.hpp"

#include <sys/socket.h>

#include <algorithm>

#include "error/fail.hpp"
#include "memory/native_window.hpp"

namespace tensorheap {
namespace {

bool is_yuv(const ahwb::Description& description) {
  return description.format == ahwb::format_yuv420 || description.format == ahwb::format_p010;
}

std::uint64_t yuv_size(void* handle, const ahwb::Description& description) {
  const std::uint64_t sample = description.format == ahwb::format_p010 ? 2 : 1;
  const auto components = ahwb::yuv_components(handle);
  if (!components) return sample * description.stride * description.height * 3 / 2;
  const auto& [y, cb, cr] = *components;
  const std::uint64_t chroma_rows = description.height / 2;
  const bool interleaved = cb.pixel_stride == 2 * sample;
  const std::uint64_t last =
      interleaved ? std::min(cb.offset, cr.offset) : std::max(cb.offset, cr.offset);
  return last + chroma_rows * cb.row_stride;
}

bool holds_a_message(int parcel) {
  int type = 0;
  socklen_t length = sizeof type;
  char first = 0;
  return getsockopt(parcel, SOL_SOCKET, SO_TYPE, &type, &length) == 0 && type == SOCK_SEQPACKET &&
         recv(parcel, &first, 1, MSG_PEEK | MSG_DONTWAIT) == 1;
}

}  // namespace

HardwareBuffer::~HardwareBuffer() {
  if (handle_ != nullptr) ahwb::calls()->release(handle_);
}

Result<UniqueFd> HardwareBuffer::pack() const {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0) {
    return fail_errno("cannot make a socket for an AHardwareBuffer");
  }
  UniqueFd parcel(ends[0]);
  const UniqueFd sender(ends[1]);
  if (const int status = ahwb::calls()->send(handle_, sender.get()); status != 0) {
    return fail_with_errno(-status, "cannot send an AHardwareBuffer");
  }
  return parcel;
}

Result<HardwareBuffer> HardwareBuffer::unpack(int parcel) {
  // Once shut down, the socket cannot make a reader wait, whatever its other holders do.
  if (!holds_a_message(parcel) || shutdown(parcel, SHUT_RD) != 0) {
    return fail(Code::invalid_argument, "the fd is a socket that holds no AHardwareBuffer");
  }
  TH_TRY(ahwb::calls());
  void* handle = nullptr;
  if (const int status = ahwb::calls()->receive(parcel, &handle); status != 0) {
    return fail_with_errno(-status, "cannot receive an AHardwareBuffer");
  }
  return HardwareBuffer(handle);
}

std::uint64_t HardwareBuffer::size() const {
  if (handle_ == nullptr) return 0;
  const ahwb::Description description = ahwb::describe(handle_);
  if (is_yuv(description)) return yuv_size(handle_, description);
  const std::uint64_t pixels = std::uint64_t{description.stride} * description.height;
  switch (description.format) {
    case ahwb::format_blob:
      return description.width;
    case ahwb::format_r8:
      return pixels;
    case ahwb::format_rgb:
      return pixels * 3;
    case ahwb::format_rgba:
    case ahwb::format_rgbx:
      return pixels * 4;
    default:
      return 0;
  }
}

Result<std::byte*> HardwareBuffer::lock(bool write) const {
  const ahwb::Description description = ahwb::describe(handle_);
  const std::uint64_t needed = write ? ahwb::write_mask : ahwb::read_mask;
  if ((description.usage & needed) == 0) {
    return fail(Code::unsupported, "this AHardwareBuffer was allocated without CPU access. ",
                "State `cpu` in the needs");
  }
  const std::uint64_t usage = description.usage & (needed | ahwb::read_mask);
  const ahwb::Calls& calls = *ahwb::calls();
  void* data = nullptr;
  int status = 0;
  if (is_yuv(description) && calls.lock_planes != nullptr) {
    ahwb::LockedPlanes locked;
    status = calls.lock_planes(handle_, usage, -1, nullptr, &locked);
    data = locked.planes[0].data;
  } else {
    status = calls.lock(handle_, usage, -1, nullptr, &data);
  }
  if (status != 0) return fail_with_errno(-status, "cannot lock an AHardwareBuffer");
  return static_cast<std::byte*>(data);
}

void HardwareBuffer::unlock() const { ahwb::calls()->unlock(handle_, nullptr); }

}  // namespace tensorheap
