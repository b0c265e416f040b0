// How the Inspector's entries look, where more than one command shows them.
#pragma once

#include <string>
#include <vector>

#include "support/json.hpp"
#include "tensorheap/v1/inspector.pb.h"

namespace tensorheap::cli {

/// "detector (pid 812)"; "-" for nobody.
[[nodiscard]] std::string describe(const v1::Process& process);
/// "float32[1,3,224,224]".
[[nodiscard]] std::string describe(const v1::Layout& layout);
/// "dma-buf, contiguous, uncached".
[[nodiscard]] std::string describe(const v1::Traits& traits);
[[nodiscard]] std::string describe(v1::Policy policy);
/// "stream camera", "replies of detect", "kept, sealed", "cached"; or nothing.
[[nodiscard]] std::string buffer_state(const v1::BufferEntry& entry);

[[nodiscard]] bool has_limit(const v1::HeapEntry& heap);
/// Such a heap is listed whether or not the machine has its driver, which is loaded on first use.
[[nodiscard]] bool is_on_gpu(const v1::HeapEntry& heap);
/// Its use as a fraction of its limit.
[[nodiscard]] double fullness(const v1::HeapEntry& heap);

/// Ties keep a fixed order, so that rows do not jump about in `top`.
void sort_largest_first(std::vector<v1::ClientEntry>& clients);

void write_process(Json& json, const v1::Process& process);
void write_layout(Json& json, const v1::Layout& layout);
void write_traits(Json& json, const v1::Traits& traits);
// Into an object that is open.
void write_process_fields(Json& json, const v1::Process& process);
void write_buffer_fields(Json& json, const v1::BufferEntry& entry);

}  // namespace tensorheap::cli
