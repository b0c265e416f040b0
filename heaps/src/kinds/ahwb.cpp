// AHardwareBuffers. A buffer is a BLOB, which takes any layout and which every NPU runtime imports,
// unless its usage is one that only an image format can have.
#include <algorithm>
#include <cstring>

#include "error/fail.hpp"
#include "heap_kind.hpp"
#include "layout/fit.hpp"
#include "memory/native_window.hpp"

namespace tensorheap::heaps {
namespace {

constexpr auto native_formats =
    std::to_array<std::pair<std::string_view, std::uint32_t>>({{"RGBA", ahwb::format_rgba},
                                                               {"RGBX", ahwb::format_rgbx},
                                                               {"RGB", ahwb::format_rgb},
                                                               {"GRAY8", ahwb::format_r8},
                                                               {"NV12", ahwb::format_yuv420},
                                                               {"NV21", ahwb::format_yuv420},
                                                               {"I420", ahwb::format_yuv420},
                                                               {"YV12", ahwb::format_yuv420},
                                                               {"P010", ahwb::format_p010}});

std::uint64_t usage_of(const Needs& needs) {
  const bool is_protected = (needs.ahwb_usage & ahwb::protected_content) != 0;
  if (needs.cpu == CpuAccess::none || (is_protected && needs.cpu == CpuAccess::unstated)) {
    return needs.ahwb_usage;
  }
  // The access that nobody asked for is still granted: zeroing writes, and `dump` reads.
  return needs.ahwb_usage | (needs.cpu == CpuAccess::write ? ahwb::read_rarely : ahwb::read_often) |
         (needs.cpu == CpuAccess::read ? ahwb::write_rarely : ahwb::write_often);
}

Result<HardwareBuffer> allocate_native(const ahwb::Description& description) {
  void* handle = nullptr;
  const int status = ahwb::calls()->allocate(&description, &handle);
  if (status == 0) return HardwareBuffer(handle);
  if (const int error = ahwb::errno_of(status); error != EINVAL) {
    return fail_with_errno(error, "cannot allocate an AHardwareBuffer");
  }
  return fail(Code::unsupported, "this device has no AHardwareBuffer of format ",
              description.format, " and size ", description.width, 'x', description.height,
              " with usage ", description.usage);
}

/// The planes of a YUV buffer, if the allocator has arranged them as `image` says.
Result<std::vector<Plane>> yuv_planes(const HardwareBuffer& buffer, const Image& image) {
  TH_ASSIGN(auto yuv, ahwb::yuv_layout(buffer.get()));
  if (yuv.format == image.format) return std::move(yuv.planes);
  return fail(Code::unsupported, "for this usage the device lays YUV out as ", yuv.format, ", not ",
              image.format);
}

Result<Allocation> allocate_image(Image image, const Needs& needs) {
  const auto* format = std::ranges::find(native_formats, image.format,
                                         &std::pair<std::string_view, std::uint32_t>::first);
  if (format == native_formats.end() || image.modifier != 0) {
    return fail(Code::unsupported, "AHardwareBuffer has no image format for ", image.format);
  }
  if (varies(image.width) || varies(image.height) || byte_size(image) == 0) {
    return fail(Code::unsupported, "for this usage an AHardwareBuffer is an image of one size, so ",
                "it cannot be ", to_string(image));
  }
  const ahwb::Description wanted{image.width, image.height, 1, format->second, usage_of(needs)};
  TH_ASSIGN(HardwareBuffer buffer, allocate_native(wanted));

  // All that can be known of planes which the CPU may not touch is the stride in pixels.
  const Image padded{image.format, ahwb::describe(buffer.get()).stride, image.height};
  image.planes.clear();
  for (const auto& plane : plane_geometry(padded))
    image.planes.push_back({plane.offset, plane.stride});
  if (image.planes.size() > 1 && (wanted.usage & ahwb::read_mask) != 0) {
    TH_ASSIGN(image.planes, yuv_planes(buffer, image));
  }

  TH_ASSIGN(Layout layout, complete(std::move(image)));
  const std::uint64_t size = buffer.is_yuv() ? byte_size(layout) : buffer.size();
  Memory memory(std::move(buffer), size);
  if (const auto need = unmet_by_layout(needs, layout, memory.size())) {
    return fail(Code::conflict, "the device lays out ", to_string(layout),
                " itself for this usage, and does not give ", *need);
  }
  return Allocation{std::move(memory), std::move(layout)};
}

Result<Allocation> allocate_for(const Request& request) {
  if ((request.needs.ahwb_usage & ahwb::image_usage) != 0) {
    if (const auto* image = std::get_if<Image>(&request.layout)) {
      return allocate_image(*image, request.needs);
    }
    return fail(Code::invalid_argument, "ahwb_usage ", request.needs.ahwb_usage,
                " is for images, but the layout is ", to_string(request.layout));
  }
  if (request.size > UINT32_MAX) return fail(Code::exhausted, "a BLOB is smaller than 4 GiB");
  const auto width = static_cast<std::uint32_t>(request.size);
  TH_ASSIGN(HardwareBuffer buffer,
            allocate_native({width, 1, 1, ahwb::format_blob, usage_of(request.needs)}));
  return Allocation{Memory(std::move(buffer), width)};
}

class AhwbHeap final : public DescribedHeap {
 public:
  using DescribedHeap::DescribedHeap;

  Result<Allocation> allocate(const Request& request) override {
    TH_ASSIGN(Allocation allocation, allocate_for(request));
    // The NDK does not promise zeroes.
    if ((usage_of(request.needs) & ahwb::write_mask) != 0) {
      const HardwareBuffer& buffer = allocation.memory.hardware_buffer();
      TH_ASSIGN(std::byte* const data, buffer.lock(true));
      std::vector<LockedPlane> planes = buffer.locked_planes();
      if (planes.empty()) planes.push_back({data, allocation.memory.size(), 1});
      for (const auto& [start, stride, rows] : planes) {
        std::memset(start, 0, static_cast<std::size_t>(stride * rows));
      }
      TH_TRY(buffer.unlock());
    }
    return allocation;
  }
};

void describe_ahwb(HeapInfo& info, bool /*configured*/) {
  describe_driver_memory(info, MemoryKind::hardware_buffer);
}

Opened open_ahwb(HeapInfo info) {
  TH_TRY(ahwb::calls());
  info.max_buffer = (std::uint64_t{1} << 32) - page_size();
  return std::make_unique<AhwbHeap>(std::move(info));
}

}  // namespace

const HeapKind& ahwb_heap_kind() {
  static constexpr HeapKind kind{
      .name = "ahwb", .cost = 200, .describe = describe_ahwb, .open = open_ahwb};
  return kind;
}

}  // namespace tensorheap::heaps
