#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>

#include <gmock/gmock.h>

#include "support/daemon.hpp"
#include "tensorheap/arena_group.hpp"

namespace tensorheap {
namespace {

using testing::code_of;
using ::testing::HasSubstr;
using testing::must;

/// Greedy needs 880 bytes for this chain.
void add_chain(Arena& arena) {
  must(arena.add_tensor("in", Tensor{{100}, DType::float32}, {0, 1}));
  must(arena.add_tensor("a", Blob{240}, {0, 2}));
  must(arena.add_tensor("b", Blob{230}, {1, 3}));
  must(arena.add_tensor("out", Blob{400}, {2, 3}));
}

TEST(Arena, HasAPlannedHeadAndATailThatGrowsDown) {
  Arena arena;
  add_chain(arena);
  const std::string scratch = must(arena.request_scratch(1, 150));
  must(arena.add_persistent("table", Blob{20}));
  EXPECT_EQ(code_of(arena.find(scratch)), Code::closed);

  alignas(16) std::array<std::byte, 1024> memory{};
  must(arena.place({memory}));
  const ArenaUsage usage = must(arena.usage());
  EXPECT_EQ(to_string(usage),
            "head        640 bytes, optimal\n"
            "  activations 1280 bytes before sharing\n"
            "  scratch     160 bytes before sharing\n"
            "tail        32 bytes\n"
            "  persistent  32 bytes\n"
            "  variables   0 bytes\n"
            "total       672 bytes of 1024\n");
  EXPECT_EQ(arena.find(scratch)->offset, 240);
  EXPECT_EQ(arena.find("table")->data, &memory[1024 - 32]);

  must(arena.add_persistent("later", Blob{352}));
  EXPECT_EQ(arena.find("later")->offset, 640);
  EXPECT_THAT(arena.add_persistent("more", Blob{1}).error().message,
              HasSubstr("needed 1040, only 1024 available"));
  EXPECT_FALSE(arena.contains("more"));
  EXPECT_EQ(arena.usage()->total_bytes, 1024);
  EXPECT_EQ(code_of(arena.add_tensor("late", Blob{1}, {0, 1})), Code::busy);
}

TEST(Arena, SkipsToAnAlignedAddressAndSaysWhatThatCosts) {
  Arena arena({.alignment = 64});
  must(arena.add_tensor("x", Blob{100}, {0, 1}));
  alignas(64) std::array<std::byte, 192> memory{};
  const Error error = arena.place({std::span(memory).subspan(1, 128)}).error();
  EXPECT_EQ(error.code, Code::exhausted);
  EXPECT_THAT(error.message, HasSubstr("needed 128, only 64 available"));
  EXPECT_FALSE(arena.has_memory());
  must(arena.place({std::span(memory).subspan(1)}));
  EXPECT_EQ(arena.find("x")->data, &memory[64]);
}

TEST(Arena, VariablesStartAtAndAreResetToTheirZeroPoints) {
  Arena arena;
  must(arena.add_variable("channels",
                          Tensor{{2, 3}, DType::int16, {}, {{1, 1, 1}, {-300, 0, 7}, 1}}));
  must(arena.add_persistent("kept", Blob{1}));
  alignas(16) std::array<std::byte, 48> memory{};
  memory.fill(std::byte{0xAA});
  must(arena.place({memory}));
  must(arena.add_variable("plain", Tensor{{1}, DType::float32}));
  const std::span channels(reinterpret_cast<std::int16_t*>(arena.find("channels")->data), 6);
  for (int run = 0; run < 2; ++run) {
    EXPECT_THAT(std::vector(channels.begin(), channels.end()),
                ::testing::ElementsAre(-300, 0, 7, -300, 0, 7));
    EXPECT_EQ(arena.find("plain")->data[3], std::byte{0});
    EXPECT_EQ(*arena.find("kept")->data, std::byte{0xAA});
    memory.fill(std::byte{0xAA});
    must(arena.reset_variables());
  }
}

TEST(Arena, RefusesWhatCannotBeRight) {
  Arena arena;
  must(arena.add_tensor("x", Blob{1}, {0, 1, "", 32}));
  EXPECT_EQ(code_of(arena.add_persistent("x", Blob{1})), Code::conflict);
  EXPECT_EQ(code_of(arena.add_persistent("", Blob{1})), Code::invalid_argument);
  EXPECT_EQ(code_of(arena.add_persistent("y", Blob{0})), Code::invalid_argument);
  for (const Layout& layout :
       {Layout(Tensor{{0}}), Layout(Tensor{{UpTo{4}}}), record({{"a", Blob{1}}})}) {
    EXPECT_EQ(code_of(arena.add_persistent("y", layout)), Code::invalid_argument);
  }
  EXPECT_EQ(code_of(arena.add_tensor("y", Blob{1}, {0, 1, "", 8})), Code::invalid_argument);
  EXPECT_THAT(arena.add_tensor("y", Blob{1}, {2, 1}).error().message,
              HasSubstr("\"y\" has an invalid lifetime"));
  EXPECT_EQ(code_of(arena.find("y")), Code::not_found);
  EXPECT_EQ(arena.usage()->head_bytes, 48);
  EXPECT_EQ(code_of(Arena({.alignment = 24}).usage()), Code::invalid_argument);
}

TEST(Arena, AnotherClientFindsTheSameBytesByName) {
  const testing::Daemon daemon;
  Client maker = daemon.connect();
  Arena arena({.alignment = 1 << 16});
  add_chain(arena);
  must(arena.allocate(maker));
  const Placement made = must(arena.find("a"));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(made.data) % (1 << 16), 0);
  std::memcpy(made.data, "shared", 7);
  std::array<char, 7> through_fd{};
  ASSERT_EQ(pread(made.fd, through_fd.data(), 7, static_cast<off_t>(made.offset)), 7);
  EXPECT_STREQ(through_fd.data(), "shared");

  Client reader = daemon.connect();
  Arena opened = must(Arena::open(reader, must(arena.share())));
  EXPECT_EQ(must(opened.regions()), must(arena.regions()));
  const Placement found = must(opened.find("a"));
  EXPECT_STREQ(reinterpret_cast<const char*>(found.data), "shared");
  EXPECT_FALSE(found.writable);
  EXPECT_EQ(code_of(opened.reset_variables()), Code::unsupported);

  must(reader.release_all());
  EXPECT_EQ(code_of(opened.find("a")), Code::closed);
}

TEST(ArenaGroup, AllocatesAllOrNothingAndAgainBetweenRuns) {
  const testing::Daemon daemon("[heaps.host]\nlimit = \"1M\"\n");
  Client client = daemon.connect({.cache_bytes = 0});
  int outstanding = 0;
  const auto allocator = [&](std::uint64_t size,
                             std::uint64_t alignment) -> Result<ExternalMemory> {
    auto* bytes = static_cast<std::byte*>(std::aligned_alloc(alignment, size));
    ++outstanding;
    const auto give_back = [&](void* memory) {
      std::free(memory);
      --outstanding;
    };
    return ExternalMemory{.bytes = {bytes, size}, .owner = std::shared_ptr<void>(bytes, give_back)};
  };
  ArenaGroup group;
  add_chain(*must(group.add_storage("cpu", {.arena = {.alignment = 256}, .allocator = allocator})));
  must(must(group.add_storage("npu"))->add_tensor("big", Blob{600'000}, {0, 1}));
  must(group.add_storage("unused"));

  Buffer in_the_way = must(client.allocate(600'000));
  const Error error = group.allocate(client).error();
  EXPECT_EQ(error.code, Code::exhausted);
  EXPECT_THAT(error.message, HasSubstr("storage \"npu\""));
  EXPECT_EQ(outstanding, 0);
  EXPECT_FALSE(group.has_memory());
  in_the_way.release();

  for (int run = 0; run < 3; ++run) {
    must(group.allocate(client));
    EXPECT_EQ(outstanding, 1);
    EXPECT_EQ(code_of(group.allocate(client)), Code::busy);
    EXPECT_EQ(group.find("out")->fd, -1);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(group.find("b")->data) % 256, 0);
    EXPECT_GE(group.find("big")->fd, 0);
    EXPECT_EQ(code_of(group.share()), Code::unsupported);
    group.deallocate();
    EXPECT_EQ(outstanding, 0);
    EXPECT_EQ(code_of(group.find("big")), Code::closed);
  }
}

}  // namespace
}  // namespace tensorheap
