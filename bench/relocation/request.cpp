// A request to the example model server, beside the same bytes in a gRPC message:
// bench_relocation SERVER MODEL
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "../../examples/pool/must.hpp"
#include "../../examples/relocation/protocol.hpp"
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
             model_server::Connection& server, const std::string& grpc_address) {
  auto image = must(client.allocate(layout));
  std::ranges::fill(must(image.write()).bytes(), std::byte{3});
  std::array<float, 1> gain{};
  std::array<float, 10> scores{};
  auto request = must(th::relocate(
      client, {.inputs = {{"image", th::BufferRange{&image}}, {"gain", as_bytes(std::span(gain))}},
               .outputs = {{"scores", as_writable_bytes(std::span(scores))}}}));
  must(server.load(request));

  const auto ours = [&] {
    ++gain[0];
    must(server.execute(request));
    if (scores[9] != 3 * gain[0]) std::abort();
  };
  const auto inference_aside = [&] {
    ours();
    return SetAside{server.inference};
  };
  const auto peer = grpc_caller(grpc_address, image.size());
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
  auto server = must(model_server::Connection::open(client, "bench"));
  measure("1080p RGB (6.2 MB)", {{1, 1080, 1920, 3}}, client, server, address);
  measure("1080p NV12 (3.1 MB)", {{1, 1620, 1920, 1}}, client, server, address);

  for (const pid_t child : servers) {
    kill(child, SIGTERM);
    waitpid(child, nullptr, 0);
  }
}
