// Frames as inputs and outputs: in place where that can be, and else stacked or copied out.
#pragma once

#include "error/fail.hpp"
#include "side.hpp"

namespace tensorheap::ort {

[[nodiscard]] Result<> bind_frame(Side& inputs, const std::string& name, const Frame& frame,
                                  Timeout timeout);
[[nodiscard]] Result<> bind_frame(Side& outputs, const std::string& name, OutgoingFrame& frame);
[[nodiscard]] Result<> bind_batch(Side& inputs, const std::string& name, const Batch& batch,
                                  Timeout timeout);
[[nodiscard]] Result<> bind_batch(Side& outputs, const std::string& name,
                                  std::span<OutgoingFrame> frames);

[[nodiscard]] Failure fail_empty_batch();

/// Copies `value`, which the session made for `port`, into the targets of `entry`.
[[nodiscard]] Result<> fill_targets(const Port& port, const Bound& entry, OrtValue* value);

}  // namespace tensorheap::ort
