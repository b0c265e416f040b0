// The fields of Needs. Checking, merging, the configuration, both protobuf forms, C and Python all
// walk this table. `heaps`, the only list, is handled apart in each.
#pragma once

#include <array>

#include "layout/fields.hpp"
#include "tensorheap/needs.hpp"

namespace tensorheap {

// How the needs of several parties combine: a flag holds if anyone sets it, and a choice has a rule
// of its own in merge_needs.cpp.

/// Combines as the least common multiple.
struct AlignmentField : NumberField {
  std::uint32_t limit = 0;
};

/// Combines as the union.
struct BitsField : NumberField {};

inline constexpr auto caching_names =
    std::to_array<std::string_view>({"any", "cached", "uncached", "prefer_uncached"});
inline constexpr auto cpu_access_names =
    std::to_array<std::string_view>({"unstated", "none", "read", "write", "read_write"});

inline constexpr std::tuple need_fields{
    TH_FIELD(dma_buf, FlagField{}),
    TH_FIELD(contiguous, FlagField{}),
    TH_FIELD(below_4gib, FlagField{}),
    TH_FIELD(caching, ChoiceField{"caching", caching_names}),
    TH_FIELD(cpu, ChoiceField{"CPU access", cpu_access_names}),
    TH_FIELD(packed_rows, FlagField{}),
    TH_FIELD(address_alignment, AlignmentField{{.in_bytes = true}, 1U << 24}),
    TH_FIELD(size_alignment, AlignmentField{{.in_bytes = true}, 1U << 30}),
    TH_FIELD(stride_alignment, AlignmentField{{.in_bytes = true}, 1U << 16}),
    TH_FIELD(width_alignment, AlignmentField{{}, 1U << 16}),
    TH_FIELD(height_alignment, AlignmentField{{}, 1U << 16}),
    TH_FIELD(ahwb_usage, BitsField{}),
    TH_FIELD(small_pages, FlagField{}),
};

}  // namespace tensorheap
