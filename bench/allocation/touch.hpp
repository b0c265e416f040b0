// Using each page of a buffer once, which is what makes the kernel map it.
#pragma once

#include <sys/mman.h>

#include "common/measure.hpp"

namespace tensorheap::bench {

struct Unmap {
  std::size_t size;
  void operator()(std::byte* address) const { munmap(address, size); }
};
using Mapped = std::unique_ptr<std::byte, Unmap>;

inline void touch_each_page(std::span<std::byte> bytes) {
  for (std::size_t at = 0; at < bytes.size(); at += 4096) {
    *static_cast<volatile std::byte*>(&bytes[at]) = std::byte{1};
  }
}

inline void check_each_page(std::span<const std::byte> bytes) {
  for (std::size_t at = 0; at < bytes.size(); at += 4096) {
    if (bytes[at] != std::byte{1}) die("a reader did not see what was written");
  }
}

inline Mapped map_shared(int fd, std::size_t size, int protection) {
  void* address = mmap(nullptr, size, protection, MAP_SHARED, fd, 0);
  if (address == MAP_FAILED) die("cannot map a memfd");
  return {static_cast<std::byte*>(address), Unmap{size}};
}

inline Mapped map_and_touch(int fd, std::size_t size) {
  Mapped mapped = map_shared(fd, size, PROT_READ | PROT_WRITE);
  touch_each_page({mapped.get(), size});
  return mapped;
}

}  // namespace tensorheap::bench
