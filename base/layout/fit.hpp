// Merging needs, and fitting layouts and heaps to them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorheap/layout.hpp"
#include "tensorheap/needs.hpp"

namespace tensorheap {

/// Someone with needs. `name` is ready to print: `device "npu"`, `subscriber detector (pid 812)`.
struct Party {
  std::string name;
  Needs needs;
};

/// Refuses needs that nothing could meet, or that pass a limit.
[[nodiscard]] Result<> check_needs(const Needs& needs);

/// The least needs that satisfy every party, whatever their order. A conflict names both parties
/// and the need.
[[nodiscard]] Result<Needs> merge_needs(const std::vector<Party>& parties);

struct Fitted {
  Needs needs;
  /// Complete, with strides and plane offsets that suit every party.
  Layout layout;
  /// byte_size(layout), with the room that height and size alignment add.
  std::uint64_t size = 0;
};

/// Checks `layout`, merges the needs and computes what `layout` leaves open. Strides and planes
/// that it states are kept, or else they conflict.
[[nodiscard]] Result<Fitted> fit(const Layout& layout, const std::vector<Party>& parties);

/// The need that memory from `heap` breaks, in words ("contiguous memory"), if there is one.
[[nodiscard]] std::optional<std::string> unmet_by_heap(const Needs& needs, std::string_view heap,
                                                       const Traits& traits);

/// The need that a complete `layout` in `capacity` bytes of memory breaks, at any size that it may
/// take, if there is one.
[[nodiscard]] std::optional<std::string> unmet_by_layout(const Needs& needs, const Layout& layout,
                                                         std::uint64_t capacity);

/// What needs are checked against, of a buffer that exists. All is borrowed.
struct BufferFacts {
  std::string_view heap;
  const Traits& traits;
  std::uint32_t address_alignment;
  const Layout& layout;
  std::uint64_t capacity;
};

/// The need that the buffer breaks, by its heap, its address or its layout, if there is one.
[[nodiscard]] std::optional<std::string> unmet_by_buffer(const Needs& needs,
                                                         const BufferFacts& buffer);

/// Whether it varies, is a record, is empty or has a newer pixel format. A peer of revision 0 would
/// misread or refuse it.
[[nodiscard]] bool needs_revision_1(const Layout& layout);

}  // namespace tensorheap
