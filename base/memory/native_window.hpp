// The NDK's AHardwareBuffer calls, from libnativewindow.so. They are declared here because only the
// NDK ships android/hardware_buffer.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "memory/hardware_buffer.hpp"
#include "tensorheap/layout.hpp"

namespace tensorheap::ahwb {

inline constexpr std::uint32_t format_rgba = 0x01;
inline constexpr std::uint32_t format_rgbx = 0x02;
inline constexpr std::uint32_t format_rgb = 0x03;
inline constexpr std::uint32_t format_blob = 0x21;
/// The allocator chooses among NV12, NV21, I420 and YV12.
inline constexpr std::uint32_t format_yuv420 = 0x23;
inline constexpr std::uint32_t format_p010 = 0x36;
inline constexpr std::uint32_t format_r8 = 0x38;

inline constexpr std::uint64_t read_rarely = 0x02;
inline constexpr std::uint64_t read_often = 0x03;
inline constexpr std::uint64_t read_mask = 0x0F;
inline constexpr std::uint64_t write_rarely = 0x20;
inline constexpr std::uint64_t write_often = 0x30;
inline constexpr std::uint64_t write_mask = 0xF0;
inline constexpr std::uint64_t protected_content = 1U << 14;
/// Sampled image, framebuffer, overlay, video encoding, cube map and mipmap.
inline constexpr std::uint64_t image_usage =
    1U << 8 | 1U << 9 | 1U << 11 | 1U << 16 | 1U << 25 | 1U << 26;

/// AHardwareBuffer_Desc.
struct Description {
  std::uint32_t width = 0;
  std::uint32_t height = 0;
  std::uint32_t layers = 0;
  std::uint32_t format = 0;
  std::uint64_t usage = 0;
  /// In pixels.
  std::uint32_t stride = 0;
  std::uint32_t reserved0 = 0;
  std::uint64_t reserved1 = 0;
};
static_assert(sizeof(Description) == 40);

/// AHardwareBuffer_Planes. For YUV there are always three: Y, Cb and Cr.
struct LockedPlanes {
  struct Plane {
    std::byte* data;
    std::uint32_t pixel_stride;
    std::uint32_t row_stride;
  };
  std::uint32_t count = 0;
  std::array<Plane, 4> planes{};
};

/// Those that return an int return 0, or what errno_of() explains.
struct Calls {
  int (*allocate)(const Description*, void** buffer);
  void (*release)(void* buffer);
  void (*describe)(const void* buffer, Description*);
  int (*lock)(void* buffer, std::uint64_t usage, std::int32_t fence, const void* rect, void** data);
  int (*unlock)(void* buffer, std::int32_t* fence);
  int (*send)(const void* buffer, int socket);
  int (*receive)(int socket, void** buffer);
  /// Null before API level 29.
  int (*lock_planes)(void* buffer, std::uint64_t usage, std::int32_t fence, const void* rect,
                     LockedPlanes*);
};

/// Loads the library on first use, for good.
[[nodiscard]] const Result<Calls>& calls();

[[nodiscard]] Description describe(void* buffer);

/// A failure is a negative errno, or one of gralloc's own positive codes.
[[nodiscard]] int errno_of(int status);

/// The allocator's choice of "NV12", "NV21", "I420", "YV12" or "P010", and that format's planes.
template <typename PlaneType>
struct Yuv {
  std::string_view format;
  std::vector<PlaneType> planes;
};

/// It needs API level 29. After a failure the buffer is not locked.
[[nodiscard]] Result<Yuv<LockedPlane>> lock_yuv(void* buffer, std::uint64_t usage);

/// Only a lock tells, so the buffer must allow CPU reads. Planes that are mapped apart are
/// described as if they followed one another.
[[nodiscard]] Result<Yuv<Plane>> yuv_layout(void* buffer);

}  // namespace tensorheap::ahwb
