#include "memory/native_window.hpp"

#include <dlfcn.h>

#include "error/fail.hpp"

namespace tensorheap::ahwb {
namespace {

template <typename Function>
Result<> bind_call(void* library, const char* name, Function*& call) {
  call = reinterpret_cast<Function*>(dlsym(library, name));
  if (call != nullptr) return {};
  return fail(Code::unsupported, "libnativewindow.so has no ", name, ", which came with Android 8");
}

Result<Calls> load_calls() {
  void* library = dlopen("libnativewindow.so", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return fail(Code::unsupported, "AHardwareBuffer needs Android's libnativewindow.so (",
                printable(dlerror()), ')');
  }
  Calls found{};
  TH_TRY(bind_call(library, "AHardwareBuffer_allocate", found.allocate));
  TH_TRY(bind_call(library, "AHardwareBuffer_release", found.release));
  TH_TRY(bind_call(library, "AHardwareBuffer_describe", found.describe));
  TH_TRY(bind_call(library, "AHardwareBuffer_lock", found.lock));
  TH_TRY(bind_call(library, "AHardwareBuffer_unlock", found.unlock));
  TH_TRY(bind_call(library, "AHardwareBuffer_sendHandleToUnixSocket", found.send));
  TH_TRY(bind_call(library, "AHardwareBuffer_recvHandleFromUnixSocket", found.receive));
  std::ignore = bind_call(library, "AHardwareBuffer_lockPlanes", found.lock_planes);
  return found;
}

}  // namespace

const Result<Calls>& calls() {
  // Never destroyed: a buffer in a static variable is released later than that would be.
  static const auto* const loaded = new Result<Calls>(load_calls());
  return *loaded;
}

Description describe(void* buffer) {
  Description description;
  calls()->describe(buffer, &description);
  return description;
}

int errno_of(int status) {
  // Of android.hardware.graphics.mapper's Error.
  constexpr int bad_descriptor = 1;
  constexpr int bad_value = 3;
  constexpr int no_resources = 5;
  constexpr int unsupported = 7;
  if (status < 0) return -status;
  if (status == no_resources) return ENOMEM;
  return status == bad_descriptor || status == bad_value || status == unsupported ? EINVAL : EIO;
}

Result<Yuv<LockedPlane>> lock_yuv(void* buffer, std::uint64_t usage) {
  LockedPlanes locked;
  if (const int status = calls()->lock_planes(buffer, usage, -1, nullptr, &locked); status != 0) {
    return fail_with_errno(errno_of(status), "cannot lock an AHardwareBuffer");
  }
  if (locked.count != 3) {
    calls()->unlock(buffer, nullptr);
    return fail(Code::unsupported, "a YUV AHardwareBuffer has ", locked.count, " planes, not 3");
  }
  const std::uint64_t rows = describe(buffer).height;
  const auto& [y, cb, cr, unused] = locked.planes;
  const auto chroma = [&](const LockedPlanes::Plane& plane) {
    return LockedPlane{plane.data, plane.row_stride, rows / 2};
  };
  const bool cb_first = std::less{}(cb.data, cr.data);
  Yuv<LockedPlane> yuv{.planes = {{y.data, y.row_stride, rows}, chroma(cb_first ? cb : cr)}};
  if (cb.pixel_stride == 2 * y.pixel_stride) {
    yuv.format = y.pixel_stride == 2 ? "P010" : cb_first ? "NV12" : "NV21";
  } else {
    yuv.format = cb_first ? "I420" : "YV12";
    yuv.planes.push_back(chroma(cb_first ? cr : cb));
  }
  return yuv;
}

Result<Yuv<Plane>> yuv_layout(void* buffer) {
  if (calls()->lock_planes == nullptr) {
    return fail(Code::unsupported, "a YUV AHardwareBuffer needs Android 10 or later");
  }
  const std::uint64_t usage = describe(buffer).usage & read_mask;
  if (usage == 0) return fail(Code::unsupported, "the AHardwareBuffer allows no CPU access");
  TH_ASSIGN(const auto locked, lock_yuv(buffer, usage));
  calls()->unlock(buffer, nullptr);
  // The most padding that is taken for part of one mapping.
  constexpr std::uint64_t spare_rows = 64;
  Yuv<Plane> yuv{locked.format};
  std::uint64_t end = 0;
  for (const auto& [data, stride, rows] : locked.planes) {
    const std::uint64_t offset = distance(locked.planes[0].data, data);
    const bool follows = offset >= end && offset - end <= spare_rows * locked.planes[0].stride;
    yuv.planes.push_back({follows ? offset : end, stride});
    end = yuv.planes.back().offset + stride * rows;
  }
  return yuv;
}

}  // namespace tensorheap::ahwb
