#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "layout/fit.hpp"
#include "layout/lengths.hpp"
#include "text/text.hpp"

namespace tensorheap {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Lengths = std::vector<std::uint64_t>;

Layout resized(const Layout& bounds, const Lengths& lengths) {
  Layout actual = largest(bounds);
  apply_lengths(bounds, lengths, actual);
  return actual;
}

std::vector<Plane> planes_at(const Image& image, const Needs& needs, const Lengths& lengths) {
  return std::get<Image>(resized(fit(image, {{"a", needs}}).value().layout, lengths)).planes;
}

TEST(Varying, ATensorIsRowMajorAtItsActualShape) {
  const Layout bounds = complete(Tensor{{UpTo{100}, UpTo{8}, 6}, DType::float32}).value();
  EXPECT_EQ(byte_size(bounds), 100 * 8 * 6 * 4);
  EXPECT_EQ(resized(bounds, {3, 2}), Layout(Tensor{{3, 2, 6}, DType::float32, {48, 24, 4}}));
  EXPECT_EQ(byte_size(resized(bounds, {3, 0})), 0);
}

TEST(Varying, PackedRowsStayPackedAndPlanesStayPut) {
  EXPECT_THAT(planes_at({"NV12", UpTo{640}, UpTo{480}}, {}, {10, 101}),
              ElementsAre(Plane{0, 101}, Plane{640 * 480, 102}));
}

TEST(Varying, AlignedRowsKeepTheirStride) {
  const Image image{"GRAY8", UpTo{640}, UpTo{480}};
  EXPECT_THAT(planes_at(image, {.stride_alignment = 64}, {10, 100}), ElementsAre(Plane{0, 704}));
  EXPECT_EQ(unmet_by_layout({.stride_alignment = 64}, complete(image).value(), 1 << 20),
            "rows of a multiple of 64 bytes at every width");
  EXPECT_EQ(
      fit(image, {{"a", {.stride_alignment = 64}}, {"b", {.packed_rows = true}}}).error().code,
      Code::conflict);
  // Neither a height that varies nor an alignment that every width meets calls for padding.
  EXPECT_THAT(planes_at({"GRAY8", 640, UpTo{480}}, {.stride_alignment = 64}, {10}),
              ElementsAre(Plane{0, 640}));
  EXPECT_THAT(planes_at({"RGBA", UpTo{640}, 480}, {.stride_alignment = 4}, {9}),
              ElementsAre(Plane{0, 36}));
}

TEST(Varying, WhatCannotVaryIsRefused) {
  const auto refusal = [](const Layout& layout) { return complete(layout).error().message; };
  EXPECT_THAT(refusal(Tensor{{UpTo{2}, 3}, DType::int8, {}, {{1, 2}}}), HasSubstr("each index"));
  EXPECT_TRUE(complete(Tensor{{UpTo{9}, 2}, DType::int8, {}, {{1, 2}, {}, 1}}));
  EXPECT_THAT(refusal(Tensor{{UpTo{2}, 3}, DType::int8, {4, 1}}), HasSubstr("stated strides"));
  EXPECT_THAT(refusal(Image{"GRAY8", UpTo{64}, 64, {{0, 64}}, 1}), HasSubstr("modifier"));
  EXPECT_THAT(refusal(Tensor{{UpTo{0}}}), HasSubstr("a bound must be at least 1"));
}

TEST(Varying, AHugeLengthIsNeverTakenForABound) {
  const auto code = [](const Layout& layout) { return complete(layout).error().code; };
  constexpr std::uint64_t top = std::uint64_t{1} << 63;
  EXPECT_EQ(code(Tensor{{top}}), Code::too_large);
  EXPECT_EQ(code(Tensor{{UINT64_MAX}}), Code::too_large);
  EXPECT_EQ(code(Tensor{join_shape({{top + 5}, 0})}), Code::too_large);
  EXPECT_EQ(code(Tensor{{UpTo{top + 5}}}), Code::too_large);
  EXPECT_EQ(code(Tensor{{0, top / 2, top / 2}}), Code::too_large);
  EXPECT_EQ(code(Image{"RGB", length_or_bound(0x80000005U, false), 1}), Code::too_large);
  EXPECT_EQ(code(Image{"RGB", UpTo{0x100000005}, 1}), Code::too_large);
}

TEST(Varying, OnlyATensorIsAllocatedEmpty) {
  EXPECT_EQ(complete(Tensor{{3, 0}, DType::int32}), Layout(Tensor{{3, 0}, DType::int32, {4, 4}}));
  EXPECT_EQ(fit(Tensor{{3, 0}}, {})->size, 0);
  EXPECT_EQ(complete(Blob{0}).error().code, Code::invalid_argument);
  EXPECT_EQ(complete(Image{"RGB", 0, 4}).error().code, Code::invalid_argument);
}

TEST(Varying, ABoundAdmitsWhatIsWithinIt) {
  const Tensor boxes{{UpTo{100}, 6}};
  EXPECT_TRUE(matches(Tensor{{0, 6}}, boxes));
  EXPECT_TRUE(matches(Tensor{{100, 6}}, boxes));
  EXPECT_TRUE(matches(Tensor{{UpTo{50}, 6}}, boxes));
  EXPECT_FALSE(matches(Tensor{{101, 6}}, boxes));
  EXPECT_FALSE(matches(Tensor{{UpTo{101}, 6}}, boxes));
  EXPECT_FALSE(matches(Tensor{{3, 5}}, boxes));
  EXPECT_FALSE(matches(boxes, Tensor{{100, 6}}));
  EXPECT_TRUE(matches(Image{"RGB", 3, UpTo{4}}, Image{"rgb", UpTo{3}, UpTo{9}}));
  EXPECT_FALSE(matches(Image{"RGB", 3, UpTo{4}}, Image{"RGB", 3, 4}));
}

TEST(Varying, OnlyNewLayoutsNeedRevision1) {
  EXPECT_TRUE(needs_revision_1(Tensor{{UpTo{1}}}));
  EXPECT_TRUE(needs_revision_1(Image{"RGB", 1, UpTo{1}}));
  EXPECT_TRUE(needs_revision_1(Tensor{{0}}));
  EXPECT_TRUE(needs_revision_1(record({{"a", Blob{1}}})));
  for (const Layout& old : {Layout(Blob{1}), Layout(Tensor{}), Layout(Image{"RGB", 1, 1})}) {
    EXPECT_FALSE(needs_revision_1(old)) << to_string(old);
  }
}

TEST(Varying, LengthsFromAPeerAreChecked) {
  const Layout bounds =
      complete(record({{"a", Tensor{{2, UpTo{5}}}}, {"b", Image{"RGB", UpTo{7}, UpTo{6}}}}))
          .value();
  EXPECT_THAT(largest_lengths(bounds), ElementsAre(5, 6, 7));
  EXPECT_TRUE(check_lengths(bounds, Lengths{5, 0, 7}));
  EXPECT_THAT(check_lengths(bounds, Lengths{5, 7, 7}).error().message,
              HasSubstr("the height of field \"b\", RGB <=7x<=6, is 7, beyond its bound of 6"));
  for (const Lengths& bad : {Lengths{}, Lengths{1, 1}, Lengths{1, 1, 1, 1}, Lengths{UpTo{1}, 1, 1},
                             Lengths{1, 1, 0x100000001}}) {
    EXPECT_EQ(check_lengths(bounds, bad).error().code, Code::protocol);
  }
}

class VaryingProperty : public ::testing::Test {
 protected:
  std::uint32_t below(std::uint64_t count) { return static_cast<std::uint32_t>(random_() % count); }
  std::uint32_t any_of(const std::vector<std::uint32_t>& all) { return all[below(all.size())]; }

  template <typename Length>
  Length any_length(Length most) {
    return length_or_bound<Length>(1 + below(most), below(3) != 0);
  }

  Layout any_array() {
    if (below(8) == 0) return Blob{1 + below(200)};
    if (below(2) == 0) {
      return Image{std::string(pixel_formats()[below(pixel_formats().size())].name),
                   any_length(70U), any_length(9U)};
    }
    Tensor tensor{Lengths(below(5)), static_cast<DType>(1 + below(15))};
    for (auto& length : tensor.shape) length = below(20) == 0 ? 0 : any_length<std::uint64_t>(5);
    return tensor;
  }

  Layout any_layout() {
    std::vector<Field> fields(below(4));
    for (std::size_t i = 0; i < fields.size(); ++i) fields[i] = {concat('f', i), any_array()};
    return fields.empty() ? any_array() : record(fields);
  }

  Needs any_needs() {
    return {.packed_rows = below(8) == 0,
            .address_alignment = any_of({0, 0, 16, 4096}),
            .size_alignment = any_of({0, 0, 1000}),
            .stride_alignment = any_of({0, 0, 2, 3, 16}),
            .width_alignment = any_of({0, 0, 0, 2, 16}),
            .height_alignment = any_of({0, 0, 4})};
  }

  Lengths any_lengths(const Layout& bounds) {
    Lengths lengths = largest_lengths(bounds);
    for (auto& length : lengths) length = below(length + 1);
    return lengths;
  }

 private:
  std::mt19937 random_{20241229};
};

/// Marks each byte that `layout` has at `offset`. False if one is outside, or marked already.
bool mark(const Layout& layout, std::uint64_t offset, std::vector<bool>& taken) {
  const auto take = [&](std::uint64_t start, std::uint64_t count) {
    for (std::uint64_t at = offset + start; at < offset + start + count; ++at) {
      if (at >= taken.size() || taken[at]) return false;
      taken[at] = true;
    }
    return true;
  };
  if (const auto* image = std::get_if<Image>(&layout)) {
    return std::ranges::all_of(plane_geometry(*image), [&](const PlaneGeometry& plane) {
      for (std::uint64_t row = 0; row < plane.rows; ++row) {
        if (!take(plane.offset + row * plane.stride, plane.row_bytes())) return false;
      }
      return true;
    });
  }
  if (const auto* tensor = std::get_if<Tensor>(&layout)) {
    std::uint64_t size = element_size(tensor->dtype);
    for (std::size_t axis = tensor->shape.size(); axis-- > 0; size *= tensor->shape[axis]) {
      if (size != 0 && tensor->strides[axis] != size) return false;
    }
    return take(0, size);
  }
  if (fields_of(layout).empty()) return take(0, byte_size(layout));
  return std::ranges::all_of(fields_of(layout), [&](const Field& field) {
    return field.offset % 64 == 0 && mark(field.layout, field.offset, taken);
  });
}

TEST_F(VaryingProperty, EveryResizedLayoutLiesWithinItsBufferAndMeetsTheNeeds) {
  int fitted_count = 0;
  for (int round = 0; round < 2000; ++round) {
    const Layout asked = any_layout();
    SCOPED_TRACE(concat(round, ' ', to_string(asked)));
    const Needs needs = any_needs();
    const auto fitted = fit(asked, {{"a", needs}});
    if (!fitted) {
      ASSERT_TRUE(needs.packed_rows && fitted.error().code == Code::conflict);
      continue;
    }
    ++fitted_count;
    const Layout& bounds = fitted->layout;
    ASSERT_EQ(fit(bounds, {{"a", needs}}).value().layout, bounds);
    ASSERT_EQ(unmet_by_layout(needs, bounds, fitted->size), std::nullopt);
    Layout actual = largest(bounds);
    for (int frame = 0; frame < 3; ++frame) {
      const Lengths lengths = any_lengths(bounds);
      apply_lengths(bounds, lengths, actual);
      ASSERT_EQ(actual, resized(bounds, lengths)) << "earlier frames leave no trace";
      std::vector<bool> taken(fitted->size);
      ASSERT_TRUE(mark(actual, 0, taken));
      ASSERT_EQ(complete(actual), actual);
      ASSERT_TRUE(!varies(actual) && matches(actual, bounds) && matches(actual, asked));
      ASSERT_EQ(unmet_by_layout(needs, actual, fitted->size), std::nullopt);
    }
    ASSERT_EQ(resized(bounds, largest_lengths(bounds)), largest(bounds));
  }
  EXPECT_GT(fitted_count, 1500);
}

}  // namespace
}  // namespace tensorheap
