#pragma once

#include <memory>
#include <span>

#include "contents.hpp"

namespace tensorheap::detail {

/// One interface to an arena's memory, which is a daemon's buffer or the caller's own.
class ArenaMemory {
 public:
  ArenaMemory(std::shared_ptr<Buffer> buffer, std::uint64_t alignment);
  ArenaMemory(ExternalMemory external, std::uint64_t alignment);

  [[nodiscard]] const std::shared_ptr<Buffer>& buffer() const { return buffer_; }
  [[nodiscard]] const ExternalMemory* external() const { return buffer_ ? nullptr : &external_; }
  [[nodiscard]] ArenaContents::Bounds bounds() const { return bounds_; }

  [[nodiscard]] Result<> check_room(const ArenaUsage& usage) const;
  [[nodiscard]] Result<ArenaPlacement> resolve(Region region) const;
  /// Sets each element of these regions to its zero point.
  [[nodiscard]] Result<> reset(std::span<const Region> variables) const;
  /// Tells the daemon of the regions. It does nothing for the caller's own memory.
  [[nodiscard]] Result<> publish(const std::vector<Region>& regions) const;

 private:
  void set_bounds(const std::byte* start, std::uint64_t size, std::uint64_t alignment);

  std::shared_ptr<Buffer> buffer_;
  ExternalMemory external_;
  ArenaContents::Bounds bounds_;
  std::uint64_t size_ = 0;
};

}  // namespace tensorheap::detail
