// Huge pages on the real kernel, and on one that this file makes slow or unwilling.
#include "memory/huge_pages.hpp"

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <functional>

#include "helpers.hpp"
#include "os/deadline.hpp"

namespace {

constexpr int madv_collapse = 25;
/// Runs before each collapse, and gives the errno with which to fail it, or 0.
int (*before_collapse)() = nullptr;
int collapses = 0;
int compactions = 0;

}  // namespace

// These two take the place of the C library's, for the code that is linked into this program.

extern "C" FILE* fopen(const char* path, const char* mode) {
  if (std::string_view(path) != "/proc/vmstat") {
    return reinterpret_cast<decltype(&fopen)>(dlsym(RTLD_NEXT, "fopen64"))(path, mode);
  }
  static std::string text;
  text = "nr_free_pages 1\ncompact_stall " + std::to_string(compactions) + "\n";
  return fmemopen(text.data(), text.size(), "r");
}

extern "C" int madvise(void* start, std::size_t size, int advice) noexcept {
  if (advice == madv_collapse && size > 0) {
    ++collapses;
    if (const int error = before_collapse != nullptr ? before_collapse() : 0) {
      errno = error;
      return -1;
    }
  }
  return static_cast<int>(syscall(SYS_madvise, start, size, advice));
}

namespace tensorheap::testing {
namespace {

std::uint64_t committed(const Memory& memory) {
  struct stat status{};
  fstat(memory.fd(), &status);
  return static_cast<std::uint64_t>(status.st_blocks) * 512;
}

void work_for(std::int64_t milliseconds) {
  const std::int64_t end = read_clock(CLOCK_THREAD_CPUTIME_ID) + milliseconds * 1'000'000;
  while (read_clock(CLOCK_THREAD_CPUTIME_ID) < end) {
  }
}

void compact_for(std::int64_t milliseconds) {
  ++compactions;
  work_for(milliseconds);
}

class HugePages : public ::testing::Test {
 protected:
  void SetUp() override {
    if (huge_ == 0 || huge_ > (32 << 20)) GTEST_SKIP() << "this kernel has no usable huge pages";
  }

  static heaps::Allocation allocate(std::uint64_t size, const Needs& needs = {},
                                    const std::string& heap = "host") {
    return value_of(find_heap(heap)->allocate({"th:1:test", size, Blob{size}, needs}));
  }

  static Memory commit(std::uint64_t size, const Needs& needs = {}) {
    Memory memory = allocate(size, needs).memory;
    value_of(memory.commit_pages());
    EXPECT_EQ(committed(memory), size);
    return memory;
  }

  /// What a process has lost to stalls is remembered, so each test has a process of its own.
  static void alone(const std::function<void()>& test) {
    const auto run = [&] {
      collapses = 0;
      test();
      _exit(HasFailure() ? 1 : 0);
    };
    EXPECT_EXIT(run(), ::testing::ExitedWithCode(0), "");
  }

  const std::uint64_t huge_ = huge_page_size();
};

TEST_F(HugePages, ASizeIsRoundedUpByAtMostASixteenth) {
  for (std::uint64_t size = page_size(); size < 20 * huge_; size += page_size()) {
    const std::uint64_t rounded = round_to_huge_pages(size);
    const std::uint64_t gap = (huge_ - size % huge_) % huge_;
    ASSERT_EQ(rounded, gap * 16 <= size ? size + gap : size);
  }
}

TEST_F(HugePages, AllButTheTailIsHugeAndNothingMoreIsCommitted) {
  alone([&] { EXPECT_EQ(measure_huge_bytes(commit(2 * huge_ + page_size())), 2 * huge_); });
}

TEST_F(HugePages, AReaderCanCommitThem) {
  alone([&] {
    const Memory memory = allocate(huge_).memory;
    const Memory reader = value_of(Memory::adopt(value_of(memory.export_fds(false))));
    value_of(Mapping::of(reader, {.populate = true}));
    EXPECT_EQ(measure_huge_bytes(memory), huge_);
  });
}

TEST_F(HugePages, NoneIsAskedForIfSmallOrNotWantedOrAlreadyCommitted) {
  alone([&] {
    EXPECT_EQ(measure_huge_bytes(commit(huge_ - page_size())), 0);
    EXPECT_EQ(measure_huge_bytes(commit(huge_, {.small_pages = true})), 0);
    EXPECT_EQ(collapses, 0);
    const Memory memory = commit(huge_);
    collapses = 0;
    value_of(Mapping::of(memory, {.populate = true}));
    EXPECT_EQ(collapses, 0);
  });
}

TEST_F(HugePages, MeasuringCommitsNothing) {
  const Memory memory = allocate(2 * huge_).memory;
  EXPECT_EQ(measure_huge_bytes(memory), 0);
  EXPECT_EQ(committed(memory), 0);
}

TEST_F(HugePages, AProcessThatDisabledThemGetsPlainPages) {
  alone([&] {
    ASSERT_EQ(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0), 0);
    EXPECT_EQ(commit_huge_pages(allocate(2 * huge_).memory), 0);
    commit(2 * huge_);
  });
}

TEST_F(HugePages, WhenTheyRunOutTheRestIsPlain) {
  alone([&] {
    before_collapse = [] { return collapses > 1 ? ENOMEM : 0; };
    EXPECT_GE(measure_huge_bytes(commit(8 * huge_)), huge_);
    EXPECT_EQ(collapses, 2);
  });
}

TEST_F(HugePages, ABusyPageIsTriedAgainButNotForEver) {
  alone([&] {
    before_collapse = [] { return collapses == 1 ? EAGAIN : 0; };
    EXPECT_EQ(measure_huge_bytes(commit(huge_)), huge_);
    collapses = 0;
    before_collapse = [] { return EAGAIN; };
    commit(4 * huge_);
    EXPECT_EQ(collapses, 3);
  });
}

TEST_F(HugePages, AfterOneLongStallNoBufferAsksAgain) {
  for (int (*stall)() : {+[] { return compact_for(200), 0; }, +[] { return work_for(200), ENOMEM; },
                         +[] { return usleep(1'000'000 - 1); }}) {
    alone([&] {
      before_collapse = stall;
      for (int buffer = 0; buffer < 3; ++buffer) commit(2 * huge_);
      EXPECT_EQ(collapses, 1);
    });
  }
}

TEST_F(HugePages, TimeThatPlainPagesWouldTakeTooIsNoStall) {
  alone([&] {
    before_collapse = [] {
      if (collapses == 1) work_for(50);
      return 0;
    };
    EXPECT_EQ(measure_huge_bytes(commit(2 * huge_)), 2 * huge_);
  });
}

TEST_F(HugePages, ShortStallsAddUp) {
  alone([&] {
    before_collapse = [] { return compact_for(15), ENOMEM; };
    for (int buffer = 0; buffer < 10; ++buffer) commit_huge_pages(allocate(huge_).memory);
    EXPECT_THAT(collapses, ::testing::AllOf(::testing::Ge(1), ::testing::Le(4)));
  });
}

TEST_F(HugePages, AUdmabufHasThemUnlessItNeedsSmallPages) {
  if (!find_heap("udmabuf")->info().unusable.empty()) GTEST_SKIP() << "there is no udmabuf";
  alone([&] {
    const heaps::Allocation plain = allocate(huge_, {.small_pages = true}, "udmabuf");
    EXPECT_EQ(plain.huge_bytes, 0);
    const heaps::Allocation huge = allocate(huge_ + page_size(), {}, "udmabuf");
    EXPECT_EQ(huge.huge_bytes, huge_);
    const Mapping mapping = value_of(Mapping::of(huge.memory, {.writable = true}));
    for (std::uint64_t at = 0; at <= huge_; at += page_size()) {
      ASSERT_EQ(std::exchange(mapping.data()[at], std::byte{1}), std::byte{0});
    }
  });
}

}  // namespace
}  // namespace tensorheap::testing
