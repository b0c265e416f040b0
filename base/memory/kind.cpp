#include "memory/kind.hpp"

#include <sys/stat.h>

#include "error/fail.hpp"
#include "tensorheap/layout.hpp"

namespace tensorheap {

Result<Memory> KindOps::adopt(std::vector<UniqueFd> fds, std::uint64_t /*stated_size*/) const {
  std::vector<Memory::Segment> segments;
  for (UniqueFd& fd : fds) {
    struct stat status{};
    if (fstat(fd.get(), &status) != 0) return fail_errno("cannot find the size of an fd");
    const auto size = static_cast<std::uint64_t>(status.st_size);
    if (size == 0 || size > max_buffer_size) {
      return fail(Code::invalid_argument, "an fd of ", size, " bytes cannot be a buffer");
    }
    if (!segments.empty() && segments.back().size % page_size() != 0) {
      return fail(Code::invalid_argument,
                  "the fds of one buffer must all be dma-bufs or all memfds, of whole pages");
    }
    segments.push_back({std::move(fd), size});
  }
  return Memory(id, std::move(segments));
}

Result<std::vector<UniqueFd>> KindOps::export_fds(const Memory& memory, bool /*writable*/) const {
  std::vector<UniqueFd> fds;
  for (const Memory::Segment& segment : memory.segments()) {
    TH_ASSIGN(fds.emplace_back(), duplicate(segment.fd.get()));
  }
  return fds;
}

const KindOps* find_kind(MemoryKind id) {
  for (const auto kind : all_kinds()) {
    if (kind().id == id) return &kind();
  }
  return nullptr;
}

const Capabilities& capabilities_of(MemoryKind kind) {
  static constexpr Capabilities none;
  const KindOps* found = find_kind(kind);
  return found != nullptr ? found->capabilities : none;
}

std::string uuid_text(const std::array<std::uint8_t, 16>& uuid) {
  std::string text;
  for (std::size_t index = 0; index < uuid.size(); ++index) {
    if (index >= 4 && index <= 10 && index % 2 == 0) text += '-';
    for (const int digit : {uuid[index] >> 4, uuid[index] & 15}) text += "0123456789abcdef"[digit];
  }
  return text;
}

std::string_view memory_kind_name(MemoryKind kind) {
  const KindOps* found = find_kind(kind);
  return found != nullptr ? found->name : "unknown";
}

}  // namespace tensorheap
