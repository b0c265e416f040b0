// A stand-in for a dma-buf whose driver fails cache syncs on request, which no real one does. It is
// a marked memfd, for which this library answers fcntl(), fstatfs() and ioctl().
#pragma once

#include <cstddef>

namespace tensorheap::testing::dma_buf_stand_in {

/// Returns its fd.
int create(std::size_t size);

/// The next `count` calls of DMA_BUF_IOCTL_SYNC with DMA_BUF_SYNC_END fail with `error`.
void fail_sync_ends(int count, int error);

/// In this process: the syncs that started, less those that ended without an error.
int open_syncs();

/// Has the daemons that are started from now on load this library.
void preload_in_daemons();

}  // namespace tensorheap::testing::dma_buf_stand_in
