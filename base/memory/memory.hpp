#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "memory/capabilities.hpp"
#include "memory/hardware_buffer.hpp"
#include "os/deadline.hpp"
#include "tensorheap/needs.hpp"
#include "tensorheap/result.hpp"
#include "tensorheap/unique_fd.hpp"

namespace tensorheap {

/// A buffer's memory, of any kind. Several fds (one per plane) count as if laid end to end.
class Memory {
 public:
  struct Segment {
    UniqueFd fd;
    std::uint64_t size = 0;
  };

  Memory() = default;
  /// For a heap, which knows what it made.
  Memory(MemoryKind kind, UniqueFd fd, std::uint64_t size);
  Memory(MemoryKind kind, std::vector<Segment> segments);
  Memory(HardwareBuffer buffer, std::uint64_t size);

  /// Takes fds from a peer, trusting nothing: the kind and the sizes come from the kernel, and a
  /// memfd must be sealed against shrinking. A socket is taken for a packed AHardwareBuffer.
  [[nodiscard]] static Result<Memory> adopt(std::vector<UniqueFd> fds);
  /// The same for fds that come with a description. They must be of `kind`, and have at least
  /// `size` bytes. Only this can adopt a kind that the kernel does not tell from others.
  [[nodiscard]] static Result<Memory> adopt(std::vector<UniqueFd> fds, MemoryKind kind,
                                            std::uint64_t size);

  /// New fds for a peer to adopt(). Unless `writable`, they are the read-only form, if any.
  [[nodiscard]] Result<std::vector<UniqueFd>> export_fds(bool writable) const;
  /// Appends fds for a peer to adopt(), without duplicating any. Those that had to be made are also
  /// appended to `owned`, which must live until they are sent.
  [[nodiscard]] Result<> lend_fds(std::vector<int>& fds, std::vector<UniqueFd>& owned) const;

  /// Begins CPU access, and returns the address to use. `mapped` is that of a Mapping, or null for
  /// memory that is `lockable`.
  [[nodiscard]] Result<std::byte*> begin_access(bool write, std::byte* mapped) const;
  /// If this fails, devices may not see what the CPU wrote. It can be tried again.
  [[nodiscard]] Result<> end_access(bool write) const;

  /// An fd on which a device is still writing, or for `write` also reading; or -1. It polls with
  /// POLLIN, or for `write` POLLOUT, once the device is done.
  [[nodiscard]] int busy_fd(bool write) const;
  /// Until there is none.
  [[nodiscard]] Result<> await_devices(bool write, const Deadline& deadline) const;

  // Each of these three does nothing for a kind that has no use for it.

  /// Has the kernel give it its pages now, on this process's account.
  [[nodiscard]] Result<> commit_pages() const;
  /// Has the kernel refuse every later mapping for writing.
  [[nodiscard]] Result<> seal() const;
  /// For imported memory: makes sure that its read-only form cannot be turned into a writable one.
  [[nodiscard]] Result<> keep_readers_from_writing() const;

  [[nodiscard]] MemoryKind kind() const { return kind_; }
  [[nodiscard]] const Capabilities& capabilities() const { return capabilities_of(kind_); }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  /// The first fd; -1 if it has none.
  [[nodiscard]] int fd() const { return segments_.empty() ? -1 : segments_[0].fd.get(); }
  [[nodiscard]] const std::vector<Segment>& segments() const { return segments_; }
  [[nodiscard]] const HardwareBuffer& hardware_buffer() const { return hardware_buffer_; }
  /// Of the first fd; 0 if it has none.
  [[nodiscard]] std::uint64_t inode() const;
  /// Whether the kernel would let this process map it for writing.
  [[nodiscard]] bool writable() const;

 private:
  MemoryKind kind_ = MemoryKind::memfd;
  std::uint64_t size_ = 0;
  std::vector<Segment> segments_;
  HardwareBuffer hardware_buffer_;
};

[[nodiscard]] std::size_t page_size();

/// A memfd of mode 0600 that can neither shrink nor grow. Its pages are not committed. Unless
/// `allow_more_seals`, no holder can add a seal.
[[nodiscard]] Result<UniqueFd> create_memfd(const std::string& name, std::uint64_t size,
                                            bool allow_more_seals = false);

[[nodiscard]] Result<UniqueFd> duplicate(int fd);

}  // namespace tensorheap
