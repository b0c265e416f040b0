// The first stage: stands in for a camera, and publishes pictures as NV12 frames, round and round.
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "error/fail.hpp"
#include "stages.hpp"
#include "tensorheap/tensorheap.hpp"

namespace {

using namespace tensorheap;

Result<> run(std::span<char*> words) {
  if (words.size() < 4) {
    return fail(Code::invalid_argument, "usage: demo_source FPS WIDTH HEIGHT PICTURE...");
  }
  const double fps = std::atof(words[0]);
  const auto period = Timeout(fps > 0 ? static_cast<Timeout::rep>(1e9 / fps) : 0);
  Image nv12{"NV12", static_cast<std::uint32_t>(std::atoi(words[1])),
             static_cast<std::uint32_t>(std::atoi(words[2]))};
  nv12.color = Color::bt601;
  const auto pictures = words.subspan(3);

  TH_ASSIGN(Client client, connect({.name = "source", .timeout = forever}));
  TH_ASSIGN(Publisher camera, client.publish("camera", nv12));
  TH_TRY(camera.wait_for_subscribers(1));

  auto due = std::chrono::steady_clock::now();
  for (std::uint64_t index = 0;; index = (index + 1) % pictures.size()) {
    TH_ASSIGN(OutgoingFrame frame, camera.acquire());
    TH_ASSIGN(const WriteView pixels, frame.write());
    TH_TRY(demo::load_picture(pictures[index], std::get<Image>(frame.layout()), pixels.data()));
    TH_TRY(frame.send({.metadata = std::as_bytes(std::span(&index, 1))}));
    due = std::max(due + period, std::chrono::steady_clock::now());
    std::this_thread::sleep_until(due);
  }
}

}  // namespace

int main(int argc, char** argv) { return demo::report("source", run({argv + 1, argv + argc})); }
