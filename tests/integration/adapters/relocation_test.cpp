#include <gmock/gmock.h>

#include <algorithm>

#include "support/daemon.hpp"
#include "wire.hpp"

namespace tensorheap::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

using Bytes = std::vector<std::byte>;

class Relocation : public ::testing::Test {
 public:
  std::string refusal(const Request& request, const RelocateOptions& options = {}) {
    const auto relocated = relocate(client, request, options);
    return relocated ? "accepted" : relocated.error().message;
  }
  std::string refusal_to_open(const wire::Description& description) {
    const auto opened = open_request(server, wire::encode(description));
    return opened ? "accepted" : opened.error().message;
  }

  Daemon daemon;
  Client client = daemon.connect();
  Client server = daemon.connect();
  Buffer shared = must(client.allocate(4096));
  Bytes first = Bytes(3, std::byte{1});
  Bytes second = Bytes(100, std::byte{2});
};

TEST_F(Relocation, PointersArePackedIntoOnePoolEachWay) {
  Bytes result(10);
  const auto relocated = must(relocate(
      client, {.inputs = {{"a", first}, {"b", BufferRange{&shared, 128, 16}}, {"c", second}},
               .outputs = {{"d", result}, {"e", BufferRange{&shared, 4000}}}}));
  EXPECT_THAT(relocated.inputs(),
              ElementsAre(ArgumentPlacement{"a", 1, 0, 3}, ArgumentPlacement{"b", 0, 128, 16},
                          ArgumentPlacement{"c", 1, 64, 100}));
  EXPECT_THAT(relocated.outputs(),
              ElementsAre(ArgumentPlacement{"d", 2, 0, 10}, ArgumentPlacement{"e", 0, 4000, 96}));
  ASSERT_EQ(relocated.pools().size(), 3U);
  EXPECT_EQ(relocated.pools()[0], &shared);
  EXPECT_EQ(relocated.pools()[1]->name(), "request inputs");
  EXPECT_EQ(relocated.pools()[2]->name(), "request outputs");
}

TEST_F(Relocation, OpenedOnceItExecutesManyTimesWithNoDaemon) {
  auto own_daemon = std::make_unique<Daemon>();
  client = own_daemon->connect();
  server = own_daemon->connect();
  shared = must(client.allocate(3));
  Bytes sum(3);
  auto relocated = must(relocate(
      client, {.inputs = {{"", first}, {"", BufferRange{&shared}}}, .outputs = {{"", sum}}}));
  auto opened = must(open_request(server, must(relocated.serialize())));
  own_daemon.reset();

  for (int round = 1; round <= 50; ++round) {
    std::ranges::fill(first, std::byte(round));
    must(relocated.flush_inputs());
    // After the flush, so only memory that is truly shared can show it.
    std::ranges::fill(must(shared.write()).bytes(), std::byte(2 * round));
    {
      const Execution execution = must(opened.begin());
      std::ranges::transform(execution.inputs[0], execution.inputs[1], execution.outputs[0].begin(),
                             [](std::byte a, std::byte b) { return std::byte(int(a) + int(b)); });
    }
    EXPECT_THAT(sum, Each(std::byte(3 * (round - 1))));
    must(relocated.flush_outputs());
    EXPECT_THAT(sum, Each(std::byte(3 * round)));
  }
}

TEST_F(Relocation, WithNoPointersNothingIsAllocated) {
  Client unconnected;
  auto relocated = must(relocate(unconnected, {.inputs = {{"a", BufferRange{&shared}}, {"omitted"}},
                                               .outputs = {{"b", BufferRange{&shared, 64}}}}));
  EXPECT_THAT(relocated.pools(), ElementsAre(&shared));
  must(relocated.flush_inputs());
  must(relocated.flush_outputs());
  auto opened = must(open_request(server, must(relocated.serialize())));
  EXPECT_TRUE(must(opened.begin()).inputs[1].empty());
}

TEST_F(Relocation, AlignmentHoldsInTheExecutor) {
  for (const std::uint32_t alignment : {64, 256, 4096, 65536}) {
    const auto relocated =
        must(relocate(client, {.inputs = {{"", first}, {"", second}}}, {.alignment = alignment}));
    auto opened = must(open_request(server, must(relocated.serialize())));
    const Execution execution = must(opened.begin());
    EXPECT_EQ(opened.inputs()[1].offset, alignment);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(execution.inputs[1].data()) % alignment, 0U);
  }
  const Request request{.inputs = {{"", first}, {"", second}}};
  EXPECT_EQ(must(relocate(client, request, {.padding = 1000})).inputs()[1].offset, 1024U);
}

TEST_F(Relocation, TheExecutorGetsNoMoreThanItNeeds) {
  const Request request{.inputs = {{"", first}}, .outputs = {{"", second}}};
  {
    // Leaves memory of the pools' sizes, full of secrets, in the client's reuse cache.
    const auto earlier = must(relocate(client, request));
    for (const Buffer* pool : earlier.pools()) std::ranges::fill(must(pool->map()), std::byte{9});
  }
  const auto relocated = must(relocate(client, request));
  const auto opened = must(open_request(server, must(relocated.serialize())));
  EXPECT_FALSE(opened.pools()[0].writable());
  EXPECT_TRUE(opened.pools()[1].writable());
  for (const Buffer& pool : opened.pools()) {
    EXPECT_EQ(std::ranges::count(must(pool.map()), std::byte{9}), 0);
  }
}

TEST_F(Relocation, ShapesTravelAndPoolsOutliveTheCaller) {
  const Tensor matrix{{5, 5}, DType::float32};
  Buffer tensor = must(client.allocate(Tensor{{2, 3}, DType::int16}));
  auto relocated = must(relocate(client, {.inputs = {{"a", second, matrix},
                                                     {"b", BufferRange{&tensor}},
                                                     {"c", BufferRange{&shared, 64}, matrix}}}));
  must(relocated.flush_inputs());
  auto opened = must(open_request(server, must(relocated.serialize())));
  EXPECT_EQ(opened.inputs(), relocated.inputs());
  EXPECT_EQ(opened.inputs()[1].tensor, (Tensor{{2, 3}, DType::int16}));
  EXPECT_EQ(opened.inputs()[2].length, 100U);
  relocated = {};
  client.close();
  EXPECT_TRUE(std::ranges::equal(must(opened.begin()).inputs[0], second));
}

TEST_F(Relocation, BadArgumentsAreNamed) {
  const Buffer read_only = must(server.open(must(shared.share())));
  const Buffer released;
  EXPECT_THAT(refusal({.inputs = {{"x", BufferRange{&shared, 4000, 97}}}}),
              HasSubstr("input \"x\" is 97 bytes at offset 4000"));
  EXPECT_THAT(refusal({.inputs = {{"", BufferRange{&shared, UINT64_MAX, 2}}}}),
              HasSubstr("input 0"));
  EXPECT_THAT(refusal({.inputs = {{"", BufferRange{&released}}}}), HasSubstr("released"));
  EXPECT_THAT(refusal({.outputs = {{"", BufferRange{&read_only}}}}), HasSubstr("read-only"));
  EXPECT_THAT(
      refusal({.outputs = {{"", BufferRange{&shared, 9}}, {"", BufferRange{&shared, 0, 10}}}}),
      HasSubstr("output 1 overlaps output 0"));
  EXPECT_THAT(refusal({.inputs = {{"x", first}, {"x", second}}}), HasSubstr("twice"));
  EXPECT_THAT(refusal({.inputs = {{"\xff", first}}}), HasSubstr("UTF-8"));
  EXPECT_THAT(refusal({.inputs = {{"x", first, Tensor{{4}}}}}), HasSubstr("uint8[4] takes 4"));
  EXPECT_THAT(refusal({.inputs = {{"x", second, Tensor{{10, 10}, DType::uint8, {1, 10}}}}}),
              HasSubstr("row-major"));
  EXPECT_THAT(refusal({.inputs = {{"x", BufferRange{&shared, 2}, Tensor{{1}, DType::int32}}}}),
              HasSubstr("not aligned"));
  EXPECT_THAT(refusal({}, {.alignment = 48}), HasSubstr("power of two"));
  EXPECT_THAT(refusal({.inputs = std::vector<Argument<const std::byte>>(1025)}), HasSubstr("1024"));
}

TEST_F(Relocation, TheExecutorChecksWhatItIsSent) {
  const std::string token = must(shared.share());
  EXPECT_EQ(refusal_to_open({{token}, {{"", 0, 0, 4096}}}), "accepted");
  EXPECT_THAT(refusal_to_open({{token}, {{"", 0, 1, 4096}}}), HasSubstr("has 4096"));
  EXPECT_THAT(refusal_to_open({{token}, {{"", 0, UINT64_MAX, 2}}}), HasSubstr("has 4096"));
  EXPECT_THAT(refusal_to_open({{token}, {{"", 1, 0, 1}}}), HasSubstr("pools"));
  EXPECT_THAT(refusal_to_open({{token, token}, {{"", 0, 0, 1}}}), HasSubstr("pools"));
  EXPECT_THAT(refusal_to_open({{token}, {}, {{"", 0, 0, 1}}}), HasSubstr("read-only"));
  EXPECT_THAT(refusal_to_open({{"gone"}, {{"", 0, 0, 1}}}), HasSubstr("cannot open pool 0"));
  EXPECT_THAT(refusal_to_open({{token}, {{"", 0, 0, 4, Tensor{{1ULL << 63, 2, 4}}}}}),
              HasSubstr("takes"));
  EXPECT_EQ(code_of(open_request(server, "")), Code::protocol);
  EXPECT_EQ(code_of(open_request(server, "not a request")), Code::protocol);
  EXPECT_THAT(open_request(server, "\x08\x02").error().message, HasSubstr("version 2"));
  EXPECT_EQ(code_of(open_request(server, std::string((1 << 20) + 1, 'x'))), Code::too_large);
}

}  // namespace
}  // namespace tensorheap::testing
