// A request to the example model server, beside the same bytes in a gRPC message:
// bench_relocation SERVER MODEL
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <tensorheap/tensorheap.hpp>

#include "../../examples/pool/must.hpp"
#include "../pool/interleave.hpp"
#include "grpc_peer.hpp"

namespace {

namespace th = tensorheap;

pid_t start_child(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child < 0) std::exit(1);
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  body();
  _exit(1);
}

void measure(const std::string& what, const th::Tensor& layout, th::Client& client,
             th::Caller& server, const std::string& grpc_address) {
  auto inputs = must(client.allocate(
      th::record({{"image", layout}, {"gain", th::Tensor{{1}, th::DType::float32}}})));
  std::ranges::fill(must(inputs.write()).bytes(), std::byte{3});
  float gain = 0;
  th::Timeout inference{};

  const auto ours = [&] {
    must(must(inputs.write()).field("gain")).as<float>()[0] = ++gain;
    const th::ReadView reply = must(must(server.call(inputs, {}, std::chrono::minutes(1))).read());
    if (must(reply.field("scores")).as<float>()[9] != 3 * gain) std::abort();
    inference = th::Timeout(must(reply.field("run_ns")).as<std::int64_t>()[0]);
  };
  const auto inference_aside = [&] {
    ours();
    return SetAside{inference};
  };
  ours();  // It waits for the server to start.
  const auto peer = grpc_caller(grpc_address, th::byte_size(layout));
  interleave(what + ", inference aside", 200, 1, inference_aside, peer);
  interleave(what + ", with the model's run", 200, 1, ours, peer);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const std::string address = "unix:" + std::string(argv[2]) + ".sock";
  const std::array servers{start_child([&] { execl(argv[1], argv[1], argv[2], "bench", nullptr); }),
                           start_child([&] { serve_grpc(address); })};

  auto client = must(th::connect());
  auto server = must(client.caller("bench"));
  measure("1080p RGB (6.2 MB)", {{1, 1080, 1920, 3}}, client, server, address);
  measure("1080p NV12 (3.1 MB)", {{1, 1620, 1920, 1}}, client, server, address);

  for (const pid_t child : servers) {
    kill(child, SIGTERM);
    waitpid(child, nullptr, 0);
  }
}
