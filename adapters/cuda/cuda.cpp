#include "tensorheap/cuda.hpp"

#include <map>
#include <mutex>

#include "gpu/cuda_driver.hpp"
#include "memory/capabilities.hpp"

namespace tensorheap::cuda {
namespace {

namespace driver = cuda_driver;

/// A device's primary context. It is kept for good, since buffers can outlive every other user.
struct Gpu {
  driver::Calls cuda;
  int ordinal = 0;
  driver::Device device = 0;
  driver::Context context = nullptr;

  /// Calls `use` with the context current, whatever this thread had before.
  [[nodiscard]] Result<> within(const auto& use) const {
    TH_TRY(cuda.check(cuda.push_context(context), "enter its context"));
    Result<> outcome = use();
    driver::Context popped = nullptr;
    cuda.pop_context(&popped);
    return outcome;
  }
};

/// The first device that is wanted; or null.
Result<const Gpu*> find_gpu(const std::function<bool(const Gpu&)>& is_wanted) {
  static std::mutex mutex;
  // Never destroyed: a buffer in a static variable is released later than that would be.
  static auto& gpus = *new std::map<int, Gpu>;
  const std::lock_guard lock(mutex);
  TH_ASSIGN(const driver::Calls cuda, driver::load());
  int count = 0;
  TH_TRY(cuda.check(cuda.device_count(&count), "count its devices"));
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    Gpu gpu{cuda, ordinal};
    TH_TRY(cuda.check(cuda.device(&gpu.device, ordinal), "find a device"));
    if (!is_wanted(gpu)) continue;
    if (gpus.contains(ordinal)) return &gpus[ordinal];
    TH_TRY(cuda.check(cuda.retain_context(&gpu.context, gpu.device), "make a context"));
    return &(gpus[ordinal] = gpu);
  }
  return nullptr;
}

/// A buffer as one GPU has it.
class OnGpu : public Attachment {
 public:
  explicit OnGpu(const Gpu& gpu) : gpu_(gpu) {}

  [[nodiscard]] DevicePointer pointer() const { return {address_, gpu_.ordinal}; }
  [[nodiscard]] bool queues_work() const final { return true; }
  [[nodiscard]] Result<> finish_work() final {
    return gpu_.within([&] { return cuda().check(cuda().synchronize(), "finish its work"); });
  }

 protected:
  [[nodiscard]] const driver::Calls& cuda() const { return gpu_.cuda; }

  const Gpu& gpu_;
  driver::Pointer address_ = 0;
};

class Imported final : public OnGpu {
 public:
  using OnGpu::OnGpu;
  Imported(const Imported&) = delete;
  Imported& operator=(const Imported&) = delete;
  ~Imported() override {
    if (mapped_) std::ignore = finish_work();
    if (mapped_) cuda().unmap(address_, size_);
    if (address_ != 0) cuda().free_address(address_, size_);
  }

  Result<> map(const MemoryHandle& buffer) {
    TH_ASSIGN(const std::intptr_t fd, buffer.fd());
    size_ = static_cast<std::size_t>(buffer.capacity());
    return gpu_.within([&]() -> Result<> {
      TH_TRY(cuda().check(cuda().reserve(&address_, size_, buffer.address_alignment(), 0, 0),
                          "reserve addresses"));
      driver::Handle handle = 0;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes the fd in a pointer's place.
      void* const shareable = reinterpret_cast<void*>(fd);
      TH_TRY(cuda().check(cuda().import_fd(&handle, shareable, driver::handle_posix_fd),
                          "import memory"));
      const driver::Status status = cuda().map(address_, size_, 0, handle, 0);
      // The mapping keeps the memory.
      cuda().release(handle);
      TH_TRY(cuda().check(status, "map memory"));
      mapped_ = true;
      const driver::Access access{
          {.id = gpu_.device}, buffer.writable() ? driver::access_read_write : driver::access_read};
      return cuda().check(cuda().set_access(address_, size_, &access, 1), "allow access to memory");
    });
  }

 private:
  std::size_t size_ = 0;
  bool mapped_ = false;
};

class Pinned final : public OnGpu {
 public:
  using OnGpu::OnGpu;
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
  ~Pinned() override {
    if (start_ == nullptr) return;
    std::ignore = finish_work();
    std::ignore =
        gpu_.within([&] { return cuda().check(cuda().unregister_host(start_), "unpin"); });
  }

  Result<> pin(const MemoryHandle& buffer) {
    TH_ASSIGN(const std::span<std::byte> bytes, buffer.map());
    // A reader's mapping cannot be pinned for writing.
    const unsigned flags = driver::register_portable | driver::register_device_map |
                           (buffer.writable() ? 0 : driver::register_read_only);
    return gpu_.within([&]() -> Result<> {
      TH_TRY(cuda().check(cuda().register_host(bytes.data(), bytes.size(), flags), "pin memory"));
      start_ = bytes.data();
      return cuda().check(cuda().host_pointer(&address_, start_, 0), "address pinned memory");
    });
  }

 private:
  void* start_ = nullptr;
};

/// One for both sorts, since a buffer can only be of one.
constexpr char key = 0;

}  // namespace

Result<DevicePointer> pointer(const MemoryHandle& buffer) {
  if (buffer && !buffer.heap().starts_with("cuda:")) {
    return fail(Code::unsupported, "buffer ", buffer.id(), " is in ", printable(buffer.heap()),
                ", and not on a CUDA GPU. Name the heap cuda:0, or pin `host` memory");
  }
  const auto make = [&]() -> Result<std::unique_ptr<Attachment>> {
    const driver::Uuid& wanted = buffer.traits().device_uuid;
    TH_ASSIGN(const Gpu* const gpu, find_gpu([&](const Gpu& one) {
                driver::Uuid uuid{};
                return one.cuda.device_uuid(&uuid, one.device) == 0 && uuid == wanted;
              }));
    if (gpu == nullptr) {
      return fail(Code::not_found, "buffer ", buffer.id(), " is on GPU ", uuid_text(wanted),
                  ", which this process does not see. Check CUDA_VISIBLE_DEVICES");
    }
    auto imported = std::make_unique<Imported>(*gpu);
    TH_TRY(imported->map(buffer));
    return imported;
  };
  TH_ASSIGN(const Attachment* const found, buffer.attachment(&key, make));
  return static_cast<const OnGpu*>(found)->pointer();
}

Result<DevicePointer> pointer(const Frame& frame, Timeout timeout) {
  // Only a fence needs the scope, whose end waits for the GPU.
  if (frame.fence() >= 0) TH_TRY(frame.device_scope(timeout));
  return pointer(static_cast<const MemoryHandle&>(frame));
}

Result<DevicePointer> pin(const MemoryHandle& buffer, int device) {
  if (buffer && !capabilities_of(buffer.traits().kind).lazy_pages) {
    return fail(Code::unsupported, "buffer ", buffer.id(), " is in ", printable(buffer.heap()),
                ", and CUDA pins only ordinary memory. Name the heap `host`");
  }
  const auto make = [&]() -> Result<std::unique_ptr<Attachment>> {
    TH_ASSIGN(const Gpu* const gpu,
              find_gpu([&](const Gpu& one) { return one.ordinal == device; }));
    if (gpu == nullptr) return fail(Code::not_found, "this process sees no CUDA device ", device);
    auto pinned = std::make_unique<Pinned>(*gpu);
    TH_TRY(pinned->pin(buffer));
    return pinned;
  };
  TH_ASSIGN(const Attachment* const found, buffer.attachment(&key, make));
  const DevicePointer pinned = static_cast<const OnGpu*>(found)->pointer();
  if (pinned.device == device) return pinned;
  return fail(Code::conflict, "buffer ", buffer.id(), " was pinned for CUDA device ", pinned.device,
              ", and only that one's work is waited for");
}

}  // namespace tensorheap::cuda
