// The second stage: converts and resizes each camera frame straight into a frame of a tensor
// stream. With DEMO_ON_GPU, a compute shader does that.
#include <cstring>

#include "error/fail.hpp"
#include "os/deadline.hpp"
#include "stages.hpp"
#include "tensorheap/tensorheap.hpp"

#ifdef DEMO_ON_GPU
#include "gpu_converter.hpp"
#endif

namespace {

using namespace tensorheap;

/// The metadata of a tensor frame. trace.py reads it.
struct Trace {
  std::int64_t picture = -1;
  std::int64_t captured = 0;
  /// -1 if the frame was queued before this stage asked for it, which says nothing of a hand-off.
  std::int64_t handoff = -1;
};

#ifdef DEMO_ON_GPU
using FrameConverter = demo::GpuConverter;
#else
/// As GpuConverter, but its work is done when convert() returns.
struct FrameConverter {
  static Result<FrameConverter> open(Client& /*client*/, demo::Converter converter) {
    return FrameConverter{std::move(converter)};
  }
  static Needs input_needs() { return {}; }
  static Needs output_needs() { return {}; }

  Result<UniqueFd> convert(const Frame& frame, OutgoingFrame& tensor) const {
    TH_ASSIGN(const ReadView pixels, frame.read());
    TH_ASSIGN(const WriteView elements, tensor.write());
    TH_TRY(converter.convert(std::get<Image>(frame.layout()), pixels.data(), elements.data()));
    return UniqueFd();
  }

  demo::Converter converter;
};
#endif

Result<> convert_next(Subscriber& camera, FrameConverter& converter, Publisher& tensors) {
  TH_ASSIGN(OutgoingFrame tensor, tensors.acquire());
  const std::int64_t asked = monotonic_ns();
  TH_ASSIGN(Frame frame, camera.receive());
  Trace trace{.captured = frame.timestamp()};
  if (frame.timestamp() > asked) trace.handoff = monotonic_ns() - frame.timestamp();
  if (frame.metadata().size() == sizeof trace.picture) {
    std::memcpy(&trace.picture, frame.metadata().data(), sizeof trace.picture);
  }

  if (!std::holds_alternative<Image>(frame.layout())) {
    return fail(Code::layout_mismatch, "the camera sends ", to_string(frame.layout()));
  }
  TH_ASSIGN(UniqueFd fence, converter.convert(frame, tensor));
  TH_TRY(tensor.send({.metadata = std::as_bytes(std::span(&trace, 1)), .fence = fence.get()}));
  frame.release(std::move(fence));
  return {};
}

Result<> run(std::span<const char* const> words) {
  if (words.empty()) return fail(Code::invalid_argument, "usage: demo_convert POLICY INPUT...");
  const Policy policy = std::string_view(words[0]) == "latest" ? Policy::latest : Policy::lossless;
  TH_ASSIGN(const demo::Converter input, demo::Converter::parse(words.subspan(1)));

  TH_ASSIGN(Client client, connect({.name = "convert", .timeout = forever}));
  TH_ASSIGN(FrameConverter converter, FrameConverter::open(client, input));
  TH_ASSIGN(Publisher tensors, client.publish("tensors", input.layout(),
                                              {.hold = 1, .needs = converter.output_needs()}));
  // The pipeline connects from its end backwards, so that its first frame goes all the way.
  TH_TRY(tensors.wait_for_subscribers(1));
  TH_ASSIGN(
      Subscriber camera,
      client.subscribe(
          "camera", {.policy = policy, .depth = 1, .hold = 1, .needs = converter.input_needs()}));
  while (true) TH_TRY(convert_next(camera, converter, tensors));
}

}  // namespace

int main(int argc, char** argv) { return demo::report("convert", run({argv + 1, argv + argc})); }
