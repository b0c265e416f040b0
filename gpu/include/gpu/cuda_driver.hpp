// The part of NVIDIA's driver API that shares memory, from libcuda.so.1. It is declared here so
// that no toolkit is needed to build. A test checks it against the real cuda.h.
#pragma once

#include <dlfcn.h>

#include <array>
#include <cstdint>

#include "error/fail.hpp"

namespace tensorheap::cuda_driver {

using Status = int;
using Device = int;
using Context = void*;
using Pointer = unsigned long long;
using Handle = unsigned long long;
using Uuid = std::array<std::uint8_t, 16>;

inline constexpr Status out_of_memory = 2;
inline constexpr int allocation_pinned = 1;
inline constexpr int handle_posix_fd = 1;
inline constexpr int location_device = 1;
inline constexpr int granularity_minimum = 0;
inline constexpr int access_read = 1;
inline constexpr int access_read_write = 3;
inline constexpr unsigned register_portable = 1;
inline constexpr unsigned register_device_map = 2;
inline constexpr unsigned register_read_only = 8;

/// CUmemLocation.
struct Location {
  int type = location_device;
  int id = 0;
};

/// CUmemAllocationProp.
struct Properties {
  int type = allocation_pinned;
  int handle_types = handle_posix_fd;
  Location location;
  void* windows_only = nullptr;
  std::array<unsigned char, 8> flags{};
};

/// CUmemAccessDesc.
struct Access {
  Location location;
  int flags = access_read;
};

// Each is our name, the symbol, and the parameters.
#define TH_CUDA_CALLS(CALL)                                                              \
  CALL(init, cuInit, unsigned)                                                           \
  CALL(error_name, cuGetErrorName, Status, const char**)                                 \
  CALL(device_count, cuDeviceGetCount, int*)                                             \
  CALL(device, cuDeviceGet, Device*, int)                                                \
  CALL(device_uuid, cuDeviceGetUuid_v2, Uuid*, Device)                                   \
  CALL(device_memory, cuDeviceTotalMem_v2, std::size_t*, Device)                         \
  CALL(granularity, cuMemGetAllocationGranularity, std::size_t*, const Properties*, int) \
  CALL(create, cuMemCreate, Handle*, std::size_t, const Properties*, unsigned long long) \
  CALL(export_fd, cuMemExportToShareableHandle, void*, Handle, int, unsigned long long)  \
  CALL(import_fd, cuMemImportFromShareableHandle, Handle*, void*, int)                   \
  CALL(release, cuMemRelease, Handle)                                                    \
  CALL(reserve, cuMemAddressReserve, Pointer*, std::size_t, std::size_t, Pointer,        \
       unsigned long long)                                                               \
  CALL(free_address, cuMemAddressFree, Pointer, std::size_t)                             \
  CALL(map, cuMemMap, Pointer, std::size_t, std::size_t, Handle, unsigned long long)     \
  CALL(unmap, cuMemUnmap, Pointer, std::size_t)                                          \
  CALL(set_access, cuMemSetAccess, Pointer, std::size_t, const Access*, std::size_t)     \
  CALL(retain_context, cuDevicePrimaryCtxRetain, Context*, Device)                       \
  CALL(push_context, cuCtxPushCurrent_v2, Context)                                       \
  CALL(pop_context, cuCtxPopCurrent_v2, Context*)                                        \
  CALL(synchronize, cuCtxSynchronize)                                                    \
  CALL(register_host, cuMemHostRegister_v2, void*, std::size_t, unsigned)                \
  CALL(unregister_host, cuMemHostUnregister, void*)                                      \
  CALL(host_pointer, cuMemHostGetDevicePointer_v2, Pointer*, void*, unsigned)

struct Calls {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define TH_DECLARE(name, symbol, ...) Status (*name)(__VA_ARGS__) = nullptr;
  TH_CUDA_CALLS(TH_DECLARE)
#undef TH_DECLARE

  /// An error that says `what` could not be done, unless `status` is success.
  [[nodiscard]] Result<> check(Status status, std::string_view what) const {
    if (status == 0) return {};
    const char* name = nullptr;
    error_name(status, &name);
    return fail(status == out_of_memory ? Code::exhausted : Code::system, "CUDA cannot ", what,
                ": ", name != nullptr ? printable(name) : concat("error ", status));
  }
};

/// Loads and starts the driver, for good. That makes no context.
[[nodiscard]] inline Result<Calls> load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return fail(Code::unsupported, "CUDA needs libcuda.so.1, of NVIDIA's driver (",
                printable(dlerror()), ')');
  }
  Calls calls;
  const char* missing = nullptr;
  const auto bind = [&]<typename Function>(Function*& call, const char* symbol) {
    call = reinterpret_cast<Function*>(dlsym(library, symbol));
    if (call == nullptr) missing = symbol;
  };
#define TH_BIND(name, symbol, ...) bind(calls.name, #symbol);
  TH_CUDA_CALLS(TH_BIND)
#undef TH_BIND
  if (missing != nullptr) {
    return fail(Code::unsupported, "libcuda.so.1 has no ", missing,
                ". It takes the driver of CUDA 11.4 or later");
  }
  if (const Result<> started = calls.check(calls.init(0), "start"); !started) {
    return fail(Code::unsupported, started.error().message,
                ". Check that this process may open /dev/nvidia*");
  }
  return calls;
}

}  // namespace tensorheap::cuda_driver
