// A V4L2 capture device, through either the single-planar or the multi-planar API.
#pragma once

#include <linux/videodev2.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensorheap/layout.hpp"
#include "tensorheap/unique_fd.hpp"

namespace tensorheap::cli {

/// Whatever is empty or 0 stays as the device has it.
struct FormatRequest {
  std::string format;
  std::uint32_t width = 0;
  std::uint32_t height = 0;
  std::uint32_t stride = 0;
};

/// One of the separately allocated parts of a V4L2 buffer.
struct MemoryPlane {
  std::uint32_t stride = 0;
  std::uint32_t size = 0;
  /// Bytes that the driver leaves before the pixels.
  std::uint32_t data_offset = 0;
};

struct CameraFormat {
  /// A name from pixel_formats(), or "MJPEG".
  std::string name;
  std::uint32_t width = 0;
  std::uint32_t height = 0;
  std::vector<MemoryPlane> planes;
  Color color = Color::unknown;
  bool full_range = false;

  [[nodiscard]] bool compressed() const { return name == "MJPEG"; }
  /// With several memory planes, each offset counts from the start of its own.
  [[nodiscard]] Layout layout() const;
};

struct CapturedFrame {
  std::uint32_t slot = 0;
  std::uint32_t sequence = 0;
  std::uint32_t used = 0;
  /// Unset if the driver's clock is not CLOCK_MONOTONIC.
  std::optional<std::int64_t> timestamp;
  bool damaged = false;
};

class Camera {
 public:
  [[nodiscard]] static Result<Camera> open(const std::string& path);

  /// The driver may choose another size or stride, but not another format.
  Result<> set_format(const FormatRequest& wanted);
  [[nodiscard]] const CameraFormat& format() const { return format_; }
  /// Returns the rate that the driver chose.
  Result<std::uint32_t> set_frame_rate(std::uint32_t per_second);

  /// Replaces the slots with about `count` new ones, and returns how many there are.
  Result<std::uint32_t> make_slots(v4l2_memory memory, std::uint32_t count);
  /// A dma-buf for each memory plane of a V4L2_MEMORY_MMAP slot.
  [[nodiscard]] Result<std::vector<UniqueFd>> export_slot(std::uint32_t slot) const;
  /// `dma_buf` is for a V4L2_MEMORY_DMABUF slot.
  Result<> queue(std::uint32_t slot, int dma_buf);
  /// Never blocks.
  [[nodiscard]] Result<std::optional<CapturedFrame>> dequeue();

  /// For when fd() polls with POLLPRI. Code::layout_mismatch if the source has changed its mode.
  Result<> check_source();

  /// The driver fills buffers with the CPU, as those of USB cameras do, and syncs no cache.
  [[nodiscard]] bool writes_with_cpu() const { return writes_with_cpu_; }

  Result<> start();
  /// The driver writes nothing after this, and lets go of every buffer.
  void stop();

  [[nodiscard]] int fd() const { return device_.get(); }
  /// Ready to print.
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  /// A v4l2_buffer with room for its planes.
  struct V4l2Buffer;

  [[nodiscard]] bool multi_planar() const { return type_ == V4L2_BUF_TYPE_VIDEO_CAPTURE_MPLANE; }
  Result<> call(unsigned long request, void* argument, std::string_view what) const;
  [[nodiscard]] Result<std::uint32_t> choose_fourcc(const std::string& wanted,
                                                    std::uint32_t current) const;
  void learn_data_offsets();
  /// For HDMI and other digital inputs: has the driver use the timings of the present signal.
  Result<> follow_signal();
  [[nodiscard]] bool is_digital_input() const;

  UniqueFd device_;
  std::string name_;
  std::uint32_t type_ = V4L2_BUF_TYPE_VIDEO_CAPTURE;
  v4l2_memory memory_ = V4L2_MEMORY_MMAP;
  CameraFormat format_;
  bool writes_with_cpu_ = false;
};

}  // namespace tensorheap::cli
