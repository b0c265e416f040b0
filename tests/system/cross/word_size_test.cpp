// What goes wrong where a word has 32 bits and time_t has 64.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <memory>

#include "link/ring.hpp"
#include "memory/mapping.hpp"
#include "os/deadline.hpp"

namespace tensorheap {
namespace {

using namespace std::chrono_literals;

#ifdef __arm__
static_assert(sizeof(long) == 4 && sizeof(time_t) == 8, "the toolchain file asks for this");
#endif

TEST(Sleep, OnAQuietLinkLastsForItsTimeout) {
  const auto link = std::make_unique<abi::Link>();
  for (const Timeout timeout : {Timeout(20ms), Timeout(1020ms)}) {
    const Deadline deadline(timeout);
    sleep_on_link(*link, link->wake, timeout);
    EXPECT_TRUE(deadline.passed()) << human_time(timeout);
  }
}

TEST(Mapping, OfMoreThan4GiBIsWholeOrRefused) {
  constexpr std::uint64_t size = (std::uint64_t{1} << 32) + 65536;
  UniqueFd fd(memfd_create("large", MFD_CLOEXEC));
  ASSERT_EQ(ftruncate(fd.get(), size), 0);
  ASSERT_EQ(pwrite(fd.get(), "x", 1, size - 1), 1);
  const auto mapping = Mapping::of_segments(Memory(MemoryKind::memfd, std::move(fd), size), {});
  ASSERT_EQ(mapping.has_value(), sizeof(void*) == 8);
  if (mapping) {
    EXPECT_EQ(*(mapping->data() + (size - 1)), std::byte{'x'});
  } else {
    EXPECT_EQ(mapping.error().code, Code::too_large);
  }
}

}  // namespace
}  // namespace tensorheap
