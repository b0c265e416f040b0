#include "layout/fit.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "text/text.hpp"

namespace tensorheap {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<Plane> planes_for(const Image& image, const Needs& needs) {
  return std::get<Image>(fit(image, {{"a", needs}}).value().layout).planes;
}

std::string conflict_of(const Layout& layout, const std::vector<Party>& parties) {
  const auto fitted = fit(layout, parties);
  return !fitted && fitted.error().code == Code::conflict ? fitted.error().message : "no conflict";
}

TEST(Fit, NoNeedsGivePackedPlanesAtOddSizes) {
  EXPECT_THAT(planes_for({"NV12", 301, 201}, {}), ElementsAre(Plane{0, 301}, Plane{60501, 302}));
  EXPECT_THAT(planes_for({"YUYV", 3, 1}, {}), ElementsAre(Plane{0, 8}));
  EXPECT_EQ(fit(Image{"I420", 3, 3}, {})->size, 9 + 4 + 4);
}

TEST(Fit, GivesTheLayoutThatAHardwareDecoderWants) {
  const auto fitted =
      fit(Image{"NV12", 1920, 1080}, {{"a", {.stride_alignment = 1984, .height_alignment = 16}}});
  EXPECT_THAT(std::get<Image>(fitted->layout).planes,
              ElementsAre(Plane{0, 1984}, Plane{1984 * 1088, 1984}));
  EXPECT_EQ(fitted->size, 3'237'888);
}

TEST(Fit, ChromaStridesStayInProportion) {
  EXPECT_THAT(planes_for({"I420", 1080, 2}, {.stride_alignment = 64}),
              ElementsAre(Plane{0, 1152}, Plane{2304, 576}, Plane{2880, 576}));
}

TEST(Fit, AStrideSuitsBothBytesAndPixels) {
  EXPECT_THAT(planes_for({"RGB", 330, 1}, {.stride_alignment = 64, .width_alignment = 16}),
              ElementsAre(Plane{0, 1152}));
}

TEST(Fit, AlignedRowsConflictWithPackedOnesUnlessTheWidthSuitsBoth) {
  const std::vector<Party> parties = {{"the writer", {.width_alignment = 16}},
                                      {"the reader", {.packed_rows = true}}};
  EXPECT_THAT(conflict_of(Image{"RGB", 300, 300}, parties),
              HasSubstr("the writer needs rows of a multiple of 16 pixels, but the reader needs "
                        "packed rows"));
  EXPECT_EQ(fit(Image{"RGB", 320, 320}, parties)->size, 320 * 320 * 3);
}

TEST(Fit, StatedPlanesAreKeptOrConflict) {
  const Image image{"NV12", 100, 10, {{0, 128}, {4096, 128}}};
  EXPECT_EQ(planes_for(image, {.stride_alignment = 64}), image.planes);
  EXPECT_THAT(conflict_of(image, {{"the npu", {.stride_alignment = 256}}}),
              HasSubstr("the npu needs rows of a multiple of 256 bytes"));
  EXPECT_THAT(conflict_of(image, {{"the npu", {.height_alignment = 64}}}), HasSubstr("64 rows"));
  EXPECT_THAT(conflict_of(Tensor{{2, 3}, DType::uint8, {4, 1}}, {{"x", {.packed_rows = true}}}),
              HasSubstr("packed rows"));
}

TEST(Fit, ATiledImageMustStateItsPlanes) {
  EXPECT_EQ(fit(Image{"NV12", 64, 64, {}, 1}, {}).error().code, Code::invalid_argument);
  EXPECT_TRUE(fit(Image{"NV12", 64, 64, {{0, 64}, {4096, 64}}, 1}, {}));
}

TEST(MergeNeeds, AConflictNamesBothPartiesAndTheNeed) {
  const auto between = [](const Needs& a, const Needs& b) {
    return conflict_of(Blob{1}, {{"camera", a}, {"bystander", {}}, {"npu", b}});
  };
  EXPECT_EQ(between({.caching = Caching::cached}, {.caching = Caching::uncached}),
            "camera needs cached memory, but npu needs uncached memory");
  EXPECT_EQ(between({.heaps = {"udmabuf"}}, {.heaps = {"dma:a", "dma:b"}}),
            "camera needs memory from udmabuf, but npu needs memory from dma:a or dma:b");
  EXPECT_EQ(between({.dma_buf = true}, {.heaps = {"host"}}),
            "camera needs a dma-buf, but npu needs memory from host");
  EXPECT_EQ(between({.ahwb_usage = 256}, {.dma_buf = true}),
            "camera needs an AHardwareBuffer, but npu needs a dma-buf");
  EXPECT_THAT(between({.stride_alignment = 1021}, {.stride_alignment = 1019}),
              HasSubstr("camera needs 1021; npu needs 1019"));
}

TEST(MergeNeeds, ThreeThatOnlyAgreeInPairsAreAllNamed) {
  EXPECT_THAT(conflict_of(Blob{1}, {{"one", {.heaps = {"a", "b"}}},
                                    {"two", {.heaps = {"b", "c"}}},
                                    {"three", {.heaps = {"a", "c"}}}}),
              AllOf(HasSubstr("one needs"), HasSubstr("two needs"), HasSubstr("three needs")));
}

TEST(MergeNeeds, ACpuReaderOutweighsAPreferenceForUncached) {
  const Party writer{"a", {.caching = Caching::prefer_uncached, .cpu = CpuAccess::write}};
  EXPECT_EQ(merge_needs({writer, {"b", {}}})->caching, Caching::prefer_uncached);
  EXPECT_EQ(merge_needs({writer, {"b", {.cpu = CpuAccess::read}}}),
            (Needs{.cpu = CpuAccess::read_write}));
}

TEST(CheckNeeds, RefusesWhatNothingCouldMeet) {
  EXPECT_EQ(check_needs({.address_alignment = 48}).error().code, Code::invalid_argument);
  EXPECT_EQ(check_needs({.stride_alignment = 1U << 31}).error().code, Code::too_large);
  EXPECT_EQ(check_needs({.caching = Caching{9}}).error().code, Code::invalid_argument);
  EXPECT_EQ(check_needs({.ahwb_usage = 3}).error().code, Code::invalid_argument);
}

class FitProperty : public ::testing::Test {
 protected:
  bool one_in(unsigned count) { return random_() % count == 0; }

  template <typename T>
  T any_of(const std::vector<T>& values) {
    return values[random_() % values.size()];
  }

  std::vector<Party> any_parties() {
    std::vector<Party> parties(1 + random_() % 4);
    for (Party& party : parties) {
      party.name = concat("party ", &party - parties.data());
      party.needs = {
          .heaps = any_of<std::vector<std::string>>({{}, {}, {}, {"a", "b"}, {"c", "b"}, {"a"}}),
          .dma_buf = one_in(4),
          .contiguous = one_in(4),
          .below_4gib = one_in(4),
          .caching = one_in(3) ? static_cast<Caching>(random_() % 4) : Caching::any,
          .cpu = static_cast<CpuAccess>(random_() % 5),
          .packed_rows = one_in(12),
          .address_alignment = any_of<std::uint32_t>({0, 0, 1, 64, 4096, 65536}),
          .size_alignment = any_of<std::uint32_t>({0, 0, 3, 1000, 4096}),
          .stride_alignment = any_of<std::uint32_t>({0, 0, 1, 3, 16, 48, 256}),
          .width_alignment = any_of<std::uint32_t>({0, 0, 1, 3, 16, 20}),
          .height_alignment = any_of<std::uint32_t>({0, 0, 1, 3, 16})};
    }
    return parties;
  }

  Image any_image() {
    const auto side = [&] { return static_cast<std::uint32_t>(1 + random_() % 700); };
    return {std::string(any_of(pixel_formats()).name), side(), side()};
  }

  std::mt19937 random_{20240607};
};

// Written from the documentation of Needs, and not with the functions under test.
void expect_satisfied(const Needs& needs, const Fitted& fitted) {
  const auto multiple = [](std::uint64_t value, std::uint64_t of) {
    return of == 0 || value % of == 0;
  };
  const auto& image = std::get<Image>(fitted.layout);
  const PixelFormat& format = **find_format(image.format);
  std::uint32_t height = image.height;
  while (!multiple(height, needs.height_alignment)) ++height;
  const auto planes = plane_geometry(image);
  std::uint64_t end = 0;
  for (std::size_t index = 0; index < planes.size(); ++index) {
    const PlaneGeometry& plane = planes[index];
    EXPECT_GE(plane.offset, end) << "planes overlap";
    EXPECT_GE(plane.stride, plane.row_bytes());
    EXPECT_TRUE(multiple(plane.offset, needs.address_alignment));
    EXPECT_TRUE(multiple(plane.stride, needs.stride_alignment));
    EXPECT_TRUE(!needs.packed_rows || plane.stride == plane.row_bytes());
    const std::uint32_t down = format.planes[index].vertical_subsampling;
    end = plane.offset + plane.stride * ((height + down - 1) / down);
  }
  EXPECT_LE(end, fitted.size) << "a plane leaves the buffer";
  EXPECT_TRUE(multiple(planes[0].stride,
                       needs.width_alignment * element_size(format.sample) * planes[0].channels));
  EXPECT_TRUE(multiple(fitted.size, needs.size_alignment));
}

TEST_F(FitProperty, ALayoutSatisfiesEveryPartyInAnyOrder) {
  int fitted_count = 0;
  for (int round = 0; round < 4000 && !HasFailure(); ++round) {
    SCOPED_TRACE(round);
    auto parties = any_parties();
    const Image image = any_image();
    const auto fitted = fit(image, parties);
    std::ranges::shuffle(parties, random_);
    const auto shuffled = fit(image, parties);
    ASSERT_EQ(fitted.has_value(), shuffled.has_value());
    if (!fitted) {
      EXPECT_EQ(fitted.error().code, Code::conflict);
      continue;
    }
    ++fitted_count;
    EXPECT_TRUE(fitted->needs == shuffled->needs && fitted->layout == shuffled->layout);
    EXPECT_TRUE(complete(fitted->layout));
    EXPECT_EQ(fit(fitted->layout, parties).value().size, fitted->size);
    for (const Party& party : parties) {
      expect_satisfied(party.needs, *fitted);
      EXPECT_EQ(unmet_by_layout(party.needs, fitted->layout, fitted->size), std::nullopt);
    }
  }
  EXPECT_GT(fitted_count, 2000);
}

TEST_F(FitProperty, AHeapSuitsMergedNeedsExactlyIfItSuitsEveryParty) {
  for (int round = 0; round < 4000; ++round) {
    const auto parties = any_parties();
    const auto heap = any_of<std::string>({"a", "b", "c"});
    const Traits traits{one_in(4) ? MemoryKind::memfd : MemoryKind::dma_buf, !one_in(4), !one_in(4),
                        one_in(2)};
    const bool suits_each = std::ranges::none_of(parties, [&](const Party& party) {
      return unmet_by_heap(party.needs, heap, traits).has_value();
    });
    const auto merged = merge_needs(parties);
    ASSERT_EQ(merged && !unmet_by_heap(*merged, heap, traits), suits_each) << round;
  }
}

}  // namespace
}  // namespace tensorheap
