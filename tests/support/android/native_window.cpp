// Stands in for libnativewindow.so. It shares no declaration with the product, refuses what the NDK
// refuses, and aborts where the NDK's behaviour is undefined. It is as awkward as the contract
// allows: new memory is dirty, rows and planes are padded, and memory faults unless it is locked.
// As real grallocs do, it fails with positive codes of its own; and for a vendor's usage bit it
// maps the chroma apart from the luma, and before it.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <set>

namespace {

struct Desc {
  std::uint32_t width, height, layers, format;
  std::uint64_t usage;
  std::uint32_t stride, rfu0;
  std::uint64_t rfu1;
};

struct Planes {
  std::uint32_t count;
  struct Plane {
    void* data;
    std::uint32_t pixel_stride, row_stride;
  };
  std::array<Plane, 4> planes;
};

struct Buffer {
  Desc desc;
  int fd;
  char* data;
  /// Null unless the chroma is mapped apart.
  char* chroma = nullptr;
  int references = 1;
  int locks = 0;
  int protection = PROT_NONE;
};

constexpr std::uint32_t blob = 0x21;
constexpr std::uint32_t yuv420 = 0x23;
constexpr std::uint32_t p010 = 0x36;
constexpr std::uint64_t cpu_read = 0x0F;
constexpr std::uint64_t cpu_write = 0xF0;
constexpr std::uint64_t not_for_blobs = 0x100 | 0x200 | 0x10000 | 0x2000000 | 0x4000000;
constexpr std::uint64_t protected_content = 0x4000;
constexpr std::uint64_t vendor_0 = 1 << 28;
constexpr std::size_t page = 65536;
// Of the mapper's Error.
constexpr int no_resources = 5;
constexpr int unsupported = 7;

std::mutex mutex;
std::set<const Buffer*>& buffers = *new std::set<const Buffer*>;

void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "libnativewindow.so: broken contract: %s\n", rule);
  std::abort();
}

std::unique_lock<std::mutex> use(const Buffer* buffer) {
  std::unique_lock lock(mutex);
  require(buffers.contains(buffer), "a buffer is used after its last release");
  return lock;
}

bool is_yuv(const Desc& desc) { return desc.format == yuv420 || desc.format == p010; }

bool has_planes_apart(const Desc& desc) { return is_yuv(desc) && (desc.usage & vendor_0) != 0; }

std::uint32_t bytes_per_pixel(std::uint32_t format) {
  if (format == blob || format == yuv420 || format == 0x38) return 1;
  if (format == p010) return 2;
  if (format == 3) return 3;
  return format == 1 || format == 2 ? 4 : 0;
}

std::size_t first_plane_size(const Desc& desc) {
  const std::size_t rows = is_yuv(desc) ? (desc.height + 31) / 32 * 32 : desc.height;
  const std::size_t size = rows * desc.stride * bytes_per_pixel(desc.format);
  return has_planes_apart(desc) ? (size + 2 * page - 1) / (2 * page) * (2 * page) : size;
}

std::size_t size_of(const Desc& desc) {
  return first_plane_size(desc) * (is_yuv(desc) ? 3 : 2) / 2;
}

/// Planes that are apart have a page that always faults after each.
std::size_t mapped_size(const Desc& desc) {
  return size_of(desc) + (has_planes_apart(desc) ? 2 * page : 0);
}

int protect(const Buffer& buffer, int protection) {
  if (buffer.chroma == nullptr) return mprotect(buffer.data, size_of(buffer.desc), protection);
  const std::size_t luma = first_plane_size(buffer.desc);
  return mprotect(buffer.data, luma, protection) | mprotect(buffer.chroma, luma / 2, protection);
}

bool is_valid(const Desc& desc) {
  if (desc.width == 0 || desc.height == 0 || desc.layers != 1) return false;
  if (desc.rfu0 != 0 || desc.rfu1 != 0 || bytes_per_pixel(desc.format) == 0) return false;
  if (desc.format == blob && (desc.height != 1 || (desc.usage & not_for_blobs) != 0)) return false;
  if (is_yuv(desc) && (desc.width % 2 != 0 || desc.height % 2 != 0)) return false;
  return (desc.usage & protected_content) == 0 || (desc.usage & (cpu_read | cpu_write)) == 0;
}

Buffer* adopt(const Desc& desc, int fd) {
  const auto map = [fd](char* place, std::size_t size, std::size_t offset) {
    void* data = mmap(place, size, PROT_NONE, MAP_SHARED | (place != nullptr ? MAP_FIXED : 0), fd,
                      static_cast<off_t>(offset));
    require(data != MAP_FAILED, "a handle holds a mappable fd");
    return static_cast<char*>(data);
  };
  auto* buffer = new Buffer{desc, fd, map(nullptr, mapped_size(desc), 0)};
  if (has_planes_apart(desc)) {
    const std::size_t luma = first_plane_size(desc);
    buffer->chroma = map(buffer->data, luma / 2, luma);
    buffer->data = map(buffer->chroma + luma / 2 + page, luma, 0);
  }
  const std::lock_guard lock(mutex);
  buffers.insert(buffer);
  return buffer;
}

int lock_buffer(Buffer* buffer, std::uint64_t usage) {
  const auto lock = use(buffer);
  if (usage == 0 || (usage & ~(buffer->desc.usage & (cpu_read | cpu_write))) != 0) return -EINVAL;
  require(++buffer->locks == 1 || buffer->desc.format == blob, "only a BLOB's locks overlap");
  buffer->protection |= PROT_READ | ((usage & cpu_write) != 0 ? PROT_WRITE : 0);
  return protect(*buffer, buffer->protection);
}

// A test makes an allocation slow by naming a FIFO: it lasts until the test has opened and closed
// it.
void pass_gate() {
  const char* gate = std::getenv("STAND_IN_GATE");
  const int fd = gate == nullptr ? -1 : open(gate, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return;
  for (char byte = 0; read(fd, &byte, 1) > 0;) {
  }
  close(fd);
}

struct Message {
  Desc desc{};
  iovec data{&desc, sizeof desc};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the NDK's names.
extern "C" {

int AHardwareBuffer_allocate(const Desc* wanted, Buffer** out) {
  if (!is_valid(*wanted)) return is_yuv(*wanted) ? unsupported : -EINVAL;
  if (wanted->format != blob && wanted->height > 8192) return no_resources;
  pass_gate();
  Desc desc = *wanted;
  desc.stride = desc.format == blob ? desc.width : (desc.width + 63) / 64 * 64;
  const int fd = memfd_create("gralloc", MFD_CLOEXEC);
  if (fd < 0 || ftruncate(fd, static_cast<off_t>(size_of(desc))) != 0) return -ENOMEM;
  *out = adopt(desc, fd);
  void* all = mmap(nullptr, size_of(desc), PROT_WRITE, MAP_SHARED, fd, 0);
  std::memset(all, 0xA5, size_of(desc));
  return munmap(all, size_of(desc));
}

void AHardwareBuffer_acquire(Buffer* buffer) {
  const auto lock = use(buffer);
  ++buffer->references;
}

void AHardwareBuffer_release(Buffer* buffer) {
  const auto lock = use(buffer);
  if (--buffer->references > 0) return;
  require(buffer->locks == 0, "a buffer is released while it is locked");
  munmap(buffer->chroma != nullptr ? buffer->chroma : buffer->data, mapped_size(buffer->desc));
  close(buffer->fd);
  buffers.erase(buffer);
  delete buffer;
}

void AHardwareBuffer_describe(const Buffer* buffer, Desc* desc) {
  const auto lock = use(buffer);
  *desc = buffer->desc;
}

int AHardwareBuffer_lock(Buffer* buffer, std::uint64_t usage, std::int32_t /*fence*/,
                         const void* /*rect*/, void** data) {
  if (const int status = lock_buffer(buffer, usage); status != 0) return status;
  require(!is_yuv(buffer->desc), "a YUV buffer is locked with lockPlanes");
  *data = buffer->data;
  return 0;
}

int AHardwareBuffer_lockPlanes(Buffer* buffer, std::uint64_t usage, std::int32_t /*fence*/,
                               const void* /*rect*/, Planes* planes) {
  if (const int status = lock_buffer(buffer, usage); status != 0) return status;
  const std::uint32_t step = bytes_per_pixel(buffer->desc.format);
  const std::uint32_t row = step * buffer->desc.stride;
  char* chroma =
      buffer->chroma != nullptr ? buffer->chroma : buffer->data + first_plane_size(buffer->desc);
  *planes = {
      is_yuv(buffer->desc) ? 3U : 1U,
      {{{buffer->data, step, row}, {chroma, 2 * step, row}, {chroma + step, 2 * step, row}}}};
  return 0;
}

int AHardwareBuffer_unlock(Buffer* buffer, std::int32_t* fence) {
  const auto lock = use(buffer);
  require(buffer->locks > 0, "an unlock has a lock before it");
  if (fence != nullptr) *fence = -1;
  if (--buffer->locks == 0) buffer->protection = PROT_NONE;
  return protect(*buffer, buffer->protection);
}

int AHardwareBuffer_sendHandleToUnixSocket(const Buffer* buffer, int socket) {
  const auto lock = use(buffer);
  Message message{buffer->desc};
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  *rights = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(CMSG_DATA(rights), &buffer->fd, sizeof(int));
  return sendmsg(socket, &message.header, 0) < 0 ? -errno : 0;
}

int AHardwareBuffer_recvHandleFromUnixSocket(int socket, Buffer** out) {
  Message message;
  const ssize_t length = recvmsg(socket, &message.header, 0);
  if (length < 0) return -errno;
  const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  if (length != sizeof(Desc) || rights == nullptr) return -EINVAL;
  int fd = -1;
  std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
  *out = adopt(message.desc, fd);
  return 0;
}

long stand_in_buffers() {
  const std::lock_guard lock(mutex);
  return static_cast<long>(buffers.size());
}

long stand_in_locks() {
  const std::lock_guard lock(mutex);
  long locks = 0;
  for (const Buffer* buffer : buffers) locks += buffer->locks;
  return locks;
}

long stand_in_usage(const Buffer* buffer) { return static_cast<long>(buffer->desc.usage); }
long stand_in_format(const Buffer* buffer) { return buffer->desc.format; }

/// What a device would read from. Aborts if the buffer is gone.
long stand_in_fd(const Buffer* buffer) {
  const auto lock = use(buffer);
  return buffer->fd;
}
}
// NOLINTEND(readability-identifier-naming)
