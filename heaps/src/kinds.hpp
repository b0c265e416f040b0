// Each kind of heap. A function here is given what discovery believes of the heap, and its error
// says why the heap cannot be used.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "heaps/discover.hpp"

namespace tensorheap::heaps {

using Opened = Result<std::unique_ptr<Heap>>;

[[nodiscard]] Opened open_host(HeapInfo info);
[[nodiscard]] Opened open_dma_heap(HeapInfo info);
[[nodiscard]] Opened open_udmabuf(HeapInfo info);
[[nodiscard]] Opened open_drm(HeapInfo info);
[[nodiscard]] Opened open_ahwb(HeapInfo info);

/// `heap`, with buffers that it sets aside when fill_reserve() is called.
[[nodiscard]] std::unique_ptr<Heap> with_reserves(std::unique_ptr<Heap> heap,
                                                  const std::vector<Reserve>& reserves);

class DescribedHeap : public Heap {
 public:
  explicit DescribedHeap(HeapInfo info) : info_(std::move(info)) {}
  [[nodiscard]] const HeapInfo& info() const final { return info_; }

 private:
  HeapInfo info_;
};

}  // namespace tensorheap::heaps
