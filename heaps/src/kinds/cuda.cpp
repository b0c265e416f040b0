// An NVIDIA GPU's memory, through the driver's virtual-memory calls. They need no context, which
// would cost the daemon some 300 MB of that memory. Nor can it clear what it allocates.
#include <fcntl.h>

#include "gpu/cuda_driver.hpp"
#include "gpu_heap.hpp"
#include "layout/checked.hpp"

namespace tensorheap::heaps {
namespace {

class CudaGpu {
 public:
  static Result<std::unique_ptr<CudaGpu>> open(std::uint32_t index) {
    auto gpu = std::make_unique<CudaGpu>();
    TH_ASSIGN(gpu->cuda_, cuda_driver::load());
    const cuda_driver::Calls& cuda = gpu->cuda_;
    int count = 0;
    TH_TRY(cuda.check(cuda.device_count(&count), "count its devices"));
    if (std::cmp_greater_equal(index, count)) {
      return fail(Code::not_found, "there is no CUDA device ", index, ": the daemon sees ", count);
    }
    cuda_driver::Device& device = gpu->properties_.location.id;
    TH_TRY(cuda.check(cuda.device(&device, static_cast<int>(index)), "find the device"));
    TH_TRY(cuda.check(cuda.device_uuid(&gpu->traits_.device_uuid, device), "name the device"));
    TH_TRY(cuda.check(cuda.device_memory(&gpu->total_, device), "tell the device's size"));
    TH_TRY(cuda.check(
        cuda.granularity(&gpu->granularity_, &gpu->properties_, cuda_driver::granularity_minimum),
        "share this device's memory by fd"));
    return gpu;
  }

  [[nodiscard]] std::uint64_t total_bytes() const { return total_; }

  [[nodiscard]] Result<Allocation> allocate(std::uint64_t wanted) const {
    const auto size = static_cast<std::size_t>(round_up(wanted, granularity_));
    cuda_driver::Handle handle = 0;
    TH_TRY(cuda_.check(cuda_.create(&handle, size, &properties_, 0), "allocate"));
    int fd = -1;
    const cuda_driver::Status status =
        cuda_.export_fd(&fd, handle, cuda_driver::handle_posix_fd, 0);
    // The fd keeps the memory.
    cuda_.release(handle);
    TH_TRY(cuda_.check(status, "export memory"));
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return Allocation{.memory = {traits_.kind, UniqueFd(fd), size}, .traits = traits_};
  }

 private:
  cuda_driver::Calls cuda_;
  cuda_driver::Properties properties_;
  Traits traits_{.kind = MemoryKind::opaque_fd};
  std::size_t total_ = 0;
  std::size_t granularity_ = 0;
};

void describe_cuda(HeapInfo& info, bool /*configured*/) {
  info.traits = {.kind = MemoryKind::opaque_fd};
  info.slow = true;
  // That of every GPU so far. A larger one is charged once it is known.
  info.granularity = 2 << 20;
}

}  // namespace

const HeapKind& cuda_heap_kind() {
  static constexpr HeapKind kind{.name = "cuda:<n>",
                                 .cost = 300,
                                 .list_devices = [] { return numbered(count_nvidia_nodes()); },
                                 .describe = describe_cuda,
                                 .open = GpuHeap<CudaGpu>::open};
  return kind;
}

}  // namespace tensorheap::heaps
