// A double of NVIDIA's driver, with two GPUs of 256 MiB. It shares no declaration with the product,
// refuses what cuda.h says the driver refuses, and aborts where the outcome is undefined. It is as
// awkward as the contract allows: new memory is dirty, the CPU can map neither an fd nor a device
// pointer, and queued work is not done before somebody waits for it.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace {

using Address = unsigned long long;

enum Status : int {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  not_initialized = 3,
  invalid_device = 101,
  invalid_context = 201,
  illegal_address = 700,
  already_registered = 712,
  not_registered = 713,
};

constexpr int gpus = 2;
constexpr std::size_t granule = 2 << 20;
constexpr std::size_t total_bytes = 256 << 20;
constexpr int posix_fd = 1;
constexpr int readable = 1;
constexpr int writable = 2;

struct Properties {
  int type, handle_types, location_type, gpu;
  void* windows;
  std::array<unsigned char, 8> flags;
};

struct Access {
  int location_type, gpu, flags;
};

/// What a GPU finds at some addresses.
struct Range {
  std::size_t size = 0;
  char* bytes = nullptr;
  std::array<int, gpus> access{};
};

struct Driver {
  std::recursive_mutex mutex;
  bool started = false;
  /// A handle is a key here, and its memory a memfd.
  std::map<Address, int> handles;
  Address next_handle = 1;
  std::map<Address, std::size_t> reserved;
  std::map<Address, Range> ranges;
  std::array<bool, gpus> retained{};
  std::array<std::vector<std::function<void()>>, gpus> queued;
  long imports = 0;
  long registrations = 0;
};

Driver& driver = *new Driver;
thread_local std::vector<int> contexts;

void insist(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "libcuda.so.1: broken contract: %s\n", rule);
  std::abort();
}

Status locked(const std::function<Status()>& call) {
  const std::lock_guard lock(driver.mutex);
  return driver.started ? call() : not_initialized;
}

Status in_context(const std::function<Status(int gpu)>& call) {
  return locked([&] { return contexts.empty() ? invalid_context : call(contexts.back()); });
}

Status on_device(int gpu, const std::function<void()>& call) {
  return locked([&] { return gpu >= 0 && gpu < gpus ? (call(), success) : invalid_device; });
}

bool is_valid(const Properties& wanted) {
  return wanted.type == 1 && wanted.handle_types == posix_fd && wanted.location_type == 1 &&
         wanted.gpu >= 0 && wanted.gpu < gpus && wanted.windows == nullptr;
}

int reopen(int fd, int flags) {
  return open(("/proc/self/fd/" + std::to_string(fd)).c_str(), flags);
}

std::size_t size_of(int fd) {
  struct stat status{};
  return fstat(fd, &status) == 0 ? status.st_size : 0;
}

/// Null unless the GPU has that access to all those bytes.
char* reach(int gpu, Address address, std::size_t size, int access) {
  auto found = driver.ranges.upper_bound(address);
  if (found == driver.ranges.begin()) return nullptr;
  const auto& [start, range] = *--found;
  const bool fine = address + size <= start + range.size && (range.access[gpu] & access) == access;
  return fine ? range.bytes + (address - start) : nullptr;
}

void finish(int gpu) {
  for (const auto& work : driver.queued[gpu]) work();
  driver.queued[gpu].clear();
}

bool is_writable_here(Address address) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    Address start = 0;
    Address end = 0;
    char write = 0;
    std::sscanf(line.c_str(), "%llx-%llx %*c%c", &start, &end, &write);
    if (start <= address && address < end) return write == 'w';
  }
  return false;
}

// A test makes an allocation slow by naming a FIFO, and refuses it by naming a file that exists.
Status pass_gate() {
  const char* gate = std::getenv("CUDA_DOUBLE_GATE");
  const int fd = gate == nullptr ? -1 : open(gate, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return success;
  struct stat status{};
  fstat(fd, &status);
  for (char byte = 0; read(fd, &byte, 1) > 0;) {
  }
  close(fd);
  return S_ISFIFO(status.st_mode) ? success : out_of_memory;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, performance-no-int-to-ptr): NVIDIA's names and types.
extern "C" {

Status cuInit(unsigned flags) {
  const std::lock_guard lock(driver.mutex);
  driver.started = driver.started || flags == 0;
  return flags == 0 ? success : invalid_value;
}

Status cuGetErrorName(int status, const char** name) {
  static const std::map<int, const char*> names = {{invalid_value, "CUDA_ERROR_INVALID_VALUE"},
                                                   {out_of_memory, "CUDA_ERROR_OUT_OF_MEMORY"},
                                                   {invalid_context, "CUDA_ERROR_INVALID_CONTEXT"}};
  *name = names.contains(status) ? names.at(status) : nullptr;
  return *name != nullptr ? success : invalid_value;
}

Status cuDeviceGetCount(int* count) {
  return on_device(0, [&] { *count = gpus; });
}
Status cuDeviceGet(int* gpu, int ordinal) {
  return on_device(ordinal, [&] { *gpu = ordinal; });
}
Status cuDeviceTotalMem_v2(std::size_t* bytes, int gpu) {
  return on_device(gpu, [&] { *bytes = total_bytes; });
}

/// With CUDA_DOUBLE_SWAPPED, the process numbers them the other way round.
Status cuDeviceGetUuid_v2(char* uuid, int gpu) {
  const int real = std::getenv("CUDA_DOUBLE_SWAPPED") != nullptr ? gpus - 1 - gpu : gpu;
  return on_device(gpu, [&] { std::memset(uuid, 0xA0 + real, 16); });
}

Status cuDevicePrimaryCtxRetain(void** context, int gpu) {
  insist(std::strcmp(program_invocation_short_name, "tensorheapd") != 0,
         "the daemon has no context");
  return on_device(gpu, [&] { *context = &(driver.retained[gpu] = true); });
}

Status cuCtxPushCurrent_v2(const bool* context) {
  return locked([&] {
    if (context == nullptr || !*context) return invalid_context;
    contexts.push_back(static_cast<int>(context - driver.retained.data()));
    return success;
  });
}

Status cuCtxPopCurrent_v2(void** context) {
  return in_context([&](int gpu) {
    *context = &driver.retained[gpu];
    contexts.pop_back();
    return success;
  });
}

Status cuCtxSynchronize() {
  return in_context([](int gpu) { return finish(gpu), success; });
}

Status cuMemGetAllocationGranularity(std::size_t* size, const Properties* wanted, int /*option*/) {
  *size = granule;
  return locked([&] { return is_valid(*wanted) ? success : invalid_value; });
}

Status cuMemCreate(Address* handle, std::size_t size, const Properties* wanted, Address flags) {
  if (const Status status = pass_gate(); status != success) return status;
  return locked([&] {
    if (!is_valid(*wanted) || size == 0 || size % granule != 0 || flags != 0) return invalid_value;
    if (size > total_bytes) return out_of_memory;
    const int fd = memfd_create("nvidia", MFD_CLOEXEC);
    const std::string dirt(size, '\xA5');
    if (write(fd, dirt.data(), size) < 0) return out_of_memory;
    driver.handles[*handle = driver.next_handle++] = fd;
    return success;
  });
}

Status cuMemExportToShareableHandle(int* fd, Address handle, int type, Address flags) {
  return locked([&] {
    if (!driver.handles.contains(handle) || type != posix_fd || flags != 0) return invalid_value;
    // Which mmap() refuses.
    *fd = reopen(driver.handles[handle], O_WRONLY);
    return success;
  });
}

Status cuMemImportFromShareableHandle(Address* handle, void* fd, int type) {
  return locked([&] {
    const auto number = static_cast<int>(reinterpret_cast<std::intptr_t>(fd));
    if (type != posix_fd || (fcntl(number, F_GETFL) & O_ACCMODE) != O_WRONLY) return invalid_value;
    driver.handles[*handle = driver.next_handle++] = reopen(number, O_RDWR | O_CLOEXEC);
    ++driver.imports;
    return success;
  });
}

Status cuMemRelease(Address handle) {
  return locked([&] {
    insist(driver.handles.contains(handle), "a handle is released once");
    close(driver.handles.extract(handle).mapped());
    return success;
  });
}

Status cuMemAddressReserve(Address* address, std::size_t size, std::size_t alignment,
                           Address /*hint*/, Address flags) {
  return locked([&] {
    if (size == 0 || size % granule != 0 || (alignment & (alignment - 1)) != 0 || flags != 0)
      return invalid_value;
    *address = reinterpret_cast<Address>(
        mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    driver.reserved[*address] = size;
    return success;
  });
}

Status cuMemAddressFree(Address address, std::size_t size) {
  return locked([&] {
    insist(driver.reserved.contains(address) && driver.reserved.extract(address).mapped() == size &&
               !driver.ranges.contains(address),
           "addresses are freed whole, after they are unmapped");
    munmap(reinterpret_cast<void*>(address), size);
    return success;
  });
}

Status cuMemMap(Address address, std::size_t size, std::size_t offset, Address handle,
                Address flags) {
  return locked([&] {
    if (!driver.reserved.contains(address) || driver.ranges.contains(address) || offset != 0 ||
        flags != 0 || !driver.handles.contains(handle) || size != size_of(driver.handles[handle]))
      return invalid_value;
    void* bytes =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, driver.handles[handle], 0);
    driver.ranges[address] = {size, static_cast<char*>(bytes)};
    return success;
  });
}

Status cuMemSetAccess(Address address, std::size_t size, const Access* access, std::size_t count) {
  return locked([&] {
    if (!driver.ranges.contains(address) || driver.ranges[address].size != size || count != 1 ||
        access->location_type != 1)
      return invalid_value;
    return on_device(access->gpu,
                     [&] { driver.ranges[address].access[access->gpu] = access->flags; });
  });
}

Status cuMemUnmap(Address address, std::size_t size) {
  return locked([&] {
    insist(driver.ranges.contains(address) && driver.ranges[address].size == size,
           "a mapping is unmapped whole");
    for (int gpu = 0; gpu < gpus; ++gpu) {
      insist(driver.ranges[address].access[gpu] == 0 || driver.queued[gpu].empty(),
             "no work is under way in memory that is unmapped");
    }
    munmap(driver.ranges.extract(address).mapped().bytes, size);
    return success;
  });
}

Status cuMemHostRegister_v2(char* bytes, std::size_t size, unsigned flags) {
  constexpr unsigned read_only = 8;
  const auto address = reinterpret_cast<Address>(bytes);
  return in_context([&](int /*gpu*/) {
    if ((flags & read_only) == 0 && !is_writable_here(address)) return invalid_value;
    const int access = (flags & read_only) != 0 ? readable : readable | writable;
    if (!driver.ranges.emplace(address, Range{size, bytes, {access, access}}).second)
      return already_registered;
    ++driver.registrations;
    return success;
  });
}

Status cuMemHostGetDevicePointer_v2(Address* address, void* bytes, unsigned /*flags*/) {
  *address = reinterpret_cast<Address>(bytes);
  return in_context(
      [&](int /*gpu*/) { return driver.ranges.contains(*address) ? success : invalid_value; });
}

Status cuMemHostUnregister(void* bytes) {
  return in_context([&](int gpu) {
    insist(driver.queued[gpu].empty(), "no work is under way in memory that is unpinned");
    return driver.ranges.erase(reinterpret_cast<Address>(bytes)) == 1 ? success : not_registered;
  });
}

// What the tests use in place of kernels.

Status cuMemsetD8Async(Address address, unsigned char value, std::size_t size, void* /*stream*/) {
  return in_context([&](int gpu) {
    char* bytes = reach(gpu, address, size, writable);
    if (bytes == nullptr) return illegal_address;
    driver.queued[gpu].emplace_back([=] { std::memset(bytes, value, size); });
    return success;
  });
}

Status cuMemcpyAsync(Address to, Address from, std::size_t size, void* /*stream*/) {
  return in_context([&](int gpu) {
    char* target = reach(gpu, to, size, writable);
    const char* source = reach(gpu, from, size, readable);
    if (target == nullptr || source == nullptr) return illegal_address;
    driver.queued[gpu].emplace_back([=] { std::memcpy(target, source, size); });
    return success;
  });
}

Status cuMemcpyDtoH_v2(void* to, Address from, std::size_t size) {
  return in_context([&](int gpu) {
    finish(gpu);
    const char* source = reach(gpu, from, size, readable);
    return source != nullptr ? (std::memcpy(to, source, size), success) : illegal_address;
  });
}

Status cuMemcpyHtoD_v2(Address to, const void* from, std::size_t size) {
  return in_context([&](int gpu) {
    finish(gpu);
    char* target = reach(gpu, to, size, writable);
    return target != nullptr ? (std::memcpy(target, from, size), success) : illegal_address;
  });
}

long double_imports() { return driver.imports; }
long double_registrations() { return driver.registrations; }
long double_objects() {
  return static_cast<long>(driver.handles.size() + driver.reserved.size() + driver.ranges.size());
}
}
// NOLINTEND(readability-identifier-naming, performance-no-int-to-ptr)
