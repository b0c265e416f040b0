// The NDK sends a handle in a private format, and receives it with a blocking call. So each handle
// travels in a socket pair of its own, whose reading end is passed on like any other fd.
#include "memory/hardware_buffer.hpp"

#include <linux/magic.h>
#include <sys/socket.h>

#include <algorithm>

#include "error/fail.hpp"
#include "memory/kind.hpp"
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

bool holds_a_message(int socket) {
  int type = 0;
  socklen_t length = sizeof type;
  char first = 0;
  return getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &length) == 0 && type == SOCK_SEQPACKET &&
         recv(socket, &first, 1, MSG_PEEK | MSG_DONTWAIT) == 1;
}

class HardwareBufferOps final : public KindOps {
 public:
  constexpr HardwareBufferOps()
      : KindOps(
            MemoryKind::hardware_buffer, "ahardwarebuffer", "hardware_buffer",
            {.android_handle = true, .lockable = true, .needs_sync = true, .fixed_usage = true}) {}

  bool accepts(const FdType& type) const override { return type.file_system == SOCKFS_MAGIC; }

  Result<Memory> adopt(std::vector<UniqueFd> fds, std::uint64_t /*stated_size*/) const override {
    if (fds.size() != 1) {
      return fail(Code::invalid_argument, "an AHardwareBuffer comes in one socket, not ",
                  fds.size());
    }
    TH_ASSIGN(HardwareBuffer buffer, HardwareBuffer::unpack(fds[0].get()));
    return Memory(std::move(buffer));
  }

  Result<std::vector<UniqueFd>> export_fds(const Memory& memory, bool /*writable*/) const override {
    std::vector<UniqueFd> fds;
    TH_ASSIGN(fds.emplace_back(), memory.hardware_buffer().pack());
    return fds;
  }

  Result<Mapping> map(const Memory& /*memory*/,
                      const Mapping::Options& /*options*/) const override {
    return fail(Code::unsupported,
                "an AHardwareBuffer has an address only while it is locked. Use read() or write()");
  }

  Result<std::byte*> begin_access(const Memory& memory, bool write,
                                  std::byte* /*mapped*/) const override {
    return memory.hardware_buffer().lock(write);
  }

  Result<> end_access(const Memory& memory, bool /*write*/) const override {
    return memory.hardware_buffer().unlock();
  }
};

}  // namespace

const KindOps& hardware_buffer_kind() {
  static constexpr HardwareBufferOps kind;
  return kind;
}

Memory::Memory(HardwareBuffer buffer)
    : kind_(MemoryKind::hardware_buffer),
      size_(buffer.size()),
      hardware_buffer_(std::move(buffer)) {}

HardwareBuffer::~HardwareBuffer() {
  if (handle_ != nullptr) ahwb::calls()->release(handle_);
}

Result<UniqueFd> HardwareBuffer::pack() const {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0) {
    return fail_errno("cannot make a socket for an AHardwareBuffer");
  }
  UniqueFd receiver(ends[0]);
  const UniqueFd sender(ends[1]);
  if (const int status = ahwb::calls()->send(handle_, sender.get()); status != 0) {
    return fail_with_errno(-status, "cannot send an AHardwareBuffer");
  }
  return receiver;
}

Result<HardwareBuffer> HardwareBuffer::unpack(int socket) {
  // Once shut down, the socket cannot make a reader wait, whatever its other holders do.
  if (!holds_a_message(socket) || shutdown(socket, SHUT_RD) != 0) {
    return fail(Code::invalid_argument, "the fd is a socket that holds no AHardwareBuffer");
  }
  TH_TRY(ahwb::calls());
  void* handle = nullptr;
  if (const int status = ahwb::calls()->receive(socket, &handle); status != 0) {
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

Result<> HardwareBuffer::unlock() const {
  const int status = ahwb::calls()->unlock(handle_, nullptr);
  if (status != 0) return fail_with_errno(-status, "cannot unlock an AHardwareBuffer");
  return {};
}

}  // namespace tensorheap
