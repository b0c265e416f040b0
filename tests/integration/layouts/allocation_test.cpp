// Buffers that are records, empty, or of a size that may vary.
#include <gmock/gmock.h>
#include <unistd.h>

#include "memory/memory.hpp"
#include "support/daemon.hpp"

namespace tensorheap::testing {
namespace {

class NewLayouts : public ::testing::Test {
 protected:
  Daemon daemon;
  Client client = daemon.connect();
  const Tensor boxes{{UpTo{100}, 6}, DType::float32};
  const Layout result = record({{"boxes", boxes}, {"mask", Image{"GRAY8", 30, 20}}});
};

TEST_F(NewLayouts, AnEmptyTensorIsABufferOfNoBytes) {
  Buffer buffer = must(client.allocate(Tensor{{0, 6}, DType::float32}));
  EXPECT_EQ(buffer.size(), 0);
  EXPECT_EQ(buffer.used(), 0);
  EXPECT_TRUE(must(buffer.write()).as<float>().empty());
  const Buffer opened = must(daemon.connect().open(must(buffer.share())));
  EXPECT_EQ(to_string(opened.layout()), "float32[0,6]");
}

TEST_F(NewLayouts, ABufferWithBoundsIsAtItsLargest) {
  const Buffer buffer = must(client.allocate(boxes));
  EXPECT_EQ(buffer.layout(), Layout(Tensor{{100, 6}, DType::float32, {24, 4}}));
  EXPECT_EQ(buffer.bounds(), must(complete(boxes)));
  EXPECT_EQ(buffer.size(), 2400);
}

TEST_F(NewLayouts, ARecordIsSharedWithItsFieldsAndOutlastsARestart) {
  const Needs needs{.address_alignment = 4096, .stride_alignment = 64};
  Buffer buffer = must(client.allocate(result, {.needs = needs}));
  {
    const WriteView view = must(buffer.write());
    must(view.field("boxes")).as<float>()[599] = 1.5;
    must(view.field("mask")).plane(0).row(19)[29] = std::byte{7};
  }
  const std::string token = must(buffer.share());
  daemon.crash();

  Client other = daemon.connect();
  const Buffer opened = must(other.open(token));
  EXPECT_EQ(opened.bounds(), buffer.bounds());
  const ReadView view = must(opened.read());
  EXPECT_EQ(must(view.field("boxes")).as<float>().back(), 1.5);
  EXPECT_EQ(view.bytes()[4096 + 19 * 64 + 29], std::byte{7});
  EXPECT_EQ(must(view.field("mask")).plane(1).data, nullptr);
  EXPECT_EQ(code_of(view.field("labels")), Code::not_found);
}

TEST_F(NewLayouts, TheCacheGivesEachReuseItsOwnLayout) {
  const std::string number = must(client.allocate(result)).id();
  int reuses = 0;
  for (const Layout& layout : {result, Layout(Blob{3000}), Layout(boxes), Layout(Tensor{{0}}),
                               Layout(Image{"NV12", UpTo{8}, 8}), result}) {
    const Buffer buffer = must(client.allocate(layout));
    EXPECT_EQ(buffer.id(), number + '.' + std::to_string(++reuses));
    EXPECT_EQ(buffer.bounds(), must(complete(layout)));
    EXPECT_EQ(buffer.layout(), largest(buffer.bounds()));
    EXPECT_EQ(must(buffer.read()).size(), byte_size(buffer.layout()));
  }
}

TEST_F(NewLayouts, AKeptRecordIsOpenedOnlyAsThatRecord) {
  must(must(client.keep("result", result)).commit());
  EXPECT_FALSE(must(client.keep("result", result)).created());
  EXPECT_EQ(code_of(client.keep("result", Blob{byte_size(must(complete(result)))})),
            Code::layout_mismatch);
}

TEST_F(NewLayouts, MemoryIsImportedAsARecordIfItHasRoom) {
  const UniqueFd memory = must(create_memfd("imported", 4096));
  const std::array fds{memory.get()};
  EXPECT_EQ(must(client.import_fds(fds, result)).bounds(), must(complete(result)));
  EXPECT_EQ(code_of(client.import_fds(fds, Tensor{{UpTo{4097}}})), Code::layout_mismatch);
}

TEST_F(NewLayouts, ARegionHasOneFixedSize) {
  Buffer buffer = must(client.allocate(1 << 20));
  EXPECT_EQ(code_of(buffer.set_regions({{"a", 0, boxes}})), Code::invalid_argument);
  EXPECT_EQ(code_of(buffer.set_regions({{"a", 0, largest(result)}})), Code::invalid_argument);
}

}  // namespace
}  // namespace tensorheap::testing
