#include "gpu_converter.hpp"

#include <algorithm>
#include <cstring>

#include "convert.spv.h"
#include "error/fail.hpp"

namespace demo {
namespace {

using namespace tensorheap;

constexpr std::size_t bindings = 5;

/// As convert.comp declares them.
struct Constants {
  YuvMatrix matrix;
  std::array<std::array<std::uint32_t, 4>, 3> components;
  Crop crop;
  std::uint32_t width;
  std::uint32_t height;
  std::uint32_t element_size;
  std::uint32_t flags;
};

}  // namespace

Result<GpuConverter> GpuConverter::open(Client& client, Converter converter) {
  GpuConverter self;
  TH_ASSIGN(self.gpu_, example::Compute::open(convert_spirv, bindings));
  // More drivers take a dma-buf than take shared memory by its address, so that is tried first.
  const auto& extensions = self.gpu_->device.info().extensions;
  self.output_needs_ = self.input_needs();
  self.output_needs_.dma_buf =
      std::ranges::count(extensions, std::string_view("VK_EXT_external_memory_dma_buf")) > 0;
  auto table =
      client.allocate(converter.table.size(), {.name = "table", .needs = self.output_needs_});
  if (!table) {
    self.output_needs_ = self.input_needs();
    table = client.allocate(converter.table.size(), {.name = "table", .needs = self.output_needs_});
  }
  TH_ASSIGN(self.table_, std::move(table));
  TH_ASSIGN(const WriteView entries, self.table_.write());
  std::memcpy(entries.data(), converter.table.data(), converter.table.size());
  self.converter_ = std::move(converter);
  return self;
}

Result<UniqueFd> GpuConverter::convert(const Frame& frame, const OutgoingFrame& tensor) {
  const auto& image = std::get<Image>(frame.layout());
  TH_ASSIGN(const auto components, Converter::samples_of(image));
  Constants constants{YuvMatrix::of(image),
                      {},
                      converter_.crop_of(image),
                      converter_.width,
                      converter_.height,
                      static_cast<std::uint32_t>(element_size(converter_.dtype)),
                      (converter_.channels_first ? 1U : 0U) | (converter_.bgr ? 2U : 0U)};
  std::array<vulkan::BufferRange, bindings> buffers;
  for (std::size_t index = 0; index < components.size(); ++index) {
    const Component& one = components[index];
    TH_ASSIGN(buffers[index], gpu_->importer.buffer(frame, one.offset));
    constants.components[index] = {static_cast<std::uint32_t>(buffers[index].offset),
                                   static_cast<std::uint32_t>(one.stride), one.step,
                                   one.x_shift | one.y_shift << 8};
  }
  TH_ASSIGN(buffers[3], gpu_->importer.buffer(table_));
  TH_ASSIGN(buffers[4], gpu_->importer.buffer(tensor));

  // There is one command buffer.
  if (last_) TH_TRY(last_->wait());
  const example::Compute::Lane& lane = gpu_->lanes.front();
  TH_ASSIGN(vulkan::Work work, gpu_->begin(lane));
  TH_TRY(work.use(frame));
  TH_TRY(work.use(table_));
  TH_TRY(work.use(tensor));
  gpu_->dispatch(lane, buffers, std::as_bytes(std::span(&constants, 1)), (tensor.size() + 3) / 4);
  TH_TRY(work.submit(gpu_->device.queue()));
  return last_.emplace(std::move(work)).fence();
}

}  // namespace demo
