#include "dma_buf.hpp"

#include <linux/dma-buf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <cstring>

#include "error/fail.hpp"
#include "machine.hpp"

namespace tensorheap::heaps {

int retry_ioctl(int fd, unsigned long request, const void* argument) {
  int result = 0;
  do {
    result = ioctl(fd, request, argument);
  } while (result < 0 && (errno == EINTR || errno == EAGAIN));
  return result;
}

void name_dma_buf(int fd, std::string_view name) {
  // The kernel prints the name as it is, so a line break would forge a line of fdinfo.
  std::string shown = printable(name).substr(0, DMA_BUF_NAME_LEN - 1);
  while (!is_utf8(shown)) shown.pop_back();
  retry_ioctl(fd, DMA_BUF_SET_NAME, shown.c_str());
}

Result<Memory> adopt_dma_buf(UniqueFd fd, std::string_view name) {
  const off_t size = lseek(fd.get(), 0, SEEK_END);
  if (size < 0) return fail_errno("cannot find the size of a dma-buf");
  name_dma_buf(fd.get(), name);
  return Memory(MemoryKind::dma_buf, std::move(fd), static_cast<std::uint64_t>(size));
}

Result<> zero_dma_buf(const Memory& memory) {
  const auto size = static_cast<std::size_t>(memory.size());
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory.fd(), 0);
  if (data == MAP_FAILED) return fail_errno("cannot map a dma-buf to zero it");
  const auto sync = [&](std::uint64_t edge) -> Result<> {
    const dma_buf_sync access{.flags = edge | DMA_BUF_SYNC_WRITE};
    if (retry_ioctl(memory.fd(), DMA_BUF_IOCTL_SYNC, &access) == 0) return {};
    return fail_errno("cannot sync a dma-buf to zero it");
  };
  Result<> outcome = sync(DMA_BUF_SYNC_START);
  if (outcome) {
    std::memset(data, 0, size);
    outcome = sync(DMA_BUF_SYNC_END);
  }
  munmap(data, size);
  return outcome;
}

bool held_by_nobody_else(const Memory& memory) {
  // The first "count:" is the kernel's; a holder can put another into the name that follows it.
  return read_number(concat("/proc/self/fdinfo/", memory.fd()), "count:") == 1;
}

}  // namespace tensorheap::heaps
