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

Result<std::array<Component, 3>> yuv_components(void* buffer) {
  if (calls()->lock_planes == nullptr) {
    return fail(Code::unsupported, "a YUV AHardwareBuffer needs Android 10 or later");
  }
  const std::uint64_t usage = describe(buffer).usage & read_mask;
  if (usage == 0) return fail(Code::unsupported, "the AHardwareBuffer allows no CPU access");
  LockedPlanes locked;
  if (const int status = calls()->lock_planes(buffer, usage, -1, nullptr, &locked); status != 0) {
    return fail_with_errno(-status, "cannot lock an AHardwareBuffer");
  }
  calls()->unlock(buffer, nullptr);
  std::array<Component, 3> components;
  for (std::size_t index = 0; index < components.size(); ++index) {
    const auto& [data, pixel_stride, row_stride] = locked.planes[index];
    if (locked.count != components.size() || data < locked.planes[0].data) {
      return fail(Code::unsupported, "the AHardwareBuffer's planes do not follow its Y plane");
    }
    components[index] = {static_cast<std::uint64_t>(data - locked.planes[0].data), pixel_stride,
                         row_stride};
  }
  return components;
}

}  // namespace tensorheap::ahwb
