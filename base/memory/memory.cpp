#include "memory/memory.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "error/fail.hpp"
#include "tensorheap/layout.hpp"

namespace tensorheap {
namespace {

Result<MemoryKind> kind_of(int fd) {
  // Asked first because it is answered without calling into the file system, which could be one
  // that a peer runs and never answers.
  if (const int seals = fcntl(fd, F_GET_SEALS); seals >= 0) {
    if ((seals & F_SEAL_SHRINK) != 0) return MemoryKind::memfd;
    return fail(Code::invalid_argument,
                "the fd could shrink under a reader. Make it with memfd_create and "
                "MFD_ALLOW_SEALING, and add F_SEAL_SHRINK");
  }
  struct statfs file_system{};
  if (fstatfs(fd, &file_system) != 0) return fail_errno("cannot inspect an fd");
  if (file_system.f_type == DMA_BUF_MAGIC) return MemoryKind::dma_buf;
  if (file_system.f_type == SOCKFS_MAGIC) return MemoryKind::hardware_buffer;
  return fail(Code::invalid_argument, "the fd is neither a dma-buf nor a memfd");
}

Result<UniqueFd> reopen_read_only(int fd) {
  UniqueFd reopened(open(concat("/proc/self/fd/", fd).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!reopened) return fail_errno("cannot reopen a memfd for reading");
  return reopened;
}

bool opened_for_writing(int fd) { return (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR; }

}  // namespace

Memory::Memory(MemoryKind kind, UniqueFd fd, std::uint64_t size) : kind_(kind), size_(size) {
  segments_.push_back({std::move(fd), size});
}

Memory::Memory(HardwareBuffer buffer)
    : kind_(MemoryKind::hardware_buffer),
      size_(buffer.size()),
      hardware_buffer_(std::move(buffer)) {}

Result<Memory> Memory::adopt(std::vector<UniqueFd> fds) {
  if (fds.empty() || fds.size() > max_planes) {
    return fail(Code::invalid_argument, "a buffer has 1 to ", max_planes, " fds, not ", fds.size());
  }
  Memory memory;
  for (UniqueFd& fd : fds) {
    TH_ASSIGN(const MemoryKind kind, kind_of(fd.get()));
    if (kind == MemoryKind::hardware_buffer && fds.size() == 1) {
      TH_ASSIGN(HardwareBuffer buffer, HardwareBuffer::unpack(fd.get()));
      return Memory(std::move(buffer));
    }
    struct stat status{};
    if (fstat(fd.get(), &status) != 0) return fail_errno("cannot find the size of an fd");
    const auto size = static_cast<std::uint64_t>(status.st_size);
    if (size == 0 || size > max_buffer_size) {
      return fail(Code::invalid_argument, "an fd of ", size, " bytes cannot be a buffer");
    }
    const bool follows = !memory.segments_.empty();
    if (kind == MemoryKind::hardware_buffer ||
        (follows && (kind != memory.kind_ || memory.size_ % page_size() != 0))) {
      return fail(Code::invalid_argument,
                  "the fds of one buffer must all be dma-bufs or all memfds, of whole pages");
    }
    memory.kind_ = kind;
    memory.size_ += size;
    memory.segments_.push_back({std::move(fd), size});
  }
  return memory;
}

Result<std::vector<UniqueFd>> Memory::export_fds(bool writable) const {
  std::vector<UniqueFd> fds;
  if (kind_ == MemoryKind::hardware_buffer) {
    TH_ASSIGN(fds.emplace_back(), hardware_buffer_.pack());
  }
  for (const Segment& segment : segments_) {
    const int fd = segment.fd.get();
    const bool downgrade = !writable && kind_ == MemoryKind::memfd && opened_for_writing(fd);
    TH_ASSIGN(fds.emplace_back(), downgrade ? reopen_read_only(fd) : duplicate(fd));
  }
  return fds;
}

std::uint64_t Memory::inode() const {
  struct stat status{};
  return fstat(fd(), &status) == 0 ? status.st_ino : 0;
}

bool Memory::writable() const {
  for (const Segment& segment : segments_) {
    const int seals = fcntl(segment.fd.get(), F_GET_SEALS);
    const bool sealed = seals > 0 && (seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) != 0;
    if (sealed || !opened_for_writing(segment.fd.get())) return false;
  }
  return true;
}

std::uint64_t page_size() { return static_cast<std::uint64_t>(getpagesize()); }

Result<UniqueFd> create_memfd(const std::string& name, std::uint64_t size, bool allow_more_seals) {
  constexpr std::size_t longest_name = 249;
  UniqueFd fd(memfd_create(name.substr(0, longest_name).c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!fd) return fail_errno("cannot create a memfd");
  const int seals = F_SEAL_SHRINK | F_SEAL_GROW | (allow_more_seals ? 0 : F_SEAL_SEAL);
  // At the default mode, 0777, a reader could reopen it for writing through /proc.
  if (fchmod(fd.get(), 0600) != 0 || ftruncate(fd.get(), static_cast<off_t>(size)) != 0 ||
      fcntl(fd.get(), F_ADD_SEALS, seals) != 0) {
    return fail_errno("cannot set up a memfd of ", human_size(size));
  }
  return fd;
}

Result<UniqueFd> duplicate(int fd) {
  UniqueFd copy(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!copy) return fail_errno("cannot duplicate fd ", fd);
  return copy;
}

}  // namespace tensorheap
