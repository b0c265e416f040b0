// Resizing and filling a frame.
#include <gmock/gmock.h>

#include <numeric>

#include "support/daemon.hpp"
#include "text/text.hpp"

namespace tensorheap::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// The bytes 1, 2, 3 and so on.
std::span<const std::byte> counting(std::size_t count) {
  static const auto numbers = [] {
    std::vector<std::uint8_t> all(4096);
    std::iota(all.begin(), all.end(), 1);
    return all;
  }();
  return std::as_bytes(std::span(numbers).first(count));
}

std::vector<int> numbers_in(std::span<const std::byte> bytes) {
  std::vector<int> numbers;
  for (const std::byte byte : bytes) numbers.push_back(std::to_integer<int>(byte));
  return numbers;
}

std::string refusal(const Result<>& outcome) {
  if (outcome) return "accepted";
  return concat(to_string(outcome.error().code), ": ", outcome.error().message);
}

class Resizing : public ::testing::Test {
 protected:
  OutgoingFrame acquire(const Layout& layout, const Needs& needs = {}) {
    publisher = {};
    publisher = must(client.publish("frames", layout, {.needs = needs}));
    return must(publisher.acquire(60s));
  }
  static Result<> fill(OutgoingFrame& frame, const std::vector<Array>& arrays) {
    return frame.fill(arrays);
  }

  Daemon daemon;
  Client client = daemon.connect();
  Publisher publisher;
  const Tensor rows{{UpTo{10}, 2}};
  const Layout result = record({{"rows", rows}, {"mask", Image{"GRAY8", UpTo{8}, UpTo{6}}}});
};

TEST_F(Resizing, ShorteningTheFirstAxisKeepsTheContentsAndAnOpenViewItsBytes) {
  OutgoingFrame frame = acquire(rows);
  const WriteView before = must(frame.write());
  std::ranges::copy(counting(20), before.data());
  must(frame.resize({2, 2}));
  EXPECT_EQ(frame.size(), 4);
  EXPECT_THAT(numbers_in(must(frame.read()).bytes()), ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(before.size(), 20);
  EXPECT_EQ(to_string(before.layout()), "uint8[2,2]");
}

TEST_F(Resizing, EachFieldHasItsOwnSize) {
  OutgoingFrame frame = acquire(result);
  const std::uint64_t size = frame.size();
  must(frame.resize("mask", {2, 3, 1}));
  EXPECT_EQ(to_string(frame.layout()), "{rows: uint8[10,2], mask: GRAY8 3x2}");
  must(frame.resize("rows", {0, 2}));
  EXPECT_EQ(to_string(frame.layout()), "{rows: uint8[0,2], mask: GRAY8 3x2}");
  EXPECT_EQ(frame.size(), size);
  EXPECT_EQ(must(must(frame.read()).field("mask")).size(), 6);
}

TEST_F(Resizing, EachMistakeHasItsOwnErrorAndChangesNothing) {
  OutgoingFrame frame = acquire(result);
  const Array good{counting(4), {}, "rows"};
  EXPECT_THAT(refusal(frame.resize("rows", {11, 2})),
              AllOf(HasSubstr("too_large: axis 0 of field \"rows\""), HasSubstr("bound is 10")));
  EXPECT_THAT(refusal(frame.resize("mask", {1, 9})), HasSubstr("too_large: the width of field"));
  EXPECT_THAT(refusal(frame.resize("rows", {UpTo{1}, 2})), HasSubstr("too_large"));
  EXPECT_THAT(refusal(frame.resize("rows", {1, 3})), HasSubstr("it is fixed at 2"));
  EXPECT_THAT(refusal(frame.resize("rows", {1})), HasSubstr("has 2 lengths, not 1"));
  EXPECT_THAT(refusal(frame.resize("mask", {1, 1, 3})), HasSubstr("(height and width), not 3"));
  EXPECT_THAT(refusal(frame.resize("row", {1, 2})),
              HasSubstr("not_found: there is no field \"row\". The fields are \"rows\", \"mask\""));
  EXPECT_THAT(refusal(frame.resize({1, 2})), HasSubstr("Name one of its fields"));
  EXPECT_THAT(refusal(fill(frame, {good})), AllOf(HasSubstr("\"mask\""), HasSubstr("is missing")));
  EXPECT_THAT(refusal(fill(frame, {good, good})), HasSubstr("is given twice"));
  EXPECT_THAT(refusal(fill(frame, {good, {counting(5), {2, 3}, "mask"}})),
              HasSubstr("field \"mask\": the array has 5 bytes"));
  EXPECT_THAT(refusal(fill(frame, {{counting(22), {}, "rows"}})), HasSubstr("cannot be 11"));
  EXPECT_THAT(refusal(fill(frame, {{counting(3), {}, "rows"}})), HasSubstr("has 3 bytes"));
  EXPECT_EQ(frame.layout(), largest(frame.bounds()));
  EXPECT_THAT(must(frame.read()).bytes(), ::testing::Each(std::byte{0}));

  frame = {};
  EXPECT_EQ(code_of(frame.resize({1, 2})), Code::closed);
  EXPECT_EQ(code_of(fill(frame, {good})), Code::closed);
}

TEST_F(Resizing, FillTakesTheFirstAxisFromTheBytes) {
  OutgoingFrame frame = acquire(rows);
  must(fill(frame, {{counting(6)}}));
  EXPECT_EQ(to_string(frame.layout()), "uint8[3,2]");
  must(fill(frame, {Array{}}));
  EXPECT_EQ(to_string(frame.layout()), "uint8[0,2]");
  EXPECT_THAT(refusal(fill(frame, {})), HasSubstr("takes one array, not 0"));

  frame = acquire(Image{"NV12", 4, UpTo{100}});
  must(fill(frame, {{counting(3 * 4 + 2 * 4)}}));
  EXPECT_EQ(to_string(frame.layout()), "NV12 4x3");
}

TEST_F(Resizing, FillMindsStridesAndPlanes) {
  OutgoingFrame frame = acquire(Tensor{{2, 3}, DType::uint8, {4, 1}});
  must(fill(frame, {{counting(6)}}));
  EXPECT_THAT(numbers_in(must(frame.read()).bytes()), ElementsAre(1, 2, 3, 0, 4, 5, 6, 0));

  frame = acquire(Tensor{{2, 3}, DType::uint8, {1, 2}});
  must(fill(frame, {{counting(6), {2, 3}}}));
  EXPECT_THAT(numbers_in(must(frame.read()).bytes()), ElementsAre(1, 4, 2, 5, 3, 6));

  frame = acquire(Image{"NV12", UpTo{64}, UpTo{64}}, {.stride_alignment = 64});
  must(fill(frame, {{counting(6), {2, 2}}}));
  const ReadView view = must(frame.read());
  EXPECT_EQ(view.plane(0).stride % 64, 0);
  EXPECT_THAT(numbers_in(view.plane(0).row(1)), ElementsAre(3, 4));
  EXPECT_THAT(numbers_in(view.plane(1).row(0)), ElementsAre(5, 6));
}

TEST_F(Resizing, RowsStayAlignedForASubscriberThatJoinsLater) {
  // At its largest this image is aligned even when packed, but not once it is narrowed.
  OutgoingFrame frame = acquire(Image{"GRAY8", UpTo{64}, UpTo{8}});
  frame = {};
  Client other = daemon.connect();
  Subscriber subscriber = must(other.subscribe("frames", {.needs = {.stride_alignment = 64}}));
  for (std::uint64_t width = 1; width <= 64; ++width) {
    frame = must(publisher.acquire(60s));
    ASSERT_EQ(to_string(frame.layout()), "GRAY8 64x8");
    must(fill(frame, {{counting(2 * width), {2, width}}}));
    must(frame.send());
    const Frame received = must(subscriber.receive(60s));
    const ReadView view = must(received.read());
    ASSERT_EQ(view.plane(0).stride % 64, 0);
    ASSERT_EQ(numbers_in(view.plane(0).row(1)), numbers_in(counting(2 * width).last(width)));
  }
}

}  // namespace
}  // namespace tensorheap::testing
