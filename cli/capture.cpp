#include <poll.h>
#include <sys/signalfd.h>

#include <charconv>
#include <csignal>

#include "capture/feed.hpp"
#include "error/fail.hpp"
#include "os/deadline.hpp"
#include "support/command.hpp"
#include "support/terminal.hpp"

namespace tensorheap::cli {
namespace {

Result<> parse_picture_size(const std::string& text, FormatWish& wish) {
  const char* last = text.data() + text.size();
  const char* cross = std::from_chars(text.data(), last, wish.width).ptr;
  const bool whole =
      (*cross == 'x' || *cross == 'X') && std::from_chars(cross + 1, last, wish.height).ptr == last;
  if (whole && wish.width != 0 && wish.height != 0) return {};
  return fail(Code::invalid_argument, quote(text), " is not a size in pixels, such as 1280x720");
}

Option number_option(std::string names, std::uint32_t& number, std::uint32_t least,
                     std::uint32_t most, std::string help) {
  const auto set = [&number, least, most](const std::string& text) -> Result<> {
    const char* last = text.data() + text.size();
    const auto [end, error] = std::from_chars(text.data(), last, number);
    if (error == std::errc() && end == last && number >= least && number <= most) return {};
    return fail(Code::invalid_argument, quote(text), " is not a number from ", least, " to ", most);
  };
  return {.names = std::move(names), .help = std::move(help), .value_name = "N", .set = set};
}

/// Readable once the user has asked the program to end.
Result<UniqueFd> watch_for_stop() {
  sigset_t signals{};
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, number);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  UniqueFd fd(signalfd(-1, &signals, SFD_CLOEXEC));
  if (!fd) return fail_errno("cannot watch for signals");
  return fd;
}

class Capture : public Command {
 public:
  void declare(Options& options) override {
    options.add("CAMERA", path_, "A V4L2 node, such as /dev/video0").value("FILE").required();
    options.add("--stream", stream_, "The stream to publish").value("NAME").required();
    options.add("--format", wish_.format, "A pixel format, MJPEG, or a V4L2 fourcc")
        .value("FORMAT");
    options.add(
        {.names = "--size",
         .help = "In pixels; the driver takes the nearest that it has",
         .value_name = "WxH",
         .set = [this](const std::string& text) { return parse_picture_size(text, wish_); }});
    options.add(number_option("--stride", wish_.stride, 1, 1U << 24, "Bytes per row to ask for"));
    options.add(number_option("--fps", fps_, 1, 100'000, "Frames per second to ask for"));
    options.add("--frames", frames_, "Finish the stream after this many frames");
    options.add("--subscribers", subscribers_, "Start once this many subscribers have joined");
    options.add("--heap", publish_.heap, "The heap to capture into").value("HEAP");
    options.add("--device", publish_.devices, "A configured device whose needs to meet")
        .value("NAME");
    options.add("--memory", memory_, "Whose buffers to capture into")
        .one_of({"auto", "stream", "driver"});
    options.add(number_option("--buffers", buffers_, 2, VIDEO_MAX_FRAME,
                              "Buffers for the driver: 4 of the stream's, or 16 of its own"));
    options.add("--timeout", timeout_, "Give up if the camera sends nothing for this long (10s)");
  }

  Result<int> run(const Context& context) override {
    TH_ASSIGN(Camera camera, Camera::open(path_));
    TH_ASSIGN(Client client, connect({.name = "capture", .dir = context.dir, .cache_bytes = 0}));
    TH_TRY(configure(camera, client));
    TH_ASSIGN(const std::unique_ptr<Feed> feed, open_feed(camera, client));
    const CameraFormat& format = camera.format();
    complain(concat("publishing ", format.name, ' ', format.width, 'x', format.height, " from ",
                    camera.name(), " as ", quote(stream_), ", in ", feed->heap(), " memory"));
    if (subscribers_ != 0) TH_TRY(feed->publisher().wait_for_subscribers(subscribers_));

    TH_ASSIGN(const UniqueFd stop, watch_for_stop());
    TH_TRY(camera.start());
    const Result<> outcome = pump(camera, *feed, stop.get());
    complain(concat("sent ", feed->sent(), " frames; the driver skipped ", feed->lost()));
    TH_TRY(outcome);
    camera.stop();
    // After a signal the subscribers wait instead, so that capture can be restarted under them.
    if (feed->sent() == frames_) feed->publisher().finish();
    return exit_ok;
  }

 private:
  Result<> configure(Camera& camera, Client& client) {
    TH_TRY(camera.set_format(wish_));
    const CameraFormat& format = camera.format();
    if (wish_.stride == 0 && !publish_.devices.empty() && !format.compressed()) {
      // Only the daemon knows the devices' needs, so let it lay one frame out.
      TH_ASSIGN(const Buffer sample,
                client.allocate(Image{format.name, format.width, format.height},
                                {.name = stream_, .devices = publish_.devices}));
      wish_.stride = static_cast<std::uint32_t>(std::get<Image>(sample.layout()).planes[0].stride);
      TH_TRY(camera.set_format(wish_));
    }
    if (wish_.width != 0 && (wish_.width != format.width || wish_.height != format.height)) {
      complain(concat("the driver chose ", format.width, 'x', format.height));
    }
    if (wish_.stride != 0 && wish_.stride != format.planes[0].stride) {
      complain(concat("the driver chose a stride of ", format.planes[0].stride));
    }
    if (fps_ == 0) return {};
    TH_ASSIGN(const std::uint32_t rate, camera.set_frame_rate(fps_));
    if (rate != fps_) complain(concat("the driver chose ", rate, " frames per second"));
    return {};
  }

  Result<std::unique_ptr<Feed>> open_feed(Camera& camera, Client& client) {
    const std::string memory = to_lower(memory_);
    if (memory != "driver") {
      PublishOptions options = publish_;
      options.hold = buffers_ != 0 ? buffers_ : 4;
      auto feed = Feed::into_stream_buffers(camera, client, stream_, options);
      if (feed || memory == "stream" || !publish_.heap.empty()) return feed;
      const Code code = feed.error().code;
      if (code != Code::unsupported && code != Code::no_suitable_heap && code != Code::system) {
        return feed;
      }
      complain(concat("using the driver's own buffers, because ", feed.error().message));
    } else if (!publish_.heap.empty()) {
      return fail(Code::invalid_argument, "--heap cannot be combined with --memory driver");
    }
    return Feed::into_driver_buffers(camera, client, stream_, publish_,
                                     buffers_ != 0 ? buffers_ : 16);
  }

  Result<> pump(const Camera& camera, Feed& feed, int stop) const {
    TH_ASSIGN(const int buffers_freed, feed.publisher().fd());
    Deadline silence(timeout_);
    while (feed.sent() != frames_) {
      TH_TRY(feed.top_up());
      std::array<pollfd, 3> events = {{{stop, POLLIN},
                                       {feed.queued() > 0 ? camera.fd() : -1, POLLIN},
                                       {feed.wants_buffers() ? buffers_freed : -1, POLLIN}}};
      const timespec patience = to_timespec(silence.remaining());
      if (ppoll(events.data(), events.size(), &patience, nullptr) < 0 && errno != EINTR) {
        return fail_errno("cannot wait for ", camera.name());
      }
      if (events[0].revents != 0) break;
      TH_ASSIGN(const bool delivered, events[1].revents != 0 ? feed.send_ready() : false);
      if (!delivered && !silence.passed()) continue;
      if (!delivered) TH_TRY(explain_silence(camera, feed));
      silence = Deadline(timeout_);
    }
    return {};
  }

  /// Fails if the camera is to blame. Subscribers that keep its buffers are waited for.
  static Result<> explain_silence(const Camera& camera, Feed& feed) {
    // Few drivers need more buffers than this to run.
    constexpr std::size_t enough = 3;
    if (feed.queued() >= enough || !feed.wants_buffers()) {
      return fail(Code::timeout, camera.name(),
                  " sends no frames. Check its cable and its source, ", "or raise --timeout");
    }
    if (const auto frame = feed.publisher().acquire(Timeout::zero()); !frame) {
      complain(concat("the camera is short of buffers: ", frame.error().message));
    }
    return {};
  }

  std::string path_;
  std::string stream_;
  FormatWish wish_;
  std::uint32_t fps_ = 0;
  std::optional<std::uint64_t> frames_;
  std::uint64_t subscribers_ = 0;
  PublishOptions publish_{.wait = Wait::sleep};
  std::string memory_ = "auto";
  std::uint32_t buffers_ = 0;
  Timeout timeout_ = std::chrono::seconds(10);
};

const Registration<Capture> capture_command({
    .name = "capture",
    .summary = "Publish a V4L2 camera as a stream, without a copy",
    .description =
        "The driver writes straight into the stream's buffers. Frames have the driver's own "
        "strides and timestamps.\n"
        "Where the machine has no dma-buf heap that the driver takes, the driver's own buffers "
        "become the stream's pool instead. That pool cannot grow, so it serves only as many "
        "subscribers as --buffers has room for.",
    .examples = {{"tensorheap capture /dev/video0 --stream camera",
                  "Publish the camera in its present format."},
                 {"tensorheap capture /dev/video0 --stream camera --format NV12 --size 1280x720 "
                  "--device npu",
                  "Capture into memory that the configured device npu can read."}},
});

}  // namespace
}  // namespace tensorheap::cli
