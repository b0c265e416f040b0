// Memory that was made elsewhere, and frames that are passed on.
#include <gmock/gmock.h>
#include <sys/mman.h>

#include "integration/devices/helpers.hpp"

namespace tensorheap::testing {
namespace {

using ::testing::HasSubstr;

class Import : public ::testing::Test {
 protected:
  std::vector<Buffer> import_pool(std::size_t count) {
    std::vector<Buffer> pool(count);
    for (Buffer& buffer : pool) {
      buffer = must(client_.import_fd(must(create_memfd("driver", 4096)).get(), small_image_));
    }
    return pool;
  }

  Publisher publish_pool(const std::vector<Buffer>& pool) {
    PublishOptions options;
    for (const Buffer& buffer : pool) options.pool.push_back(&buffer);
    return must(client_.publish("s", small_image_, options));
  }

  const Image small_image_{"GRAY8", 100, 10, {{0, 100}}};
  Daemon daemon_;
  Client client_ = daemon_.connect();
  Client other_ = daemon_.connect();
};

TEST_F(Import, APaddedFrameTravelsWithItsVisibleSizeStridesAndOffsets) {
  const Image padded{"NV12", 1920, 1080, {{0, 1984}, {1984 * 1088, 1984}}};
  const UniqueFd fd = must(create_memfd("decoder", 3'237'888));
  ASSERT_EQ(pwrite(fd.get(), "\x42", 1, 1984 * 1088 + 1984 * 539 + 1919), 1);
  const Buffer imported = must(client_.import_fd(fd.get(), padded));
  const Buffer opened = must(other_.open(must(imported.share())));
  EXPECT_EQ(opened.layout(), Layout(padded));
  EXPECT_EQ(inode_of(opened), inode_of(fd.get()));
  EXPECT_EQ(must(opened.read()).plane(1).row(539).back(), std::byte{0x42});
}

TEST_F(Import, ALayoutLargerThanItsFdIsRefused) {
  const UniqueFd fd = must(create_memfd("decoder", 1920 * 1080 * 3 / 2));
  const auto refused =
      client_.import_fd(fd.get(), Image{"NV12", 1920, 1080, {{0, 1984}, {1984 * 1088, 1984}}});
  EXPECT_THAT(message_of(refused), HasSubstr("3110400"));
}

TEST_F(Import, APlaneLargerThanItsOwnFdIsRefused) {
  const UniqueFd luma = must(create_memfd("luma", 4096));
  const UniqueFd chroma = must(create_memfd("chroma", 65536));
  const std::array fds{luma.get(), chroma.get()};
  EXPECT_FALSE(client_.import_fds(fds, Image{"NV12", 128, 64, {{0, 128}, {8192, 128}}}));
  ASSERT_EQ(pwrite(chroma.get(), "\x42", 1, 128), 1);
  const Buffer imported =
      must(client_.import_fds(fds, Image{"NV12", 64, 64, {{0, 64}, {128, 64}}}));
  const Buffer opened = must(other_.open(must(imported.share())));
  EXPECT_EQ(must(opened.read()).plane(1).data[0], std::byte{0x42});
  const FdLocation place = must(opened.locate(std::get<Image>(opened.layout()).planes[1].offset));
  EXPECT_EQ(inode_of(place.fd), inode_of(chroma.get()));
  EXPECT_EQ(place.offset, 128);
}

TEST_F(Import, AnFdThatCouldShrinkIsRefused) {
  const UniqueFd fd(memfd_create("unsealed", MFD_CLOEXEC));
  ASSERT_EQ(ftruncate(fd.get(), 4096), 0);
  EXPECT_THAT(message_of(client_.import_fd(fd.get(), Blob{4096})), HasSubstr("F_SEAL_SHRINK"));
}

TEST_F(Import, APoolsPublisherLearnsWhenEachBufferIsFreeAgain) {
  const auto pool = import_pool(4);
  Publisher publisher = publish_pool(pool);
  Subscriber subscriber = must(other_.subscribe("s", {.depth = 1, .hold = 1}));
  std::vector<OutgoingFrame> with_driver(pool.size());
  for (OutgoingFrame& frame : with_driver) {
    frame = must(publisher.acquire(patience));
    EXPECT_EQ(inode_of(frame), inode_of(pool[frame.index()]));
  }
  const std::size_t sent = with_driver[2].index();
  must(with_driver[2].send());
  Frame frame = must(subscriber.receive(patience));
  EXPECT_EQ(inode_of(frame), inode_of(pool[sent]));
  EXPECT_EQ(code_of(publisher.acquire(a_moment)), Code::timeout);
  frame.release();
  EXPECT_EQ(must(publisher.acquire(patience)).index(), sent);
}

TEST_F(Import, AFixedPoolRefusesASubscriberThatItCannotSuit) {
  const Publisher publisher = publish_pool(import_pool(8));
  EXPECT_THAT(message_of(other_.subscribe("s", {.needs = {.stride_alignment = 64}})),
              HasSubstr("64 bytes"));
  EXPECT_THAT(message_of(other_.subscribe("s", {.needs = {.contiguous = true}})),
              HasSubstr("contiguous"));
  EXPECT_FALSE(other_.subscribe("s", {.hold = 20}));
  EXPECT_EQ(message_of(other_.subscribe("s", {.needs = {.stride_alignment = 4}})), "no error");
}

TEST_F(Import, AForwardedFrameIsTheSameMemoryAndStaysOnLoanUntilItsLastReaderIsDone) {
  const auto pool = import_pool(5);
  Publisher camera = publish_pool(pool);
  Client viewer = daemon_.connect();
  Subscriber input = must(other_.subscribe("s", {.depth = 1, .hold = 1}));
  Publisher output = must(other_.publish("boxes", small_image_, {.forward_only = true}));
  Subscriber boxes = must(viewer.subscribe("boxes", {.depth = 1, .hold = 1}));
  send_filled(camera, 9, {.timestamp = 1234});
  std::vector<OutgoingFrame> all_the_others(pool.size() - 1);
  for (OutgoingFrame& other : all_the_others) other = must(camera.acquire(patience));

  Frame frame = must(input.receive(patience));
  const ino_t inode = inode_of(frame);
  must(output.forward(frame, {.metadata = std::as_bytes(std::span("cat"))}, patience));
  Frame forwarded = must(boxes.receive(patience));
  EXPECT_EQ(inode_of(forwarded), inode);
  EXPECT_EQ(last_byte(forwarded), 9);
  EXPECT_EQ(forwarded.timestamp(), 1234);
  EXPECT_STREQ(reinterpret_cast<const char*>(forwarded.metadata().data()), "cat");
  EXPECT_EQ(code_of(camera.acquire(a_moment)), Code::timeout);

  forwarded.release();
  // The next forward is what passes returned frames back.
  must(all_the_others[0].send());
  frame = must(input.receive(patience));
  must(output.forward(frame, {}, patience));
  EXPECT_EQ(inode_of(must(camera.acquire(patience))), inode);
}

TEST_F(Import, AnAttachmentIsMadeOnceAndDestroyedBeforeItsBufferIsUnmapped) {
  struct Witness : Attachment {
    Witness(const std::byte* data, int& seen) : data(data), seen(seen) {}
    ~Witness() override { seen = static_cast<int>(*data); }
    const std::byte* data;
    int& seen;
  };
  int made = 0;
  int seen = 0;
  Buffer buffer = must(client_.allocate(100));
  fill_with(buffer, 7);
  const auto make = [&] {
    ++made;
    return std::make_unique<Witness>(must(buffer.map()).data(), seen);
  };
  EXPECT_EQ(must(buffer.attachment(this, make)), must(buffer.attachment(this, make)));
  EXPECT_EQ(made, 1);
  buffer.release();
  client_.close();
  EXPECT_EQ(seen, 7);
}

}  // namespace
}  // namespace tensorheap::testing
