#include "memory/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "memory/kind.hpp"

namespace tensorheap {

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, size_);
}

Result<Mapping> Mapping::reserve(std::size_t size, std::size_t alignment) {
  const std::size_t padded = size + alignment;
  void* start = mmap(nullptr, padded, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return fail_errno("cannot find ", human_size(size), " of addresses");
  const auto address = reinterpret_cast<std::uintptr_t>(start);
  const auto before = static_cast<std::size_t>(round_up(address, alignment) - address);
  std::byte* aligned = static_cast<std::byte*>(start) + before;
  if (before > 0) munmap(start, before);
  munmap(aligned + size, alignment - before);
  return Mapping(aligned, size);
}

Result<Mapping> Mapping::of(const Memory& memory, const Options& options) {
  return find_kind(memory.kind())->map(memory, options);
}

Result<Mapping> Mapping::of_segments(const Memory& memory, const Options& options) {
  // On a 32-bit system the size could otherwise wrap, and a view reach past its mapping.
  const std::uint64_t rounded = round_up(memory.size(), page_size());
  if (rounded > PTRDIFF_MAX) {
    return fail(Code::too_large, "cannot map ", human_size(rounded), " in a ", sizeof(void*) * 8,
                "-bit process");
  }
  const auto size = static_cast<std::size_t>(rounded);
  const int protection = PROT_READ | (options.writable ? PROT_WRITE : 0);
  int flags = MAP_SHARED | (options.populate ? MAP_POPULATE : 0);
  Mapping mapping;
  if (options.alignment > page_size() || memory.segments().size() > 1) {
    TH_ASSIGN(mapping, reserve(size, std::max<std::size_t>(options.alignment, page_size())));
    flags |= MAP_FIXED;
  }
  std::byte* next = mapping.data_;
  for (const auto& [fd, length] : memory.segments()) {
    void* start = mmap(next, static_cast<std::size_t>(length), protection, flags, fd.get(), 0);
    if (start == MAP_FAILED) return fail_errno("cannot map ", human_size(length));
    if (next == nullptr) return Mapping(start, size);
    next += length;
  }
  return mapping;
}

Result<Mapping> Mapping::of_control(int fd, std::size_t size) {
  struct stat status{};
  const int seals = fcntl(fd, F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(fd, &status) != 0 ||
      std::cmp_less(status.st_size, size)) {
    return fail(Code::protocol, "shared state is too small, or not sealed against shrinking");
  }
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (start == MAP_FAILED) return fail_errno("cannot map shared state");
  return Mapping(start, size);
}

}  // namespace tensorheap
