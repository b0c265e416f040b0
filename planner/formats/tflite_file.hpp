#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "tensorheap/result.hpp"
#include "tflite_generated.h"

namespace tensorheap::planner {

inline constexpr std::string_view offline_plan_name = "OfflineMemoryAllocation";
/// A plan's data is 32-bit words: a version, the number of subgraphs, the number of tensors, and
/// then an offset for each tensor.
inline constexpr std::size_t offline_plan_header_words = 3;
inline constexpr std::int32_t planned_at_run_time = -1;

/// The root of `file`, once every offset that we follow is known to stay inside it. `file` must be
/// aligned as by malloc().
[[nodiscard]] Result<const tflite::Model*> verify_tflite(std::string_view file);

/// A vector that the file leaves out is an empty one.
template <typename T>
[[nodiscard]] const flatbuffers::Vector<T>& or_empty(const flatbuffers::Vector<T>* vector) {
  alignas(std::uint64_t) static constexpr std::uint8_t length_zero[8] = {};
  return *(vector != nullptr ? vector
                             : reinterpret_cast<const flatbuffers::Vector<T>*>(length_zero));
}

[[nodiscard]] inline std::string_view or_empty(const flatbuffers::String* text) {
  return text != nullptr ? std::string_view(text->c_str(), text->size()) : std::string_view();
}

/// Whether a buffer's or an operator's offset field is in use.
[[nodiscard]] inline bool is_file_offset(std::uint64_t offset) { return offset > 1; }

}  // namespace tensorheap::planner
