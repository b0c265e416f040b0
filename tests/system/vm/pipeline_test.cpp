// Three processes and two drivers: vivid captures, vim2m mirrors each frame as an NPU would read
// it, and this process checks every pixel.
#include <fcntl.h>
#include <linux/videodev2.h>

#include <filesystem>
#include <map>
#include <set>

#include "system/vm/drivers.hpp"

namespace tensorheap::testing {
namespace {

using Pipeline = OnFullKernel;

constexpr std::uint32_t frame_width = 640;
constexpr std::uint32_t frame_height = 360;
constexpr std::uint64_t frame_count = 300;

class Vim2m {
 public:
  Vim2m() : node_(open(find_video_node("vim2m", V4L2_CAP_VIDEO_M2M).c_str(), O_RDWR | O_CLOEXEC)) {
    constexpr std::uint32_t transaction_ms = V4L2_CID_USER_BASE + 0x1000;
    for (v4l2_control control :
         {v4l2_control{V4L2_CID_HFLIP, 1}, v4l2_control{transaction_ms, 1}}) {
      must_ioctl(node_.get(), VIDIOC_S_CTRL, &control);
    }
    for (const std::uint32_t type : queues) {
      v4l2_format format{.type = type,
                         .fmt = {.pix = {frame_width, frame_height, V4L2_PIX_FMT_RGB24}}};
      must_ioctl(node_.get(), VIDIOC_S_FMT, &format);
      v4l2_requestbuffers request{.count = 1, .type = type, .memory = V4L2_MEMORY_DMABUF};
      must_ioctl(node_.get(), VIDIOC_REQBUFS, &request);
    }
    for (const std::uint32_t type : queues) must_ioctl(node_.get(), VIDIOC_STREAMON, &type);
  }

  void mirror(int from, int to) const {
    for (const unsigned long request : {VIDIOC_QBUF, VIDIOC_DQBUF}) {
      for (const std::uint32_t type : queues) {
        v4l2_buffer buffer{.type = type,
                           .bytesused = frame_width * frame_height * 3,
                           .memory = V4L2_MEMORY_DMABUF};
        buffer.m.fd = type == V4L2_BUF_TYPE_VIDEO_OUTPUT ? from : to;
        must_ioctl(node_.get(), request, &buffer);
      }
    }
  }

 private:
  static constexpr std::array<std::uint32_t, 2> queues = {V4L2_BUF_TYPE_VIDEO_OUTPUT,
                                                          V4L2_BUF_TYPE_VIDEO_CAPTURE};
  UniqueFd node_;
};

/// Sends each result with the inode of the buffer that the driver read.
void run_mirror_stage(const Daemon& daemon) {
  Client client = daemon.connect({.name = "vim2m"});
  const Vim2m device;
  Publisher output = must(
      client.publish("mirrored", Image{"RGB", frame_width, frame_height}, {.devices = {"vim2m"}}));
  must(output.wait_for_subscribers(1, patience));
  Subscriber input =
      must(client.subscribe("camera", {.policy = Policy::lossless, .devices = {"vim2m"}}));
  for (std::uint64_t count = 0; count < frame_count; ++count) {
    const Frame frame = must(input.receive(patience));
    OutgoingFrame result = must(output.acquire(patience));
    device.mirror(must(frame.fd()), must(result.fd()));
    const ino_t inode = inode_of(frame);
    ASSERT_FALSE(count % 50 == 0 && is_mapped_here(inode));
    must(result.send({.metadata = std::as_bytes(std::span(&inode, 1))}));
  }
  EXPECT_THAT(take_syncs(), ::testing::IsEmpty());
  output.finish();
}

std::set<ino_t> inodes_open_in(pid_t pid) {
  std::set<ino_t> inodes;
  for (const auto& entry : std::filesystem::directory_iterator(concat("/proc/", pid, "/fd"))) {
    struct stat status{};
    if (stat(entry.path().c_str(), &status) == 0) inodes.insert(status.st_ino);
  }
  return inodes;
}

bool mirrors(const std::byte* picture, const std::byte* mirrored) {
  constexpr std::size_t row = frame_width * 3;
  // Most rows of the bars are like the one above, and emulated loops are slow.
  for (std::size_t start = 0; start < row * frame_height; start += row) {
    const auto repeats = [&](const std::byte* data) {
      return std::memcmp(data + start, data + start - row, row) == 0;
    };
    if (start > 0 && repeats(picture) && repeats(mirrored)) continue;
    for (std::size_t x = 0; x < row; x += 3) {
      if (std::memcmp(picture + start + x, mirrored + start + row - 3 - x, 3) != 0) return false;
    }
  }
  return true;
}

TEST_F(Pipeline, VividToVim2mToAReaderWithoutACopy) {
  const Daemon daemon("devices.vim2m = { contiguous = true, packed_rows = true }");
  OtherProcess stage([&] { run_mirror_stage(daemon); });
  Cli capture(daemon, {"capture", find_video_node("vivid", V4L2_CAP_VIDEO_CAPTURE), "--stream",
                       "camera", "--format", "RGB", "--size", "640x360", "--fps", "30", "--device",
                       "vim2m", "--frames", concat(frame_count), "--subscribers", "2"});
  Client client = daemon.connect();
  Subscriber pictures = must(client.subscribe("camera", {.policy = Policy::lossless}));
  Subscriber results = must(client.subscribe("mirrored", {.policy = Policy::lossless}));

  std::set<ino_t> seen;
  std::map<ino_t, std::vector<std::byte>> last_contents;
  for (std::uint64_t sequence = 0; sequence < frame_count; ++sequence) {
    SCOPED_TRACE(concat("frame ", sequence, '\n', capture.output()));
    const Frame picture = must(pictures.receive(patience));
    const Frame result = must(results.receive(patience));
    ASSERT_EQ(picture.sequence(), sequence);
    ASSERT_EQ(exporter_of(picture), "reserved");
    const ino_t inode = inode_of(picture);
    ASSERT_EQ(std::memcmp(result.metadata().data(), &inode, sizeof inode), 0);
    if (seen.insert(inode).second && sequence + 20 < frame_count) {
      ASSERT_TRUE(inodes_open_in(capture.process().pid()).contains(inode));
    }

    const ReadView view = must(picture.read());
    ASSERT_TRUE(mirrors(view.data(), must(result.read()).data()));
    const auto last_row = view.plane(0).row(frame_height - 1);
    ASSERT_TRUE(last_row.front() == std::byte{191} && last_row.back() == std::byte{0});
    // vivid prints a counter on each frame, so a buffer that it has not refilled would show. Two
    // neighbouring frames can be equal: on a busy host it sometimes draws one count twice.
    std::vector<std::byte>& previous = last_contents[inode];
    ASSERT_TRUE(previous.empty() || std::memcmp(previous.data(), view.data(), view.size()) != 0);
    previous.assign(view.data(), view.data() + view.size());
  }
  EXPECT_LE(seen.size(), 16);
  EXPECT_TRUE(stage.passed());
  EXPECT_TRUE(capture.process().passed()) << capture.output();
}

}  // namespace
}  // namespace tensorheap::testing
