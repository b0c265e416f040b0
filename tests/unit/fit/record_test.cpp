#include <gmock/gmock.h>

#include "layout/fit.hpp"
#include "text/text.hpp"

namespace tensorheap {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Tensor boxes() { return {{UpTo{100}, 6}, DType::float32}; }
Image mask() { return {"GRAY8", UpTo{640}, UpTo{480}}; }
Layout result() { return record({{"boxes", boxes()}, {"mask", mask()}, {"tag", Blob{3}}}); }

std::vector<std::uint64_t> offsets_of(const Layout& layout) {
  std::vector<std::uint64_t> offsets;
  for (const Field& field : fields_of(layout)) offsets.push_back(field.offset);
  return offsets;
}

std::string refusal(const Layout& layout) {
  const auto whole = complete(layout);
  return whole ? "accepted" : concat(to_string(whole.error().code), ": ", whole.error().message);
}

Layout record_of(std::size_t count, const Layout& each) {
  std::vector<Field> fields(count);
  for (std::size_t index = 0; index < count; ++index) fields[index] = {concat(index), each};
  return record(fields);
}

TEST(Record, FieldsAreAlignedAndTensorsHaveRoomToSpare) {
  const Layout whole = complete(result()).value();
  // 2,400 bytes of boxes and 64 to spare.
  EXPECT_THAT(offsets_of(whole), ElementsAre(0, 2496, 2496 + 640 * 480));
  EXPECT_EQ(byte_size(whole), 2496 + 640 * 480 + 3);
  EXPECT_EQ(complete(whole), whole);
  EXPECT_EQ(to_string(whole), "{boxes: float32[<=100,6], mask: GRAY8 <=640x<=480, tag: 3 bytes}");
}

TEST(Record, EachFieldIsFittedToTheNeeds) {
  const Needs needs{.address_alignment = 4096, .stride_alignment = 256};
  const Fitted fitted = fit(result(), {{"npu", needs}}).value();
  EXPECT_THAT(offsets_of(fitted.layout), ElementsAre(0, 4096, 4096 + 768 * 480));
  EXPECT_THAT(std::get<Image>(find_field(fitted.layout, "mask").value()->layout).planes,
              ElementsAre(Plane{0, 768}));
  EXPECT_EQ(unmet_by_layout(needs, fitted.layout, fitted.size), std::nullopt);

  const Layout plain = complete(result()).value();
  EXPECT_EQ(unmet_by_layout({.address_alignment = 4096}, plain, 1 << 20),
            "fields that start at a multiple of 4096 bytes");
  EXPECT_EQ(unmet_by_layout({.stride_alignment = 256}, plain, 1 << 20),
            "rows of a multiple of 256 bytes in field \"mask\"");
  EXPECT_EQ(fit(plain, {{"npu", needs}}).error().code, Code::conflict);
}

TEST(Record, EachMistakeHasItsOwnError) {
  EXPECT_THAT(refusal(record({{"", Blob{1}}})), HasSubstr("invalid_argument: \"\" cannot name"));
  EXPECT_THAT(refusal(record({{"\xff", Blob{1}}})), HasSubstr("must be UTF-8"));
  EXPECT_THAT(refusal(record({{std::string(64, 'n'), Blob{1}}})), HasSubstr("the limit is 63"));
  EXPECT_THAT(refusal(record({{"a", Blob{1}}, {"a", Blob{2}}})), HasSubstr("two fields named"));
  EXPECT_THAT(refusal(record({{"a", result()}})), HasSubstr("field \"a\" is a record"));
  EXPECT_THAT(refusal(record({{"a", Image{"NV13", 2, 2}}})),
              HasSubstr("unknown_format: field \"a\": unknown pixel format"));
  EXPECT_THAT(refusal(record_of(2, Blob{max_buffer_size})), HasSubstr("too_large"));
  EXPECT_THAT(refusal(Blob{200, {{"a", Blob{1}, 8}}}), HasSubstr("a multiple of 64"));
  EXPECT_THAT(refusal(Blob{64, {{"a", Blob{1}, 64}}}), HasSubstr("within the record's 64 bytes"));
  EXPECT_THAT(refusal(Blob{200, {{"a", Blob{65}, 0}, {"b", Blob{1}, 64}}}), HasSubstr("overlap"));
}

TEST(Record, HasLimitsOnFieldsAndOnSizesThatVary) {
  EXPECT_EQ(refusal(record_of(max_fields, mask())), "accepted");
  EXPECT_THAT(refusal(record_of(max_fields + 1, Blob{1})), HasSubstr("33 fields; the limit is 32"));
  EXPECT_THAT(refusal(record_of(22, Tensor{{UpTo{2}, UpTo{2}, UpTo{2}}})),
              HasSubstr("66 sizes that vary; the limit is 64"));
}

TEST(Record, AnUnknownFieldListsThoseThatThereAre) {
  const Error error = find_field(result(), "box\x1b").error();
  EXPECT_EQ(error.code, Code::not_found);
  EXPECT_THAT(error.message, HasSubstr("The fields are \"boxes\", \"mask\", \"tag\""));
  EXPECT_EQ(error.message.find('\x1b'), std::string::npos);
  EXPECT_THAT(find_field(boxes(), "boxes").error().message, HasSubstr("is not a record"));
}

TEST(Record, MatchesTheSameFieldsInAnyOrder) {
  const Layout whole = complete(result()).value();
  const Layout aligned = fit(result(), {{"a", {.address_alignment = 4096}}})->layout;
  EXPECT_TRUE(matches(aligned, record({{"tag", Blob{3}}, {"mask", mask()}, {"boxes", boxes()}})));
  EXPECT_FALSE(matches(aligned, whole)) << "its offsets are stated";
  EXPECT_FALSE(matches(whole, record({{"boxes", boxes()}, {"mask", mask()}})));
  EXPECT_FALSE(matches(whole, record({{"boxes", boxes()}, {"mask", mask()}, {"id", Blob{3}}})));
  EXPECT_FALSE(matches(whole, Blob{byte_size(whole)}));
  EXPECT_FALSE(matches(Blob{byte_size(whole)}, whole));
}

}  // namespace
}  // namespace tensorheap
