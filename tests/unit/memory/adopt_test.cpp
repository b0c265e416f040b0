// What a peer says of a buffer is checked against its fds.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include <bit>
#include <set>

#include "memory/kind.hpp"

namespace tensorheap {
namespace {

using ::testing::HasSubstr;

std::vector<UniqueFd> only(UniqueFd fd) {
  std::vector<UniqueFd> fds;
  fds.push_back(std::move(fd));
  return fds;
}

std::vector<UniqueFd> memfds(std::initializer_list<std::uint64_t> sizes) {
  std::vector<UniqueFd> fds;
  for (const std::uint64_t size : sizes) fds.push_back(create_memfd("test", size).value());
  return fds;
}

TEST(Adopt, SizeComesFromTheKernel) {
  const std::uint64_t page = page_size();
  for (const std::uint64_t stated : {page, 3 * page}) {
    const auto memory = Memory::adopt(memfds({page, 2 * page}), MemoryKind::memfd, stated);
    ASSERT_TRUE(memory) << memory.error().message;
    EXPECT_EQ(memory->size(), 3 * page);
  }
}

TEST(Adopt, WriteSealedMemfdIsKeptReadOnlySoThatOldKernelsMapIt) {
  UniqueFd fd = create_memfd("test", 4096, true).value();
  ASSERT_EQ(fcntl(fd.get(), F_ADD_SEALS, F_SEAL_WRITE), 0);
  const Memory memory = Memory::adopt(only(std::move(fd))).value();
  EXPECT_EQ(fcntl(memory.fd(), F_GETFL) & O_ACCMODE, O_RDONLY);
  EXPECT_TRUE(Mapping::of(memory, {}));
}

TEST(Adopt, StatedSizeBeyondTheFdsIsRefused) {
  const auto memory = Memory::adopt(memfds({4096}), MemoryKind::memfd, 4097);
  ASSERT_FALSE(memory);
  EXPECT_EQ(memory.error().code, Code::protocol);
  EXPECT_THAT(memory.error().message, HasSubstr("it has 4096 bytes, not 4097"));
}

TEST(Adopt, MemfdPassesForNoOtherKind) {
  for (const auto kind : all_kinds()) {
    if (kind().id == MemoryKind::memfd || !kind().recognisable()) continue;
    const auto memory = Memory::adopt(memfds({4096}), kind().id, 4096);
    ASSERT_FALSE(memory) << kind().name;
    EXPECT_EQ(memory.error().code, Code::protocol);
    EXPECT_THAT(memory.error().message, HasSubstr("its fd is no " + std::string(kind().name)));
  }
}

TEST(Adopt, EventfdPassesForNoKind) {
  for (const auto kind : all_kinds()) {
    if (!kind().recognisable()) continue;
    const auto memory = Memory::adopt(only(UniqueFd(eventfd(0, EFD_CLOEXEC))), kind().id, 1);
    ASSERT_FALSE(memory) << kind().name;
    EXPECT_EQ(memory.error().code, Code::protocol);
  }
}

TEST(Adopt, AnOpaqueFdIsLeftForItsDriverToJudgeAndIsNeverMapped) {
  const Memory memory = Memory::adopt(memfds({4096}), MemoryKind::opaque_fd, 1 << 20).value();
  EXPECT_EQ(Mapping::of(memory, {}).error().code, Code::unsupported);
}

TEST(Adopt, EveryFdIsChecked) {
  std::vector<UniqueFd> fds = memfds({page_size()});
  fds.emplace_back(eventfd(0, EFD_CLOEXEC));
  const auto memory = Memory::adopt(std::move(fds), MemoryKind::memfd, page_size());
  ASSERT_FALSE(memory);
  EXPECT_THAT(memory.error().message, HasSubstr("its fd is no memfd"));
}

TEST(Adopt, MemfdThatCouldShrinkIsRefused) {
  UniqueFd fd(memfd_create("unsealed", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  ASSERT_EQ(ftruncate(fd.get(), 4096), 0);
  const auto memory = Memory::adopt(only(std::move(fd)), MemoryKind::memfd, 4096);
  ASSERT_FALSE(memory);
  EXPECT_THAT(memory.error().message, HasSubstr("F_SEAL_SHRINK"));
}

TEST(Adopt, KindOfALaterVersionIsUnsupported) {
  const auto memory = Memory::adopt(memfds({4096}), std::bit_cast<MemoryKind>(99U), 4096);
  ASSERT_FALSE(memory);
  EXPECT_EQ(memory.error().code, Code::unsupported);
}

TEST(Kinds, EachHasItsOwnNumberAndName) {
  std::set<MemoryKind> numbers;
  std::set<std::string_view> names;
  for (const auto kind : all_kinds()) {
    EXPECT_TRUE(numbers.insert(kind().id).second) << kind().name;
    EXPECT_TRUE(names.insert(kind().name).second) << kind().name;
  }
  EXPECT_GE(numbers.size(), 3);
}

}  // namespace
}  // namespace tensorheap
