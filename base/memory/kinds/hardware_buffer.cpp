// The NDK sends a handle in a private format, and receives it with a blocking call. So each handle
// travels in a socket pair of its own, whose reading end is passed on like any other fd.
#include "memory/hardware_buffer.hpp"

#include <linux/magic.h>
#include <sys/socket.h>

#include <algorithm>
#include <mutex>

#include "error/fail.hpp"
#include "memory/kind.hpp"
#include "memory/native_window.hpp"

namespace tensorheap {
namespace {

std::uint64_t yuv_size(void* handle, const ahwb::Description& description) {
  const std::uint64_t sample = description.format == ahwb::format_p010 ? 2 : 1;
  const auto layout = ahwb::yuv_layout(handle);
  if (!layout) return sample * description.stride * description.height * 3 / 2;
  return layout->planes.back().offset + layout->planes.back().stride * (description.height / 2);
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

  Result<Memory> adopt(std::vector<UniqueFd> fds, std::uint64_t stated_size) const override {
    if (fds.size() != 1) {
      return fail(Code::invalid_argument, "an AHardwareBuffer comes in one socket, not ",
                  fds.size());
    }
    TH_ASSIGN(HardwareBuffer buffer, HardwareBuffer::unpack(fds[0].get()));
    // How far apart YUV planes lie can differ between processes. Each lock checks them.
    const std::uint64_t size = buffer.is_yuv() && stated_size != 0 ? stated_size : buffer.size();
    return Memory(std::move(buffer), size);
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

Memory::Memory(HardwareBuffer buffer, std::uint64_t size)
    : kind_(MemoryKind::hardware_buffer), size_(size), hardware_buffer_(std::move(buffer)) {}

struct HardwareBuffer::State {
  explicit State(void* adopted) : handle(adopted, ahwb::calls()->release) {}

  const std::unique_ptr<void, void (*)(void*)> handle;
  std::mutex mutex;
  // Of an image's one lock.
  int users = 0;
  bool writable = false;
  std::byte* data = nullptr;
  std::vector<LockedPlane> planes;
};

HardwareBuffer::HardwareBuffer() = default;
HardwareBuffer::HardwareBuffer(void* handle) : state_(std::make_unique<State>(handle)) {}
HardwareBuffer::HardwareBuffer(HardwareBuffer&& other) noexcept = default;
HardwareBuffer& HardwareBuffer::operator=(HardwareBuffer&& other) noexcept = default;
HardwareBuffer::~HardwareBuffer() = default;

void* HardwareBuffer::get() const { return state_ ? state_->handle.get() : nullptr; }

bool HardwareBuffer::is_yuv() const {
  const std::uint32_t format = ahwb::describe(get()).format;
  return format == ahwb::format_yuv420 || format == ahwb::format_p010;
}

Result<UniqueFd> HardwareBuffer::pack() const {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0) {
    return fail_errno("cannot make a socket for an AHardwareBuffer");
  }
  UniqueFd receiver(ends[0]);
  const UniqueFd sender(ends[1]);
  if (const int status = ahwb::calls()->send(get(), sender.get()); status != 0) {
    return fail_with_errno(ahwb::errno_of(status), "cannot send an AHardwareBuffer");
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
    return fail_with_errno(ahwb::errno_of(status), "cannot receive an AHardwareBuffer");
  }
  return HardwareBuffer(handle);
}

std::uint64_t HardwareBuffer::size() const {
  if (!state_) return 0;
  const ahwb::Description description = ahwb::describe(get());
  if (is_yuv()) return yuv_size(get(), description);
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
  const ahwb::Description description = ahwb::describe(get());
  const std::uint64_t needed = write ? ahwb::write_mask : ahwb::read_mask;
  if ((description.usage & needed) == 0) {
    return fail(Code::unsupported, "this AHardwareBuffer was allocated without CPU access. ",
                "State `cpu` in the needs");
  }
  const std::lock_guard guard(state_->mutex);
  if (state_->users > 0) {
    if (write && !state_->writable) {
      return fail(Code::busy, "an AHardwareBuffer image cannot be written while it is locked for ",
                  "reading. End the read scope first, or read through the write scope");
    }
    ++state_->users;
    return state_->data;
  }
  const std::uint64_t usage = description.usage & (needed | ahwb::read_mask);
  void* data = nullptr;
  if (is_yuv() && ahwb::calls()->lock_planes != nullptr) {
    TH_ASSIGN(auto locked, ahwb::lock_yuv(get(), usage));
    state_->planes = std::move(locked.planes);
    data = state_->planes[0].data;
  } else if (const int status = ahwb::calls()->lock(get(), usage, -1, nullptr, &data)) {
    return fail_with_errno(ahwb::errno_of(status), "cannot lock an AHardwareBuffer");
  }
  if (description.format == ahwb::format_blob) return static_cast<std::byte*>(data);
  state_->users = 1;
  state_->writable = write;
  return state_->data = static_cast<std::byte*>(data);
}

Result<> HardwareBuffer::unlock() const {
  const std::lock_guard guard(state_->mutex);
  if (state_->users <= 1) {
    if (const int status = ahwb::calls()->unlock(get(), nullptr)) {
      return fail_with_errno(ahwb::errno_of(status), "cannot unlock an AHardwareBuffer");
    }
    state_->planes.clear();
  }
  state_->users = std::max(state_->users - 1, 0);
  return {};
}

std::vector<LockedPlane> HardwareBuffer::locked_planes() const {
  if (!state_) return {};
  const std::lock_guard guard(state_->mutex);
  return state_->planes;
}

}  // namespace tensorheap
