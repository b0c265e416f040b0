// `tensorheap capture` on vivid, whose picture is eight colour bars.
#include <linux/videodev2.h>

#include "system/vm/drivers.hpp"

namespace tensorheap::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int red_bar = 5;
constexpr int blue_bar = 6;

/// A sample from the middle of a bar, in the last row.
int sample(const ReadView& view, std::size_t plane, int bar, std::size_t channel) {
  const auto samples = view.plane(plane);
  const std::size_t column = samples.columns * (2 * bar + 1) / 16;
  return static_cast<int>(samples.row(samples.rows - 1)[column * samples.channels + channel]);
}

void expect_colour_bars(const Frame& frame) {
  const ReadView view = must(frame.read());
  const std::string& format = std::get<Image>(frame.layout()).format;
  if (format.find('R') != std::string::npos) {
    EXPECT_NEAR(sample(view, 0, red_bar, format.find('R')), 191, 2);
    EXPECT_NEAR(sample(view, 0, red_bar, format.find('G')), 0, 2);
    EXPECT_NEAR(sample(view, 0, blue_bar, format.find('B')), 191, 2);
    return;
  }
  // BT.601 values of the first and last pixels, which a wrong offset or stride would miss.
  const auto luma = view.plane(0);
  const auto last_row = luma.row(luma.rows - 1);
  EXPECT_NEAR(static_cast<int>(last_row.front()), 180, 2);
  EXPECT_NEAR(static_cast<int>(last_row[last_row.size() - luma.channels]), 16, 2);
  if (format == "YUYV") return;
  EXPECT_NEAR(sample(view, 1, blue_bar, 0), 212, 2);
  EXPECT_NEAR(format == "I420" ? sample(view, 2, red_bar, 0) : sample(view, 1, red_bar, 1), 212, 2);
}

class Capture : public InVm {
 protected:
  static std::string single_planar() { return find_video_node("vivid", V4L2_CAP_VIDEO_CAPTURE); }
  static std::string multi_planar() {
    return find_video_node("vivid", V4L2_CAP_VIDEO_CAPTURE_MPLANE);
  }

  /// Captures some frames, checks each, and gives each to `inspect`. Returns what was printed.
  static std::string capture(const Daemon& daemon, std::vector<std::string> arguments,
                             const std::function<void(const Frame&)>& inspect) {
    SCOPED_TRACE(join(arguments, " "));
    Client client = daemon.connect();
    Subscriber subscriber = must(client.subscribe("camera", {.policy = Policy::lossless}));
    arguments.insert(arguments.begin(),
                     {"capture", "--stream", "camera", "--frames", "12", "--size", "640x360"});
    std::int64_t previous = monotonic_ns();
    Cli cli(daemon, arguments);
    for (std::uint64_t sequence = 0; sequence < 12; ++sequence) {
      const auto frame = subscriber.receive(patience);
      if (!frame) throw std::runtime_error(frame.error().message + '\n' + cli.output());
      EXPECT_EQ(frame->sequence(), sequence);
      EXPECT_GT(frame->timestamp(), std::exchange(previous, frame->timestamp()));
      EXPECT_EQ(frame->timestamp() % 1000, 0) << "V4L2's timestamps are whole microseconds";
      expect_colour_bars(*frame);
      inspect(*frame);
    }
    EXPECT_EQ(code_of(subscriber.receive(patience)), Code::end_of_stream);
    EXPECT_TRUE(cli.process().passed()) << cli.output();
    return cli.output();
  }

  static auto exported_by(const std::string& driver) {
    return [driver](const Frame& frame) { EXPECT_THAT(exporter_of(frame), HasSubstr(driver)); };
  }
};

TEST_F(Capture, WritesIntoTheSystemHeapWithADevicesStride) {
  const Daemon& daemon = common_daemon();
  capture(daemon, {single_planar(), "--format", "nv12", "--device", "npu"}, [](const Frame& frame) {
    EXPECT_EQ(exporter_of(frame), "system");
    EXPECT_THAT(std::get<Image>(frame.layout()).planes,
                ElementsAre(Plane{0, 768}, Plane{768 * 360, 768}));
  });
}

TEST_F(Capture, WritesIntoUdmabufAndDrmBuffersThroughBothApis) {
  const Daemon& daemon = common_daemon();
  capture(daemon, {multi_planar(), "--format", "I420", "--heap", "udmabuf", "--stride", "704"},
          exported_by("udmabuf"));
  capture(daemon, {single_planar(), "--format", "BGRA", "--heap", "drm:card0"}, exported_by("drm"));
}

TEST_F(Capture, UsesTheDriversOwnBuffersForSeparatePlanesOrWithoutAHeap) {
  const Daemon daemon(
      "[heaps]\n'dma:system'.enabled = false\n"
      "'dma:reserved'.enabled = false\nudmabuf.enabled = false\n"
      "'drm:card0'.enabled = false\n'drm:card1'.enabled = false");
  EXPECT_THAT(capture(daemon, {single_planar(), "--format", "YUYV"}, exported_by("videobuf2")),
              HasSubstr("using the driver's own buffers"));
  // vivid starts this format's first plane 128 bytes into its memory.
  capture(daemon, {multi_planar(), "--format", "NM16"}, [](const Frame& frame) {
    const auto& planes = std::get<Image>(frame.layout()).planes;
    EXPECT_EQ(planes[0].offset, 128);
    EXPECT_NE(must(frame.locate(planes[0].offset)).fd, must(frame.locate(planes[1].offset)).fd);
  });
}

TEST_F(Capture, LetsGoOfBuffersThatLeaveThePoolAndEndsCleanlyOnASignal) {
  const Daemon& daemon = common_daemon();
  Cli cli(daemon, {"capture", single_planar(), "--stream", "camera", "--size", "320x180",
                   "--format", "RGB"});
  Client client = daemon.connect();
  Subscriber steady = must(client.subscribe("camera", {.depth = 1, .hold = 1}));
  expect_colour_bars(must(steady.receive(patience)));
  const int before = dma_bufs_in_kernel();
  {
    Client visitor = daemon.connect();
    const Subscriber never_reads = must(visitor.subscribe("camera", {.depth = 10}));
    EXPECT_TRUE(eventually([&] { return steady.receive(patience) && never_reads.dropped() > 4; }));
    EXPECT_GT(dma_bufs_in_kernel(), before);
  }
  EXPECT_TRUE(
      eventually([&] { return steady.receive(patience) && dma_bufs_in_kernel() == before; }));

  Cli second(daemon, {"capture", single_planar(), "--stream", "other"});
  EXPECT_FALSE(second.process().passed());
  EXPECT_THAT(second.output(), HasSubstr("in use by another program"));
  Cli wrong(daemon, {"capture", multi_planar(), "--stream", "other", "--format", "MJPEG"});
  EXPECT_FALSE(wrong.process().passed());
  EXPECT_THAT(wrong.output(), HasSubstr("Use one of: NV12, YUYV"));

  kill(cli.process().pid(), SIGINT);
  EXPECT_TRUE(cli.process().passed()) << cli.output();
}

}  // namespace
}  // namespace tensorheap::testing
