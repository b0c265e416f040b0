#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "memory/hardware_buffer.hpp"
#include "tensorheap/needs.hpp"
#include "tensorheap/result.hpp"
#include "tensorheap/unique_fd.hpp"

namespace tensorheap {

/// A handle kind and its fds. Several fds (one per plane) count as if laid end to end.
class Memory {
 public:
  struct Segment {
    UniqueFd fd;
    std::uint64_t size = 0;
  };

  Memory() = default;
  /// For a heap, which knows what it made.
  Memory(MemoryKind kind, UniqueFd fd, std::uint64_t size);
  explicit Memory(HardwareBuffer buffer);

  /// Takes fds from a peer, trusting nothing: sizes come from the kernel, and a memfd must be
  /// sealed against shrinking. A socket is taken for a packed AHardwareBuffer.
  [[nodiscard]] static Result<Memory> adopt(std::vector<UniqueFd> fds);

  /// New fds for a peer to adopt(). Unless `writable`, a memfd is reopened read-only.
  [[nodiscard]] Result<std::vector<UniqueFd>> export_fds(bool writable) const;

  [[nodiscard]] MemoryKind kind() const { return kind_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  /// The first fd; -1 for an AHardwareBuffer.
  [[nodiscard]] int fd() const { return segments_.empty() ? -1 : segments_[0].fd.get(); }
  [[nodiscard]] const std::vector<Segment>& segments() const { return segments_; }
  [[nodiscard]] const HardwareBuffer& hardware_buffer() const { return hardware_buffer_; }
  /// Of the first fd; 0 for an AHardwareBuffer.
  [[nodiscard]] std::uint64_t inode() const;
  /// Whether the kernel would let this process map it for writing.
  [[nodiscard]] bool writable() const;

 private:
  MemoryKind kind_ = MemoryKind::memfd;
  std::uint64_t size_ = 0;
  std::vector<Segment> segments_;
  HardwareBuffer hardware_buffer_;
};

[[nodiscard]] std::uint64_t page_size();

/// A memfd of mode 0600 that can neither shrink nor grow. Its pages are not committed. Unless
/// `allow_more_seals`, no holder can add a seal.
[[nodiscard]] Result<UniqueFd> create_memfd(const std::string& name, std::uint64_t size,
                                            bool allow_more_seals = false);

[[nodiscard]] Result<UniqueFd> duplicate(int fd);

}  // namespace tensorheap
