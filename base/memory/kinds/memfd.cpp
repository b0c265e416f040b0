// Ordinary shared memory, sealed so that it cannot shrink under a reader.
#include <fcntl.h>
#include <sys/stat.h>

#include "error/fail.hpp"
#include "memory/huge_pages.hpp"
#include "memory/kind.hpp"

namespace tensorheap {
namespace {

Result<UniqueFd> reopen_read_only(int fd) {
  if ((fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDWR) return duplicate(fd);
  UniqueFd reopened(open(concat("/proc/self/fd/", fd).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!reopened) return fail_errno("cannot reopen a memfd for reading");
  return reopened;
}

class MemfdOps final : public KindOps {
 public:
  constexpr MemfdOps()
      : KindOps(MemoryKind::memfd, "memfd", "memfd",
                {.has_fds = true, .mappable = true, .read_only_form = true, .lazy_pages = true}) {}

  bool accepts(const FdType& type) const override { return type.seals >= 0; }

  Result<Memory> adopt(std::vector<UniqueFd> fds, std::uint64_t stated_size) const override {
    for (UniqueFd& fd : fds) {
      const int seals = fcntl(fd.get(), F_GET_SEALS);
      if ((seals & F_SEAL_SHRINK) == 0) {
        return fail(Code::invalid_argument,
                    "the fd could shrink under a reader. Make it with memfd_create and "
                    "MFD_ALLOW_SEALING, and add F_SEAL_SHRINK");
      }
      // Before Linux 6.7, a memfd with this seal cannot be mapped through a read-write fd at all.
      // Another user's may not be ours to reopen, and later kernels do without.
      if ((seals & F_SEAL_WRITE) == 0) continue;
      if (auto reopened = reopen_read_only(fd.get())) fd = std::move(*reopened);
    }
    return KindOps::adopt(std::move(fds), stated_size);
  }

  Result<std::vector<UniqueFd>> export_fds(const Memory& memory, bool writable) const override {
    if (writable) return KindOps::export_fds(memory, writable);
    std::vector<UniqueFd> fds;
    for (const Memory::Segment& segment : memory.segments()) {
      TH_ASSIGN(fds.emplace_back(), reopen_read_only(segment.fd.get()));
    }
    return fds;
  }

  Result<Mapping> map(const Memory& memory, const Mapping::Options& options) const override {
    return map_with_huge_pages(memory, options);
  }

  Result<> commit_pages(const Memory& memory) const override {
    commit_huge_pages(memory);
    for (const auto& [fd, size] : memory.segments()) {
      while (fallocate(fd.get(), 0, 0, static_cast<off_t>(size)) != 0) {
        if (errno != EINTR)
          return fail_errno("cannot commit ", human_size(size), " of host memory");
      }
    }
    return {};
  }

  Result<> seal(const Memory& memory) const override {
    if (!memory.writable()) return {};
    for (const Memory::Segment& segment : memory.segments()) {
      if (fcntl(segment.fd.get(), F_ADD_SEALS, F_SEAL_FUTURE_WRITE | F_SEAL_SEAL) != 0) {
        return fail_errno("cannot seal a memfd");
      }
    }
    return {};
  }

  // At a memfd's default mode, 0777, any reader could reopen it for writing through /proc.
  Result<> keep_readers_from_writing(const Memory& memory) const override {
    for (const Memory::Segment& segment : memory.segments()) {
      const int fd = segment.fd.get();
      struct stat status{};
      if (fstat(fd, &status) != 0) return fail_errno("cannot inspect a memfd");
      const bool sealed = (fcntl(fd, F_GET_SEALS) & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) != 0;
      if (sealed || (status.st_mode & 022) == 0 || fchmod(fd, status.st_mode & 0755) == 0) continue;
      return fail(Code::invalid_argument,
                  "the memfd's mode would let any reader reopen it for writing. fchmod it to 0644");
    }
    return {};
  }
};

}  // namespace

const KindOps& memfd_kind() {
  static constexpr MemfdOps kind;
  return kind;
}

}  // namespace tensorheap
