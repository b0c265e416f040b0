// A stage in an event loop, which keeps several frames on a device. It adds 1 to COUNT integers.
//
//   example_vulkan_stage FROM TO COUNT [HEAP]
#include <poll.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <deque>

#include "add.spv.h"
#include "compute.hpp"
#include "error/fail.hpp"
#include "tensorheap/tensorheap.hpp"

namespace {

using namespace tensorheap;

constexpr std::uint32_t in_flight = 3;

/// Both frames are held until the device is done with them.
struct Job {
  Frame input;
  OutgoingFrame output;
  vulkan::Work work;
};

Result<> start(const example::Compute& gpu, Job& job, std::uint32_t count, std::size_t number) {
  const example::Compute::Lane& lane = gpu.lanes[number % in_flight];
  // Each is imported the first time that its buffer comes round.
  TH_ASSIGN(const vulkan::BufferRange from, gpu.importer.buffer(job.input));
  TH_ASSIGN(const vulkan::BufferRange to, gpu.importer.buffer(job.output));
  TH_ASSIGN(job.work, gpu.begin(lane));
  TH_TRY(job.work.use(job.input));
  TH_TRY(job.work.use(job.output));
  const std::array constants = {count, 1U};
  gpu.dispatch(lane, std::array{from, to}, std::as_bytes(std::span(constants)), count);
  return job.work.submit(gpu.device.queue());
}

Result<> send_finished(std::deque<Job>& jobs) {
  for (; !jobs.empty(); jobs.pop_front()) {
    TH_ASSIGN(const bool done, jobs.front().work.done());
    if (!done) break;
    TH_TRY(jobs.front().output.send({.cause = &jobs.front().input}));
  }
  return {};
}

Result<> run(const char* from, const char* to, std::uint32_t count, const char* heap) {
  TH_ASSIGN(const auto gpu, example::Compute::open(add_spirv, 2, in_flight));
  const Needs needs = gpu->importer.buffer_needs();
  const Tensor layout{{count}, DType::uint32};
  TH_ASSIGN(Client client, connect());
  TH_ASSIGN(Publisher outputs,
            client.publish(to, layout, {.hold = in_flight, .heap = heap, .needs = needs}));
  TH_TRY(outputs.wait_for_subscribers(1));
  TH_ASSIGN(
      Subscriber inputs,
      client.subscribe(
          from, {.policy = Policy::lossless, .hold = in_flight, .layout = layout, .needs = needs}));
  TH_ASSIGN(const int input_ready, inputs.fd());
  TH_ASSIGN(const int output_ready, outputs.fd());

  std::deque<Job> jobs;
  OutgoingFrame next;
  std::size_t started = 0;
  for (bool ended = false; !ended || !jobs.empty();) {
    const bool has_room = !ended && jobs.size() < in_flight;
    pollfd wanted{!has_room ? -1 : next ? input_ready : output_ready, POLLIN, 0};
    // Not every driver has an fd for the end of work, so that is asked for each millisecond.
    poll(&wanted, 1, jobs.empty() ? -1 : 1);
    TH_TRY(send_finished(jobs));
    if (wanted.revents == 0) continue;
    if (!next) {
      TH_ASSIGN(next, outputs.try_acquire());
      continue;
    }
    Result<Frame> frame = inputs.try_receive();
    ended = !frame && frame.error().code == Code::end_of_stream;
    if (ended) continue;
    TH_TRY(frame);
    if (!*frame) continue;
    jobs.push_back({std::move(*frame), std::exchange(next, {}), {}});
    TH_TRY(start(*gpu, jobs.back(), count, started++));
  }
  outputs.finish();
  std::printf("%zu frames, %zu imports\n", started,
              static_cast<std::size_t>(gpu->importer.allocations()));
  return {};
}

}  // namespace

int main(int argc, char** argv) {
  const Result<> outcome =
      argc < 4 ? fail(Code::invalid_argument, "usage: example_vulkan_stage FROM TO COUNT [HEAP]")
               : run(argv[1], argv[2], std::atoi(argv[3]), argc > 4 ? argv[4] : "");
  if (!outcome) std::fprintf(stderr, "%s\n", outcome.error().message.c_str());
  return outcome ? EXIT_SUCCESS : EXIT_FAILURE;
}
