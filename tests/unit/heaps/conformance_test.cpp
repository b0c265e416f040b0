// What every heap must do. It runs on each usable heap of the machine; in the VM, on each that the
// kernel is known to have, so that one which goes missing is a failure. cuda:0 is the double's.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <linux/dma-buf.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <span>
#include <thread>

#include "gpu_bytes.hpp"
#include "helpers.hpp"
#include "layout/checked.hpp"
#include "memory/mapping.hpp"
#include "support/android/stand_in.hpp"

namespace tensorheap::testing {
namespace {

std::vector<std::string> heaps_to_test() {
  const char* const variable = std::getenv("TENSORHEAP_VM");
  const std::string kernel = variable == nullptr ? "" : variable;
  std::vector<std::string> names;
  for (const auto& heap : heaps::discover({})) {
    const heaps::HeapInfo& info = heap->info();
    const bool is_later_gpu =
        capabilities_of(info.traits.kind).on_gpu && !info.name.ends_with(":0");
    if (kernel.empty() && info.unusable.empty() && !is_later_gpu) names.push_back(info.name);
  }
  if (!kernel.empty()) names = {"host", "dma:system", "udmabuf", "drm:card0", "ahwb"};
  if (kernel.starts_with("arm64")) std::erase(names, "dma:system");
  if (kernel == "full") names.insert(names.end(), {"dma:reserved", "drm:card1"});
  return names;
}

bool is_cuda() {
  return std::string_view(::testing::UnitTest::GetInstance()->current_test_info()->name())
      .ends_with("cuda_0");
}

void with_bytes(const Memory& memory, const UseBytes& use) {
  if (memory.capabilities().on_gpu)
    return (is_cuda() ? with_cuda_bytes : with_vulkan_bytes)(memory, use);
  if (memory.kind() == MemoryKind::hardware_buffer) {
    use({value_of(memory.hardware_buffer().lock(true)), memory.size()});
    EXPECT_TRUE(memory.hardware_buffer().unlock());
    return;
  }
  const Mapping mapping = value_of(Mapping::of(memory, {.writable = true}));
  const auto sync = [&](std::uint64_t edge) {
    const dma_buf_sync access{edge | DMA_BUF_SYNC_RW};
    return memory.kind() == MemoryKind::memfd ||
           ioctl(memory.fd(), DMA_BUF_IOCTL_SYNC, &access) == 0;
  };
  EXPECT_TRUE(sync(DMA_BUF_SYNC_START));
  use({mapping.data(), memory.size()});
  EXPECT_TRUE(sync(DMA_BUF_SYNC_END));
}

void fill(const Memory& memory, int value) {
  with_bytes(memory, [&](auto bytes) { std::memset(bytes.data(), value, bytes.size()); });
}

bool holds_only(const Memory& memory, int value) {
  bool same = false;
  with_bytes(memory, [&](auto bytes) {
    same = bytes[0] == static_cast<std::byte>(value) &&
           std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
  });
  return same;
}

std::ptrdiff_t open_fds() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

class Conformance : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    ASSERT_NE(heap_, nullptr);
    ASSERT_EQ(heap_->info().unusable, "");
    // Only this process's first allocation loads a GPU's driver.
    if (capabilities_of(heap_->info().traits.kind).on_gpu) fill(allocate(1), 0);
  }

  /// As a peer gets it. The kernel does not tell a GPU's memory from other files.
  static Memory received(const Memory& memory) {
    auto fds = value_of(memory.export_fds(true));
    if (!memory.capabilities().on_gpu) return value_of(Memory::adopt(std::move(fds)));
    return value_of(Memory::adopt(std::move(fds), memory.kind(), memory.size()));
  }

  Memory allocate(std::uint64_t pages, const std::string& name = "th:1:test") {
    const std::uint64_t size = pages * page_size();
    return value_of(heap_->allocate({name, size, Blob{size}})).memory;
  }

  std::unique_ptr<heaps::Heap> heap_ = find_heap(GetParam());
};

TEST_P(Conformance, GivesTheKindAndSizeThatItPromises) {
  EXPECT_GT(heap_->info().limit, 0);
  for (const std::uint64_t pages : {1, 3, 761}) {
    const Memory memory = allocate(pages);
    EXPECT_EQ(memory.size(), round_up(pages * page_size(), heap_->info().granularity));
    const Memory as_a_peer_sees_it = received(memory);
    EXPECT_EQ(as_a_peer_sees_it.kind(), heap_->info().traits.kind);
    EXPECT_EQ(as_a_peer_sees_it.size(), memory.size());
  }
}

TEST_P(Conformance, MemoryIsZeroEvenAfterOthersDirtiedIt) {
  for (int round = 0; round < 8; ++round) {
    const Memory memory = allocate(64);
    // CUDA cannot be made to clear without a context, and the client refuses `zero` there.
    EXPECT_EQ(holds_only(memory, 0), !is_cuda());
    fill(memory, 0xFF);
  }
}

TEST_P(Conformance, AnotherProcessSharesThePages) {
  const Memory memory = allocate(5);
  fill(memory, 1);
  // No driver's threads may be running at the fork.
  heap_.reset();
  const pid_t child = fork();
  if (child == 0) {
    const Memory theirs = received(memory);
    const bool saw = holds_only(theirs, 1);
    fill(theirs, 2);
    _exit(saw ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(holds_only(memory, 2));
}

TEST_P(Conformance, MemoryOutlivesItsHeapAndItsFirstHolder) {
  Memory memory = allocate(2);
  fill(memory, 7);
  const Memory theirs = received(memory);
  memory = {};
  heap_.reset();
  EXPECT_TRUE(holds_only(theirs, 7));
}

TEST_P(Conformance, AnFdCarriesItsNameAndNeitherShrinksNorSurvivesExec) {
  const Memory memory = allocate(2, "th:7:a\ncount: 9 " + std::string(300, 'x'));
  if (memory.kind() == MemoryKind::hardware_buffer) {
    EXPECT_EQ(memory.fd(), -1);
    return;
  }
  EXPECT_EQ(fcntl(memory.fd(), F_GETFD), FD_CLOEXEC);
  // What such an fd is, only its driver knows.
  if (memory.capabilities().on_gpu) return;
  const std::string link = std::filesystem::read_symlink(concat("/proc/self/fd/", memory.fd()));
  EXPECT_THAT(link + fdinfo(memory.fd()), ::testing::HasSubstr("th:7:a\\x0acount: 9 xxx"));
  EXPECT_NE(ftruncate(memory.fd(), 1), 0);
}

TEST_P(Conformance, ThreadsGetBuffersOfTheirOwnAndNothingLeaks) {
  const auto fds_before = open_fds();
  std::vector<Memory> memories(24);
  {
    std::vector<std::jthread> threads(4);
    for (std::size_t first = 0; first < threads.size(); ++first) {
      threads[first] = std::jthread([&, first] {
        for (std::size_t index = first; index < memories.size(); index += 4) {
          memories[index] = allocate(2);
          fill(memories[index], static_cast<int>(index));
        }
      });
    }
  }
  for (int index = 0; const Memory& memory : memories) EXPECT_TRUE(holds_only(memory, index++));
  memories.clear();
  EXPECT_EQ(open_fds(), fds_before);
  EXPECT_EQ(live_hardware_buffers(), 0);
}

TEST_P(Conformance, KeepsToItsLargestBuffer) {
  const heaps::HeapInfo& info = heap_->info();
  const std::uint64_t largest =
      capabilities_of(info.traits.kind).on_gpu ? heap_->limit() : info.max_buffer;
  if (largest == 0) {
    // The daemon's charge is then all that stands between a request and the OOM killer.
    EXPECT_LT(info.limit, sysconf(_SC_PHYS_PAGES) * page_size());
    return;
  }
  EXPECT_EQ(heap_->allocate({.size = largest + page_size()}).error().code, Code::exhausted);
}

TEST_P(Conformance, CanBeDisabled) {
  heap_ = find_heap(GetParam(), {{GetParam(), {.enabled = false}}});
  EXPECT_THAT(heap_->info().unusable, ::testing::HasSubstr("enabled = false"));
  EXPECT_EQ(heap_->allocate({.size = page_size()}).error().code, Code::unsupported);
}

INSTANTIATE_TEST_SUITE_P(Heaps, Conformance, ::testing::ValuesIn(heaps_to_test()),
                         [](const auto& test) {
                           std::string name = test.param;
                           std::ranges::replace_if(
                               name, [](unsigned char letter) { return std::isalnum(letter) == 0; },
                               '_');
                           return name;
                         });

TEST(Discover, AConfiguredHeapThatIsMissingIsListedWithTheReason) {
  EXPECT_EQ(heaps::discover({})[0]->info().name, "host");
  EXPECT_THAT(find_heap("dma:absent", {{"dma:absent", {}}})->info().unusable,
              ::testing::HasSubstr("/dev/dma_heap/absent: No such file"));
}

}  // namespace
}  // namespace tensorheap::testing
