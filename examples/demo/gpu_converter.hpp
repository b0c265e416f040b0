// Converter::convert() on a GPU, from a frame's own memory straight into another's.
#pragma once

#include "compute.hpp"
#include "stages.hpp"
#include "tensorheap/tensorheap.hpp"

namespace demo {

class GpuConverter {
 public:
  static tensorheap::Result<GpuConverter> open(tensorheap::Client& client, Converter converter);

  /// For the stream of tensors.
  [[nodiscard]] const tensorheap::Needs& output_needs() const { return output_needs_; }
  [[nodiscard]] tensorheap::Needs input_needs() const { return gpu_->importer.buffer_needs(); }

  /// Starts the work, and gives its fence. That is empty if the work is done.
  tensorheap::Result<tensorheap::UniqueFd> convert(const tensorheap::Frame& frame,
                                                   const tensorheap::OutgoingFrame& tensor);

 private:
  std::unique_ptr<example::Compute> gpu_;
  Converter converter_;
  tensorheap::Needs output_needs_;
  tensorheap::Buffer table_;
  std::optional<tensorheap::vulkan::Work> last_;
};

}  // namespace demo
