#include "memory/memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "error/fail.hpp"
#include "memory/kind.hpp"
#include "tensorheap/layout.hpp"

namespace tensorheap {
namespace {

Result<FdType> type_of(int fd) {
  // Asked first because it is answered without calling into the file system, which could be one
  // that a peer runs and never answers.
  if (const int seals = fcntl(fd, F_GET_SEALS); seals >= 0) return FdType{.seals = seals};
  struct statfs file_system{};
  if (fstatfs(fd, &file_system) != 0) return fail_errno("cannot inspect an fd");
  return FdType{.file_system = static_cast<std::int64_t>(file_system.f_type)};
}

Result<const KindOps*> recognise(int fd) {
  TH_ASSIGN(const FdType type, type_of(fd));
  for (const auto kind : all_kinds()) {
    if (kind().recognisable() && kind().accepts(type)) return &kind();
  }
  return fail(Code::invalid_argument, "the fd is neither a dma-buf nor a memfd");
}

Result<> check_fd_count(std::size_t count) {
  if (count > 0 && count <= max_planes) return {};
  return fail(Code::invalid_argument, "a buffer has 1 to ", max_planes, " fds, not ", count);
}

bool opened_for_writing(int fd) { return (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR; }

}  // namespace

Memory::Memory(MemoryKind kind, UniqueFd fd, std::uint64_t size) : kind_(kind), size_(size) {
  segments_.push_back({std::move(fd), size});
}

Memory::Memory(MemoryKind kind, std::vector<Segment> segments)
    : kind_(kind), segments_(std::move(segments)) {
  for (const Segment& segment : segments_) size_ += segment.size;
}

Result<Memory> Memory::adopt(std::vector<UniqueFd> fds) {
  TH_TRY(check_fd_count(fds.size()));
  TH_ASSIGN(const KindOps* kind, recognise(fds[0].get()));
  for (const UniqueFd& fd : std::span(fds).subspan(1)) {
    TH_ASSIGN(const KindOps* other, recognise(fd.get()));
    if (other == kind) continue;
    return fail(Code::invalid_argument,
                "the fds of one buffer must all be dma-bufs or all memfds, of whole pages");
  }
  return kind->adopt(std::move(fds), 0);
}

Result<Memory> Memory::adopt(std::vector<UniqueFd> fds, MemoryKind kind, std::uint64_t size) {
  TH_TRY(check_fd_count(fds.size()));
  const KindOps* stated = find_kind(kind);
  if (stated == nullptr) {
    return fail(Code::unsupported, "this version of tensorheap does not know memory of kind ",
                static_cast<std::uint32_t>(kind));
  }
  for (const UniqueFd& fd : fds) {
    TH_ASSIGN(const FdType type, type_of(fd.get()));
    if (stated->accepts(type)) continue;
    return fail(Code::protocol, "a buffer's memory is not what its description says: its fd is no ",
                stated->name);
  }
  TH_ASSIGN(Memory memory, stated->adopt(std::move(fds), size));
  if (memory.size() >= size) return memory;
  return fail(Code::protocol, "a buffer's memory is not what its description says: it has ",
              memory.size(), " bytes, not ", size);
}

Result<std::vector<UniqueFd>> Memory::export_fds(bool writable) const {
  return find_kind(kind_)->export_fds(*this, writable);
}

Result<> Memory::lend_fds(std::vector<int>& fds, std::vector<UniqueFd>& owned) const {
  if (capabilities().has_fds) {
    for (const Segment& segment : segments_) fds.push_back(segment.fd.get());
    return {};
  }
  TH_ASSIGN(std::vector<UniqueFd> made, export_fds(true));
  for (UniqueFd& fd : made) fds.push_back(owned.emplace_back(std::move(fd)).get());
  return {};
}

Result<std::byte*> Memory::begin_access(bool write, std::byte* mapped) const {
  return find_kind(kind_)->begin_access(*this, write, mapped);
}

Result<> Memory::end_access(bool write) const { return find_kind(kind_)->end_access(*this, write); }

int Memory::busy_fd(bool write) const {
  if (!capabilities().implicit_fences) return -1;
  for (const Segment& segment : segments_) {
    pollfd one{segment.fd.get(), write ? short{POLLOUT} : short{POLLIN}, 0};
    if (poll(&one, 1, 0) <= 0) return one.fd;
  }
  return -1;
}

Result<> Memory::await_devices(bool write, const Deadline& deadline) const {
  for (int fd = busy_fd(write); fd >= 0; fd = busy_fd(write)) {
    TH_TRY(deadline.poll(fd, write ? POLLOUT : POLLIN));
  }
  return {};
}

Result<> Memory::commit_pages() const { return find_kind(kind_)->commit_pages(*this); }

Result<> Memory::seal() const { return find_kind(kind_)->seal(*this); }

Result<> Memory::keep_readers_from_writing() const {
  return find_kind(kind_)->keep_readers_from_writing(*this);
}

std::uint64_t Memory::inode() const {
  struct stat status{};
  return fstat(fd(), &status) == 0 ? status.st_ino : 0;
}

bool Memory::writable() const {
  // There the importer chooses its access, however the driver has opened the fd.
  if (capabilities().on_gpu) return true;
  for (const Segment& segment : segments_) {
    const int seals = fcntl(segment.fd.get(), F_GET_SEALS);
    const bool sealed = seals > 0 && (seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) != 0;
    if (sealed || !opened_for_writing(segment.fd.get())) return false;
  }
  return true;
}

std::size_t page_size() { return static_cast<std::size_t>(getpagesize()); }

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
