// Checking a record, and placing its fields.
#pragma once

#include <functional>

#include "error/fail.hpp"
#include "tensorheap/layout.hpp"

namespace tensorheap {

/// Every field starts at a multiple of this: a cache line, and the widest vector load.
inline constexpr std::uint64_t field_alignment = 64;

/// What complete() does for a record.
[[nodiscard]] Result<> complete_record(Blob& record);

/// Lays the complete fields out one after another, and sets the record's size.
void place_fields(Blob& record, std::uint64_t alignment,
                  const std::function<std::uint64_t(const Layout&)>& size_of);

/// `error`, said of `field`.
[[nodiscard]] Failure fail_in(const Field& field, const Error& error);

}  // namespace tensorheap
