// The ahwb heap, on the stand-in for libnativewindow.so.
#include <gmock/gmock.h>
#include <sys/socket.h>

#include "helpers.hpp"
#include "support/android/stand_in.hpp"

namespace tensorheap::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr std::uint64_t sampled = 1 << 8;

class Ahwb : public ::testing::Test {
 protected:
  void TearDown() override { EXPECT_EQ(live_hardware_buffers(), 0); }

  Result<heaps::Allocation> allocate(const Layout& layout, const Needs& needs) {
    return heap_->allocate({"", 1 << 20, value_of(complete(layout)), needs});
  }

  std::vector<Plane> planes_of(const Image& image) {
    const auto allocation = value_of(allocate(image, {.ahwb_usage = sampled}));
    EXPECT_EQ(byte_size(allocation.layout.value()), allocation.memory.size());
    return std::get<Image>(allocation.layout.value()).planes;
  }

  static long ask(const char* question, const heaps::Allocation& allocation) {
    return ask_stand_in("libnativewindow.so", question, allocation.memory.hardware_buffer().get());
  }

 private:
  std::unique_ptr<heaps::Heap> heap_ = find_heap("ahwb");
};

TEST_F(Ahwb, UsageBitsComeFromTheNeeds) {
  const auto usage = [&](const Needs& needs) {
    return ask("stand_in_usage", value_of(allocate(Blob{1}, needs)));
  };
  EXPECT_EQ(usage({}), 0x33);
  EXPECT_EQ(usage({.cpu = CpuAccess::read}), 0x23);
  EXPECT_EQ(usage({.cpu = CpuAccess::write, .ahwb_usage = 1 << 24}), 0x1000032);
  EXPECT_EQ(usage({.cpu = CpuAccess::none}), 0);
  EXPECT_EQ(usage({.ahwb_usage = 1 << 14}), 0x4000);
}

TEST_F(Ahwb, AnImageIsABlobUnlessItsUsageRulesThatOut) {
  const auto blob = value_of(allocate(Image{"BGR", 99, 9}, {}));
  EXPECT_EQ(ask("stand_in_format", blob), 0x21);
  EXPECT_FALSE(blob.layout);
  EXPECT_EQ(
      ask("stand_in_format", value_of(allocate(Image{"RGBA", 99, 9}, {.ahwb_usage = sampled}))), 1);
}

TEST_F(Ahwb, AnImageReportsTheAllocatorsOwnPlanes) {
  EXPECT_THAT(planes_of({"RGB", 100, 10}), ElementsAre(Plane{0, 384}));
  EXPECT_THAT(planes_of({"GRAY8", 100, 10}), ElementsAre(Plane{0, 128}));
  EXPECT_THAT(planes_of({"NV12", 100, 10}), ElementsAre(Plane{0, 128}, Plane{4096, 128}));
  EXPECT_THAT(planes_of({"P010", 100, 10}), ElementsAre(Plane{0, 256}, Plane{8192, 256}));
}

TEST_F(Ahwb, WhatTheAllocatorCannotGiveIsRefused) {
  const auto refusal = [&](const Layout& layout, bool packed = false) {
    return allocate(layout, {.packed_rows = packed, .ahwb_usage = sampled}).error().message;
  };
  EXPECT_THAT(refusal(Image{"NV21", 100, 10}), HasSubstr("as NV12, not NV21"));
  EXPECT_THAT(refusal(Image{"NV12", 101, 10}), HasSubstr("101x10"));
  EXPECT_THAT(refusal(Image{"YUYV", 100, 10}), HasSubstr("no image format for YUYV"));
  EXPECT_THAT(refusal(Image{"RGB", 100, 10}, true), HasSubstr("does not give packed rows"));
  EXPECT_THAT(refusal(Image{"RGB", UpTo{100}, 10}), HasSubstr("an image of one size"));
  EXPECT_THAT(refusal(record({{"a", Image{"RGB", 100, 10}}})), HasSubstr("is for images"));
  EXPECT_THAT(refusal(Blob{100}), HasSubstr("is for images"));
}

TEST_F(Ahwb, GrallocsOwnCodesAreUnderstood) {
  EXPECT_EQ(allocate(Image{"NV12", 64, 9000}, {.ahwb_usage = sampled}).error().code,
            Code::exhausted);
  EXPECT_EQ(allocate(Image{"NV12", 63, 10}, {.ahwb_usage = sampled}).error().code,
            Code::unsupported);
}

TEST_F(Ahwb, ABufferWithoutCpuAccessCannotBeLocked) {
  const auto allocation = value_of(allocate(Blob{1}, {.cpu = CpuAccess::none}));
  EXPECT_THAT(allocation.memory.hardware_buffer().lock(false).error().message,
              HasSubstr("CPU access"));
}

TEST_F(Ahwb, AParcelIsUnpackedOnceAndAForeignSocketNeverBlocks) {
  const UniqueFd parcel = value_of(value_of(allocate(Blob{1}, {})).memory.hardware_buffer().pack());
  EXPECT_EQ(value_of(HardwareBuffer::unpack(parcel.get())).size(), 1 << 20);
  EXPECT_FALSE(HardwareBuffer::unpack(parcel.get()));

  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()), 0);
  const UniqueFd reader(ends[0]);
  const UniqueFd writer(ends[1]);
  EXPECT_FALSE(HardwareBuffer::unpack(reader.get()));
  ASSERT_EQ(write(writer.get(), "junk", 4), 4);
  EXPECT_FALSE(HardwareBuffer::unpack(reader.get()));
}

}  // namespace
}  // namespace tensorheap::testing
