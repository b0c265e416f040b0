// libcamera's first camera writes NV12 straight into the buffers of the stream "camera".
//
//   example_libcamera FRAMES [HEAP]
#include <libcamera/libcamera.h>

#include <atomic>
#include <tensorheap/tensorheap.hpp>

#include "../pool/must.hpp"

namespace {

namespace th = tensorheap;

constexpr unsigned pool_size = 6;

void require(bool holds, const char* problem) {
  if (holds) return;
  std::fprintf(stderr, "%s\n", problem);
  std::exit(EXIT_FAILURE);
}

th::Image layout_of(const libcamera::StreamConfiguration& stream) {
  using libcamera::ColorSpace;
  const auto [width, height] = stream.size;
  th::Image image{"NV12",
                  width,
                  height,
                  {{0, stream.stride}, {std::uint64_t{stream.stride} * height, stream.stride}}};
  if (const auto& space = stream.colorSpace) {
    image.color = space->ycbcrEncoding == ColorSpace::YcbcrEncoding::Rec709    ? th::Color::bt709
                  : space->ycbcrEncoding == ColorSpace::YcbcrEncoding::Rec2020 ? th::Color::bt2020
                                                                               : th::Color::bt601;
    image.full_range = space->range == ColorSpace::Range::Full;
  }
  return image;
}

/// One buffer of the pool, as each library knows it.
struct Slot {
  th::Buffer buffer;
  std::unique_ptr<libcamera::FrameBuffer> target;
  std::unique_ptr<libcamera::Request> request;
  /// Held while the camera has the buffer.
  th::OutgoingFrame frame;
};

std::unique_ptr<libcamera::FrameBuffer> target_in(const th::Buffer& buffer) {
  const libcamera::SharedFD fd(static_cast<const int&>(must(buffer.fd())));
  std::vector<libcamera::FrameBuffer::Plane> planes;
  for (const th::PlaneGeometry& plane : th::plane_geometry(std::get<th::Image>(buffer.layout()))) {
    planes.push_back({fd, static_cast<unsigned>(plane.offset),
                      static_cast<unsigned>(plane.stride * plane.rows)});
  }
  return std::make_unique<libcamera::FrameBuffer>(planes);
}

void capture(libcamera::Camera& camera, int frames, const std::string& heap) {
  const auto settings = camera.generateConfiguration({libcamera::StreamRole::Viewfinder});
  libcamera::StreamConfiguration& stream = settings->at(0);
  stream.pixelFormat = libcamera::formats::NV12;
  stream.bufferCount = pool_size;
  settings->validate();
  require(stream.pixelFormat == libcamera::formats::NV12, "the camera has no NV12");
  require(camera.acquire() == 0 && camera.configure(settings.get()) == 0, "the camera is in use");

  th::Client client = must(th::connect());
  const th::Image layout = layout_of(stream);
  std::vector<Slot> slots(pool_size);
  th::PublishOptions options;
  for (Slot& slot : slots) {
    slot.buffer = must(client.allocate(layout, {.heap = heap, .needs = {.dma_buf = heap.empty()}}));
    slot.target = target_in(slot.buffer);
    slot.request = camera.createRequest(options.pool.size());
    slot.request->addBuffer(stream.stream(), slot.target.get());
    options.pool.push_back(&slot.buffer);
  }
  th::Publisher publisher = must(client.publish("camera", layout, options));
  must(publisher.wait_for_subscribers(1));

  // This runs on libcamera's thread.
  std::atomic<int> pending = frames;
  camera.requestCompleted.connect(&camera, [&](libcamera::Request* request) {
    Slot& slot = slots[request->cookie()];
    th::OutgoingFrame frame = std::move(slot.frame);
    // With a real camera, also leave out a buffer whose metadata says FrameError. The virtual
    // camera of libcamera 0.4 says that of every frame.
    const bool is_good = request->status() == libcamera::Request::RequestComplete;
    const auto timestamp = request->metadata().get(libcamera::controls::SensorTimestamp);
    request->reuse(libcamera::Request::ReuseBuffers);
    if (is_good) {
      must(frame.send({.timestamp = timestamp}));
    } else {
      publisher.count_skipped(1);
    }
    if (--pending == 0) pending.notify_one();
  });
  require(camera.start() == 0, "the camera does not start");
  for (int count = 0; count < frames; ++count) {
    // Whichever buffer the subscribers are done with goes back to the camera.
    th::OutgoingFrame frame = must(publisher.acquire());
    Slot& slot = slots[frame.index()];
    slot.frame = std::move(frame);
    require(camera.queueRequest(slot.request.get()) == 0, "the camera refuses a buffer");
  }
  for (int left = pending; left != 0; left = pending) pending.wait(left);
  camera.stop();
  camera.release();
  publisher.finish();
}

}  // namespace

int main(int argc, char** argv) {
  require(argc > 1, "usage: example_libcamera FRAMES [HEAP]");
  libcamera::CameraManager manager;
  require(manager.start() == 0 && !manager.cameras().empty(), "there is no camera");
  capture(*manager.cameras().front(), std::atoi(argv[1]), argc > 2 ? argv[2] : "");
}
