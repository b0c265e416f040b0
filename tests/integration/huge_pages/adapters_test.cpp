// Huge pages through the C API and the pool.
#include <gtest/gtest.h>

#include <cstddef>

#include "memory/huge_pages.hpp"
#include "support/daemon.hpp"
#include "tensorheap/pool.hpp"
#include "tensorheap/tensorheap.h"

namespace tensorheap::testing {
namespace {

class HugePagesIn : public ::testing::Test {
 protected:
  void SetUp() override {
    if (huge_ == 0 || huge_ > (32 << 20)) GTEST_SKIP() << "this kernel has no usable huge pages";
  }

  static std::uint64_t huge_bytes(int fd) {
    std::vector<UniqueFd> fds;
    fds.push_back(must(duplicate(fd)));
    return measure_huge_bytes(must(Memory::adopt(std::move(fds))));
  }

  const std::uint64_t huge_ = huge_page_size();
  const Daemon daemon_;
};

TEST_F(HugePagesIn, APoolUnlessItNeedsSmallPages) {
  Client client = daemon_.connect();
  for (const bool small : {false, true}) {
    const auto pool =
        must(Pool::create(client, {.needs = {.small_pages = small}, .buffer_size = huge_}));
    void* const address = pool->allocate(64);
    EXPECT_EQ(huge_bytes(must(pool->locate(address)).fd), small ? 0 : huge_);
    must(pool->release(address));
  }
}

TEST_F(HugePagesIn, APoolDoNotTakeItPastItsMaxSize) {
  Client client = daemon_.connect();
  const std::uint64_t most = 2 * huge_ - (128 << 10);
  const auto pool = must(Pool::create(client, {.buffer_size = most, .max_size = most}));
  const DetachedAllocation allocation = must(pool->allocate_detached(64));
  EXPECT_LE(must(allocation.locate()).buffer->capacity(), most);
}

TEST_F(HugePagesIn, CUnlessItNeedsSmallPagesInAStructThatHasTheField) {
  const tensorheap_client_options where{.struct_size = sizeof where, .dir = daemon_.dir().c_str()};
  tensorheap_client* client = nullptr;
  ASSERT_EQ(tensorheap_connect(&where, &client), nullptr);
  const auto allocate = [&](std::size_t struct_size) {
    const tensorheap_layout layout{.kind = TENSORHEAP_BLOB, .size = huge_};
    const tensorheap_needs needs{.struct_size = struct_size, .small_pages = 1};
    const tensorheap_allocate_options options{.struct_size = sizeof options, .needs = &needs};
    tensorheap_buffer* buffer = nullptr;
    EXPECT_EQ(tensorheap_allocate(client, &layout, &options, &buffer), nullptr);
    int fd = -1;
    std::uint64_t offset = 0;
    EXPECT_EQ(tensorheap_memory_fd(tensorheap_buffer_memory(buffer), 0, &fd, &offset), nullptr);
    const std::uint64_t bytes = huge_bytes(fd);
    tensorheap_buffer_free(buffer);
    return bytes;
  };
  EXPECT_EQ(allocate(sizeof(tensorheap_needs)), 0);
  EXPECT_EQ(allocate(offsetof(tensorheap_needs, small_pages)), huge_);
  tensorheap_client_free(client);
}

}  // namespace
}  // namespace tensorheap::testing
