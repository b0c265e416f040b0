#include <gtest/gtest.h>

#include "tensorheap/layout.hpp"
#include "text/text.hpp"

namespace tensorheap {
namespace {

Code refusal(const Layout& layout) {
  const auto checked = complete(layout);
  return checked ? Code::ok : checked.error().code;
}

TEST(Layout, OnlyATensorOrAResizedImageMayBeEmpty) {
  EXPECT_EQ(refusal(Blob{0}), Code::invalid_argument);
  EXPECT_EQ(refusal(Tensor{{3, 0}}), Code::ok);
  EXPECT_EQ(refusal(Image{"RGB", 32, 0}), Code::invalid_argument);
  const Image resized{"RGB", 32, 0, {{35, 120}}};
  EXPECT_EQ(refusal(resized), Code::ok);
  EXPECT_EQ(byte_size(resized), 0U);
}

TEST(Layout, OverflowIsTooLarge) {
  EXPECT_EQ(refusal(Blob{~0ULL}), Code::too_large);
  EXPECT_EQ(refusal(Tensor{{1ULL << 32, 1ULL << 32}}), Code::too_large);
  EXPECT_EQ(refusal(Image{"RGB", 8, 8, {{~0ULL - 4, 24}}}), Code::too_large);
}

TEST(Layout, OddSizesRoundChromaUp) {
  EXPECT_EQ(byte_size(*complete(Image{"nv12", 5, 3})), 5 * 3 + 6 * 2);
  EXPECT_EQ(byte_size(*complete(Image{"I420", 5, 3})), 5 * 3 + 2 * 3 * 2);
}

TEST(Text, SizesReadAsPeopleWriteThem) {
  EXPECT_EQ(parse_size("64M").value(), 64 << 20);
  EXPECT_EQ(parse_size("64 mib").value(), 64 << 20);
  EXPECT_EQ(parse_size("1.5GB").value(), 1'500'000'000);
  EXPECT_FALSE(parse_size("64 parsecs"));
  EXPECT_FALSE(parse_size("-1"));
}

TEST(Text, ControlCharactersDoNotSurviveQuoting) {
  for (const std::string bad : {"\n", "\x1b", "\xc2\x9b", "\xff"}) {
    EXPECT_EQ(quote("a" + bad + "z").find(bad), std::string::npos);
  }
  EXPECT_EQ(quote("caméra \"1\""), "\"caméra \\\"1\\\"\"");
}

}  // namespace
}  // namespace tensorheap
