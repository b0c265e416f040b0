// The pool and relocation on real dma-bufs. This is part of vm_test.
#include <linux/dma-buf.h>

#include "system/vm/drivers.hpp"
#include "tensorheap/pool.hpp"
#include "tensorheap/relocation.hpp"

namespace tensorheap::testing {
namespace {

using Adapters = InVm;

/// The syncs of one scope.
auto is_one_scope(std::uint64_t access) {
  return ::testing::ElementsAre(DMA_BUF_SYNC_START | access, DMA_BUF_SYNC_END | access);
}

TEST_F(Adapters, APoolsPointersResolveToDmaBufs) {
  Client client = common_daemon().connect();
  Client other = common_daemon().connect();
  const auto pool = must(Pool::create(client, {.heap = "dma:system", .buffer_size = 65536}));
  for (const std::size_t size : {100, 100000}) {
    auto* address = static_cast<std::byte*>(must(pool->try_allocate(size)));
    take_syncs();
    {
      const WriteView scope = must(pool->write(address));
      *address = std::byte{7};
    }
    EXPECT_THAT(take_syncs(), is_one_scope(DMA_BUF_SYNC_RW));
    const PoolLocation place = must(pool->locate(address));
    const Buffer same = must(other.open(must(place.buffer->share())));
    EXPECT_EQ(exporter_of(same), "system");
    EXPECT_EQ(inode_of(same), inode_of(place.fd));
    EXPECT_EQ(must(same.read()).data()[place.offset], std::byte{7});
  }
}

TEST_F(Adapters, EachStepOfARelocatedRequestSyncsItsPools) {
  Client client = common_daemon().connect();
  Client server = common_daemon().connect();
  const std::array input{std::byte{7}};
  std::array output{std::byte{0}};
  auto request = must(relocate(client, {.inputs = {{"x", input}}, .outputs = {{"y", output}}},
                               {.heap = "dma:system"}));
  auto opened = must(open_request(server, must(request.serialize())));
  take_syncs();

  must(request.flush_inputs());
  EXPECT_THAT(take_syncs(), is_one_scope(DMA_BUF_SYNC_RW));
  {
    const Execution execution = must(opened.begin());
    execution.outputs[0][0] = execution.inputs[0][0];
    EXPECT_EQ(take_syncs().size(), 2U);
  }
  EXPECT_EQ(take_syncs().size(), 2U);
  must(request.flush_outputs());
  EXPECT_THAT(take_syncs(), is_one_scope(DMA_BUF_SYNC_READ));
  EXPECT_EQ(output, input);
}

}  // namespace
}  // namespace tensorheap::testing
