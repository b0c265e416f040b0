#pragma once

#include <sys/mman.h>

#include <new>
#include <vector>

#include "link/ring.hpp"

namespace tensorheap::testing {

/// Both ends of one link. An access past its last entry faults.
class Rings {
 public:
  explicit Rings(std::uint32_t capacity, std::uint32_t revision = 0)
      : size_((abi::link_size(capacity, revision) + abi::apart - 1) / abi::apart * abi::apart),
        memory_(map_before_guard()),
        sender(memory_, capacity, revision),
        receiver(memory_, capacity, revision) {}
  Rings(const Rings&) = delete;
  Rings& operator=(const Rings&) = delete;
  ~Rings() { munmap(memory_ + size_ - room, room + guard); }

  [[nodiscard]] std::span<std::byte> bytes() const { return {memory_, size_}; }

 private:
  static constexpr std::size_t room = 1 << 20;
  static constexpr std::size_t guard = 64 << 20;

  [[nodiscard]] std::byte* map_before_guard() const {
    void* start = mmap(nullptr, room + guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start, room, PROT_READ | PROT_WRITE) != 0) {
      throw std::bad_alloc();
    }
    return static_cast<std::byte*>(start) + room - size_;
  }

  /// Rounded so that the link, which ends at the guard, starts aligned.
  std::size_t size_;
  std::byte* memory_;

 public:
  RingSender sender;
  RingReceiver receiver;
};

/// Every field of a test frame follows from its sequence number, so that a mixture shows.
inline FrameHeader header_for(std::uint64_t sequence, std::uint32_t slot) {
  return {.sequence = sequence,
          .timestamp = -static_cast<std::int64_t>(sequence) * 3,
          .used = ~sequence,
          .slot = slot,
          .mail = static_cast<std::uint32_t>(sequence * 2654435761),
          .fenced = sequence % 3 == 0};
}

inline std::vector<std::byte> metadata_for(std::uint64_t sequence) {
  std::vector<std::byte> bytes(static_cast<std::size_t>(sequence * 37 % 257));
  for (std::size_t at = 0; at < bytes.size(); ++at)
    bytes[at] = static_cast<std::byte>(sequence + at);
  return bytes;
}

inline bool is_whole(const FrameCopy& frame) {
  const FrameHeader expected = header_for(frame.sequence, frame.slot);
  return frame.timestamp == expected.timestamp && frame.used == expected.used &&
         frame.mail == expected.mail && frame.fenced == expected.fenced &&
         std::ranges::equal(frame.metadata(), metadata_for(frame.sequence));
}

}  // namespace tensorheap::testing
