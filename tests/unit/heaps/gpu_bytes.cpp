#include "gpu_bytes.hpp"

#include "gpu/cuda_driver.hpp"
#include "helpers.hpp"

#if TENSORHEAP_HAS_VULKAN
#include "gpu/vulkan_driver.hpp"
#endif

namespace tensorheap::testing {

void with_cuda_bytes(const Memory& memory, const UseBytes& use) {
  using namespace cuda_driver;
  const Calls cuda = value_of(load());
  const auto must = [&](Status status) { value_of(cuda.check(status, "do that")); };
  void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  const auto download =
      reinterpret_cast<Status (*)(void*, Pointer, std::size_t)>(dlsym(library, "cuMemcpyDtoH_v2"));
  const auto upload =
      reinterpret_cast<Status (*)(Pointer, void*, std::size_t)>(dlsym(library, "cuMemcpyHtoD_v2"));

  std::vector<std::byte> bytes(memory.size());
  Context context = nullptr;
  Handle handle = 0;
  Pointer address = 0;
  const Access access{.flags = access_read_write};
  must(cuda.retain_context(&context, 0));
  must(cuda.push_context(context));
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes the fd in a pointer's place.
  must(cuda.import_fd(&handle, reinterpret_cast<void*>(std::intptr_t{memory.fd()}),
                      handle_posix_fd));
  must(cuda.reserve(&address, bytes.size(), 0, 0, 0));
  must(cuda.map(address, bytes.size(), 0, handle, 0));
  must(cuda.release(handle));
  must(cuda.set_access(address, bytes.size(), &access, 1));
  must(download(bytes.data(), address, bytes.size()));
  use(bytes);
  must(upload(address, bytes.data(), bytes.size()));
  must(cuda.unmap(address, bytes.size()));
  must(cuda.free_address(address, bytes.size()));
  must(cuda.pop_context(&context));
}

#if TENSORHEAP_HAS_VULKAN
void with_vulkan_bytes(const Memory& memory, const UseBytes& use) {
  using namespace vulkan_driver;
  const auto gpu = value_of(Device::open(0, std::array{VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME}));
  const VkImportMemoryFdInfoKHR fd{VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR, nullptr,
                                   VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT, dup(memory.fd())};
  const VkMemoryAllocateInfo wanted{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &fd, memory.size(), 0};
  VkDeviceMemory imported = VK_NULL_HANDLE;
  value_of(check(gpu->vk.vkAllocateMemory(gpu->device, &wanted, nullptr, &imported), "import"));
  void* bytes = nullptr;
  const auto map = reinterpret_cast<PFN_vkMapMemory>(gpu->find(gpu->instance, "vkMapMemory"));
  value_of(check(map(gpu->device, imported, 0, VK_WHOLE_SIZE, 0, &bytes), "map"));
  use({static_cast<std::byte*>(bytes), static_cast<std::size_t>(memory.size())});
  gpu->vk.vkFreeMemory(gpu->device, imported, nullptr);
}
#else
void with_vulkan_bytes(const Memory& /*memory*/, const UseBytes& /*use*/) {
  throw std::runtime_error("this was built without Vulkan's headers");
}
#endif

}  // namespace tensorheap::testing
