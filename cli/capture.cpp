#include <poll.h>

#include <charconv>

#include "capture/camera_publisher.hpp"
#include "error/fail.hpp"
#include "os/deadline.hpp"
#include "support/options.hpp"
#include "support/stop_signal.hpp"
#include "support/terminal.hpp"

namespace tensorheap::cli {
namespace {

Result<> parse_picture_size(const std::string& text, FormatRequest& wanted) {
  const char* last = text.data() + text.size();
  const char* cross = std::from_chars(text.data(), last, wanted.width).ptr;
  const bool whole = (*cross == 'x' || *cross == 'X') &&
                     std::from_chars(cross + 1, last, wanted.height).ptr == last;
  if (whole && wanted.width != 0 && wanted.height != 0) return {};
  return fail(Code::invalid_argument, quote(text), " is not a size in pixels, such as 1280x720");
}

void add_within(CLI::App& app, const std::string& names, std::uint32_t& number, std::uint32_t least,
                std::uint32_t most, const std::string& help) {
  const auto set = [&number, least, most](const std::string& text) -> Result<> {
    const std::uint64_t value = parse_whole_number(text).value_or(0);
    number = static_cast<std::uint32_t>(value);
    if (value >= least && value <= most) return {};
    return fail(Code::invalid_argument, quote(text), " is not a number from ", least, " to ", most);
  };
  add_parsed(app, names, "N", set, help);
}

class Capture : public Command {
 public:
  void declare(CLI::App& app) override {
    app.add_option("CAMERA", path_, "A V4L2 node, such as /dev/video0")
        ->type_name("FILE")
        ->required();
    app.add_option("--stream", stream_, "The stream to publish")->type_name("NAME")->required();
    app.add_option("--format", wanted_.format, "A pixel format, MJPEG, or a V4L2 fourcc")
        ->type_name("FORMAT");
    add_parsed(
        app, "--size", "WxH",
        [this](const std::string& text) { return parse_picture_size(text, wanted_); },
        "In pixels; the driver takes the nearest that it has");
    add_within(app, "--stride", wanted_.stride, 1, 1U << 24, "Bytes per row to ask for");
    add_within(app, "--fps", fps_, 1, 100'000, "Frames per second to ask for");
    add_number(app, "--frames", frames_, "Finish the stream after this many frames");
    add_number(app, "--subscribers", subscribers_, "Start once this many subscribers have joined");
    app.add_option("--heap", publish_.heap, "The heap to capture into")->type_name("HEAP");
    app.add_option("--device", publish_.devices, "A configured device whose needs to meet")
        ->type_name("NAME");
    app.add_option("--memory", memory_, "Whose buffers to capture into")
        ->transform(one_of({"auto", "stream", "driver"}));
    app.add_flag("--contiguous", driver_memory_.contiguous,
                 "The driver's own buffers are contiguous");
    app.add_flag("--below-4gib", driver_memory_.below_4gib,
                 "The driver's own buffers are below 4 GiB");
    add_within(app, "--buffers", buffers_, 2, VIDEO_MAX_FRAME,
               "Buffers for the driver: 4 of the stream's, or 16 of its own");
    add_time(app, "--timeout", timeout_, "Give up if the camera sends nothing for this long (10s)");
  }

  Result<int> run(const Context& context) override {
    TH_ASSIGN(Camera camera, Camera::open(path_));
    TH_ASSIGN(Client client, connect({.name = "capture", .dir = context.dir, .cache_bytes = 0}));
    Result<> outcome = publish(camera, client);
    while (!outcome && std::exchange(source_changed_, false)) {
      print_diagnostic(outcome.error().message);
      outcome = publish_once_there_is_a_signal(camera, client);
    }
    TH_TRY(outcome);
    return exit_ok;
  }

 private:
  /// Until the end, or until the source changes.
  Result<> publish(Camera& camera, Client& client) {
    TH_TRY(configure(camera, client));
    TH_ASSIGN(const std::unique_ptr<CameraPublisher> capture, open_publisher(camera, client));
    const CameraFormat& format = camera.format();
    print_diagnostic(concat("publishing ", format.name, ' ', format.width, 'x', format.height,
                            " from ", camera.name(), " as ", quote(stream_), ", in ",
                            capture->heap(), " memory"));
    if (!stop_) {
      if (subscribers_ != 0) TH_TRY(capture->publisher().wait_for_subscribers(subscribers_));
      TH_ASSIGN(stop_, watch_for_stop());
    }
    TH_TRY(camera.start());
    const Result<> outcome = capture_frames(camera, *capture);
    print_diagnostic(
        concat("sent ", capture->sent(), " frames; the driver skipped ", capture->lost()));
    if (frames_) *frames_ -= capture->sent();
    TH_TRY(outcome);
    camera.stop();
    // After a signal the stream is not ended, so that its subscribers wait for a restarted capture.
    if (frames_ == 0U) capture->publisher().finish();
    return {};
  }

  /// A source that changes its mode has no signal for a while.
  Result<> publish_once_there_is_a_signal(Camera& camera, Client& client) {
    for (const Deadline deadline(timeout_); !deadline.passed() && !camera.set_format(wanted_);) {
      if (Deadline(std::chrono::milliseconds(100)).poll(stop_.get())) return {};
    }
    return publish(camera, client);
  }

  Result<> configure(Camera& camera, Client& client) {
    FormatRequest wanted = wanted_;
    TH_TRY(camera.set_format(wanted));
    const CameraFormat& format = camera.format();
    if (wanted.stride == 0 && !publish_.devices.empty() && !format.compressed()) {
      // Only the daemon knows the devices' needs, so let it lay one frame out.
      const auto sample = client.allocate(Image{format.name, format.width, format.height},
                                          {.name = stream_, .devices = publish_.devices});
      // Without a heap for them, the driver's own buffers may still suit them.
      if (!sample && sample.error().code != Code::no_suitable_heap) return Failure(sample.error());
      if (sample) {
        wanted.stride =
            static_cast<std::uint32_t>(std::get<Image>(sample->layout()).planes[0].stride);
        TH_TRY(camera.set_format(wanted));
      }
    }
    if (wanted.width != 0 && (wanted.width != format.width || wanted.height != format.height)) {
      print_diagnostic(concat("the driver chose ", format.width, 'x', format.height));
    }
    if (wanted.stride != 0 && wanted.stride != format.planes[0].stride) {
      print_diagnostic(concat("the driver chose a stride of ", format.planes[0].stride));
    }
    if (fps_ == 0) return {};
    TH_ASSIGN(const std::uint32_t rate, camera.set_frame_rate(fps_));
    if (rate != fps_) print_diagnostic(concat("the driver chose ", rate, " frames per second"));
    return {};
  }

  Result<std::unique_ptr<CameraPublisher>> open_publisher(Camera& camera, Client& client) {
    const std::string memory = to_lower(memory_);
    if (memory != "driver") {
      PublishOptions options = publish_;
      options.hold = buffers_ != 0 ? buffers_ : 4;
      auto capture = CameraPublisher::into_stream_buffers(camera, client, stream_, options);
      if (capture || memory == "stream" || !publish_.heap.empty()) return capture;
      const Code code = capture.error().code;
      if (code != Code::unsupported && code != Code::no_suitable_heap && code != Code::system) {
        return capture;
      }
      print_diagnostic(concat("using the driver's own buffers, because ", capture.error().message));
    } else if (!publish_.heap.empty()) {
      return fail(Code::invalid_argument, "--heap cannot be combined with --memory driver");
    }
    auto capture = CameraPublisher::into_driver_buffers(
        camera, client, stream_, publish_, buffers_ != 0 ? buffers_ : 16, driver_memory_);
    if (capture || capture.error().code != Code::conflict) return capture;
    return fail(Code::conflict, capture.error().message, ". If the driver's buffers are ",
                "contiguous or below 4 GiB, say so with --contiguous or --below-4gib");
  }

  Result<> capture_frames(Camera& camera, CameraPublisher& capture) {
    TH_ASSIGN(const int buffers_freed, capture.publisher().fd());
    Deadline frame_deadline(timeout_);
    Deadline next_report(Timeout::zero());
    std::uint64_t reported = 0;
    while (capture.sent() != frames_) {
      TH_TRY(capture.queue_free_buffers());
      std::array<pollfd, 3> events = {{{stop_.get(), POLLIN},
                                       {capture.queued() > 0 ? camera.fd() : -1, POLLIN | POLLPRI},
                                       {capture.wants_buffers() ? buffers_freed : -1, POLLIN}}};
      const timespec time_left = to_timespec(frame_deadline.remaining());
      if (ppoll(events.data(), events.size(), &time_left, nullptr) < 0 && errno != EINTR) {
        return fail_errno("cannot wait for ", camera.name());
      }
      if (events[0].revents != 0) break;
      if ((events[1].revents & POLLPRI) != 0) {
        Result<> same = camera.check_source();
        source_changed_ = !same;
        TH_TRY(same);
      }
      TH_ASSIGN(const bool delivered, events[1].revents != 0 ? capture.send_ready() : false);
      if (capture.lost() > reported && next_report.passed()) {
        reported = capture.lost();
        print_diagnostic(concat("the driver has skipped ", reported, " frames so far"));
        next_report = Deadline(std::chrono::seconds(10));
      }
      if (!delivered && !frame_deadline.passed()) continue;
      if (!delivered) TH_TRY(check_stall(camera, capture));
      frame_deadline = Deadline(timeout_);
    }
    return {};
  }

  /// No frame has come in time. That is an error if the camera has enough buffers; if subscribers
  /// hold them, it is only reported.
  static Result<> check_stall(const Camera& camera, CameraPublisher& capture) {
    // Few drivers need more buffers than this to run.
    constexpr std::size_t enough = 3;
    if (capture.queued() >= enough || !capture.wants_buffers()) {
      return fail(Code::timeout, camera.name(),
                  " sends no frames. Check its cable and its source, ", "or raise --timeout");
    }
    if (const auto frame = capture.publisher().acquire(Timeout::zero()); !frame) {
      print_diagnostic(concat("the camera is short of buffers: ", frame.error().message));
    }
    return {};
  }

  std::string path_;
  std::string stream_;
  FormatRequest wanted_;
  std::uint32_t fps_ = 0;
  std::optional<std::uint64_t> frames_;
  std::uint64_t subscribers_ = 0;
  PublishOptions publish_{.wait = Wait::sleep};
  std::string memory_ = "auto";
  ImportOptions driver_memory_;
  std::uint32_t buffers_ = 0;
  UniqueFd stop_;
  bool source_changed_ = false;
  Timeout timeout_ = std::chrono::seconds(10);
};

const Registration<Capture> capture_command({
    .name = "capture",
    .summary = "Publish a V4L2 camera as a stream, without a copy",
    .description =
        "The driver writes straight into the stream's buffers. Frames have the driver's own "
        "strides, color and timestamps.\n"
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
