#include "arena_memory.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "memory/capabilities.hpp"

namespace tensorheap::detail {
namespace {

bool has_zero_point(const Tensor& tensor) {
  constexpr DType integers[] = {DType::int8,  DType::uint8,  DType::int16, DType::uint16,
                                DType::int32, DType::uint32, DType::int64, DType::uint64};
  return !tensor.quantization.zero_points.empty() &&
         std::ranges::count(integers, tensor.dtype) != 0;
}

/// Fills the part of `tensor` that has `axis` and those after it free.
void fill_zero_points(const Tensor& tensor, std::size_t axis, std::size_t channel, std::byte* at) {
  const auto& [scales, zero_points, channel_axis] = tensor.quantization;
  if (axis == tensor.shape.size()) {
    static_assert(std::endian::native == std::endian::little);
    std::memcpy(at, &zero_points[channel], element_size(tensor.dtype));
    return;
  }
  const bool picks_channel = zero_points.size() > 1 && axis == channel_axis;
  for (std::uint64_t index = 0; index < tensor.shape[axis]; ++index) {
    fill_zero_points(tensor, axis + 1, picks_channel ? static_cast<std::size_t>(index) : channel,
                     at + index * tensor.strides[axis]);
  }
}

}  // namespace

ArenaMemory::ArenaMemory(std::shared_ptr<Buffer> buffer, std::uint64_t alignment)
    : buffer_(std::move(buffer)) {
  // Asking for the fd keeps the buffer out of every cache: an arena gives its memory back for good.
  std::ignore = buffer_->fd();
  set_bounds(buffer_->map().value_or(std::span<std::byte>()).data(), buffer_->size(), alignment);
}

ArenaMemory::ArenaMemory(ExternalMemory external, std::uint64_t alignment)
    : external_(std::move(external)) {
  set_bounds(external_.bytes.data(), external_.bytes.size(), alignment);
}

void ArenaMemory::set_bounds(const std::byte* start, std::uint64_t size, std::uint64_t alignment) {
  const auto address = reinterpret_cast<std::uintptr_t>(start);
  size_ = size;
  bounds_.begin = std::min(round_up(address, alignment) - address, size);
  bounds_.end = bounds_.begin + (size - bounds_.begin) / alignment * alignment;
}

Result<> ArenaMemory::check_room(const ArenaUsage& usage) const {
  const std::uint64_t available = bounds_.end - bounds_.begin;
  if (usage.total_bytes <= available) return {};
  return fail(Code::exhausted, "the arena does not fit: needed ", usage.total_bytes, ", only ",
              available, " available. The head takes ", usage.head_bytes, " bytes and the tail ",
              usage.total_bytes - usage.head_bytes,
              available == size_ ? "" : concat("; alignment costs the memory ", size_ - available));
}

Result<ArenaPlacement> ArenaMemory::resolve(Region region) const {
  ArenaPlacement placement{.offset = region.offset,
                           .size = byte_size(region.layout),
                           .layout = std::move(region.layout),
                           .writable = !buffer_ || buffer_->writable()};
  if (!buffer_) {
    placement.data = external_.bytes.data() + region.offset;
    placement.fd = external_.fd;
    if (external_.fd >= 0) placement.offset += external_.fd_offset;
  } else if (capabilities_of(buffer_->traits().kind).has_fds) {
    TH_ASSIGN(const FdLocation location, buffer_->locate(region.offset));
    placement.fd = location.fd;
    placement.offset = location.offset;
    // Memory that only devices may touch has a descriptor but no address.
    if (const auto bytes = buffer_->map()) placement.data = bytes->data() + region.offset;
  }
  return placement;
}

Result<> ArenaMemory::reset(std::span<const Region> variables) const {
  if (variables.empty()) return {};
  WriteView scope;
  if (buffer_) {
    TH_ASSIGN(scope, buffer_->write());
  }
  std::byte* const start = buffer_ ? scope.data() : external_.bytes.data();
  for (const Region& variable : variables) {
    std::memset(start + variable.offset, 0, static_cast<std::size_t>(byte_size(variable.layout)));
    const auto* tensor = std::get_if<Tensor>(&variable.layout);
    if (tensor != nullptr && has_zero_point(*tensor)) {
      fill_zero_points(*tensor, 0, 0, start + variable.offset);
    }
  }
  return {};
}

Result<> ArenaMemory::publish(const std::vector<Region>& regions) const {
  return buffer_ ? buffer_->set_regions(regions) : Result<>();
}

}  // namespace tensorheap::detail
