// A frame's origin and lengths, which follow its metadata.
#include <gtest/gtest.h>

#include <numeric>

#include "rings.hpp"

namespace tensorheap::testing {
namespace {

TEST(Extras, ArriveWholeAfterMetadataOfAnySize) {
  Rings rings(2, 1);
  FrameCopy frame;
  for (std::uint64_t sequence = 0; sequence < 3000; ++sequence) {
    const std::string name(sequence * 7 % (abi::max_name_size + 1), char('a' + sequence % 26));
    std::vector<std::uint64_t> lengths(static_cast<std::size_t>(sequence % (abi::max_lengths + 1)));
    std::iota(lengths.begin(), lengths.end(), sequence);
    const bool has_origin = sequence % 4 != 0;
    Extras extras;
    extras.assign(has_origin ? std::optional(OriginView{name, ~sequence, sequence}) : std::nullopt,
                  lengths);
    rings.sender.refresh();
    rings.sender.push(header_for(sequence, 1), {metadata_for(sequence), &extras});

    ASSERT_TRUE(rings.receiver.peek(frame) && rings.receiver.take());
    FrameCopy copy;
    copy.assign(frame, frame.body());
    ASSERT_TRUE(is_whole(copy));
    ASSERT_TRUE(std::ranges::equal(copy.extras.lengths(), lengths));
    const OriginView origin = copy.extras.origin().value_or(OriginView{"none"});
    ASSERT_EQ(origin.stream, has_origin ? name : "none");
    ASSERT_EQ(origin.epoch, has_origin ? ~sequence : 0);
    ASSERT_EQ(origin.sequence, has_origin ? sequence : 0);
  }
}

TEST(Extras, AreLeftOutOnALinkOfTheFirstRelease) {
  Rings rings(1, 0);
  Extras extras;
  extras.assign(OriginView{"camera", 1, 2}, {});
  const std::vector<std::byte> metadata(256);
  rings.sender.push({.marks = abi::redelivered}, {metadata, &extras});
  const auto& entry = reinterpret_cast<abi::Entry&>(rings.bytes()[sizeof(abi::Link)]);
  // That release reads 15 bits as the metadata's size.
  EXPECT_EQ(entry.packed >> 16 & 0x7fff, 256U);
}

TEST(Extras, StayWithinTheLinkWhateverTheEntrySays) {
  Rings rings(1, 1);
  rings.sender.push({}, {});
  std::ranges::fill(rings.bytes().subspan(sizeof(abi::Link) + 8), std::byte{0xff});
  FrameCopy frame;
  ASSERT_TRUE(rings.receiver.peek(frame));
  EXPECT_EQ(frame.extras.lengths().size(), abi::max_lengths);
  EXPECT_EQ(frame.extras.origin().value_or(OriginView{}).stream.size(), abi::max_name_size);
}

}  // namespace
}  // namespace tensorheap::testing
