#include <set>

#include "memory/mapping.hpp"
#include "system/vm/drivers.hpp"
#include "unit/heaps/helpers.hpp"

namespace tensorheap::testing {
namespace {

using Reserves = InVm;
using CmaReserves = OnFullKernel;

constexpr std::uint64_t frame_size = 1 << 20;

std::unique_ptr<heaps::Heap> system_heap_with(const heaps::Reserve& reserve) {
  return find_heap("dma:system", {{"dma:system", {.reserves = {reserve}}}});
}

TEST_F(Reserves, AreSetAsideLessWhatIsInUseAndServeOnlyRequestsOfTheirSize) {
  const auto heap = system_heap_with({frame_size - 1, 3});
  must(heap->fill_reserve({frame_size}));
  EXPECT_EQ(dma_bufs_in_kernel(), 2);
  EXPECT_EQ(heap->reserve_use().idle_bytes, 2 * frame_size);
  EXPECT_FALSE(must(heap->allocate({.size = page_size()})).reserved);
  EXPECT_FALSE(must(heap->allocate({.size = frame_size + page_size()})).reserved);
  for (const bool reserved : {true, true, false}) {
    EXPECT_EQ(must(heap->allocate({.size = frame_size - page_size()})).reserved, reserved);
  }
}

TEST_F(Reserves, OneLargerThanTheMachineIsRefusedBeforeTheKernelIsAsked) {
  EXPECT_EQ(code_of(system_heap_with({std::uint64_t{1} << 40, 1})->fill_reserve({})),
            Code::exhausted);
}

TEST_F(Reserves, ABufferIsLentAgainOnlyOnceNobodyHoldsItAndThenZeroed) {
  const auto heap = system_heap_with({frame_size, 1});
  must(heap->fill_reserve({}));
  Memory memory = must(heap->allocate({.size = frame_size})).memory;
  const auto inode = memory.inode();
  Mapping kept_by_client = must(Mapping::of(memory, {.writable = true}));
  std::memset(kept_by_client.data(), 0xFF, frame_size);
  heap->recycle(std::move(memory));
  EXPECT_NE(must(heap->allocate({.size = frame_size})).memory.inode(), inode);

  kept_by_client = {};
  memory = must(heap->allocate({.name = "next", .size = frame_size})).memory;
  EXPECT_EQ(memory.inode(), inode);
  EXPECT_THAT(fdinfo(memory.fd()), ::testing::HasSubstr("next"));
  const std::vector<std::byte> zeroes(frame_size);
  EXPECT_EQ(std::memcmp(must(Mapping::of(memory, {})).data(), zeroes.data(), frame_size), 0);
}

TEST_F(CmaReserves, ServeFramesWhenTheRestIsGoneAndComeBackAfterACrash) {
  const Daemon daemon("heaps.'dma:reserved'.reserves = { size = '8M', count = 2 }");
  EXPECT_EQ(dma_bufs_in_kernel(), 2);
  Client hog = daemon.connect();
  const AllocateOptions cma{.heap = "dma:reserved"};
  std::vector<Buffer> held;
  while (auto buffer = hog.allocate(2 << 20, cma)) held.push_back(std::move(*buffer));

  std::set<ino_t> inodes;
  for (int round = 0; round < 4; ++round) {
    Client camera = daemon.connect();
    Buffer first = must(camera.allocate(8 << 20, cma));
    Buffer second = must(camera.allocate(8 << 20, cma));
    if (round == 1) daemon.crash();
    for (Buffer* buffer : {&first, &second}) {
      EXPECT_EQ(last_byte(*buffer), 0);
      fill_with(*buffer, 1);
      inodes.insert(inode_of(*buffer));
    }
    must(camera.release_all());
  }
  EXPECT_EQ(inodes.size(), 2);
}

}  // namespace
}  // namespace tensorheap::testing
