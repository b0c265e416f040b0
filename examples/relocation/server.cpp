// Serves one model to the named clients, until each has finished:
// example_model_server MODEL.onnx CLIENT...
#include <onnxruntime_cxx_api.h>
#include <poll.h>

#include <iostream>
#include <tensorheap/onnxruntime.hpp>

#include "../pool/must.hpp"
#include "protocol.hpp"

namespace model_server {

struct Peer {
  th::Publisher replies;
  th::Subscriber calls;
  th::OpenedRequest request;
};

th::Layout layout_of(const th::Placement& argument) {
  if (argument.tensor) return *argument.tensor;
  return th::Blob{argument.length};
}

th::Result<> execute(th::ort::Binding& binding, th::OpenedRequest& request,
                     th::Timeout& inference) {
  auto execution = request.begin();
  if (!execution) return tl::unexpected(execution.error());
  binding.clear();
  th::Result<> bound;
  for (std::size_t index = 0; bound && index < request.inputs().size(); ++index) {
    const th::Placement& input = request.inputs()[index];
    bound = binding.bind_input(input.name, execution->inputs[index], layout_of(input));
  }
  for (std::size_t index = 0; bound && index < request.outputs().size(); ++index) {
    const th::Placement& output = request.outputs()[index];
    bound = binding.bind_output(output.name, execution->outputs[index], layout_of(output));
  }
  if (!bound) return bound;
  const auto start = std::chrono::steady_clock::now();
  auto outcome = binding.run();
  inference = std::chrono::steady_clock::now() - start;
  return outcome;
}

/// Answers the calls that are waiting. False once the peer has finished.
bool serve(th::Client& client, th::ort::Binding& binding, Peer& peer) {
  while (true) {
    auto call = peer.calls.try_receive();
    if (!call && call.error().code == th::Code::end_of_stream) return false;
    if (!call) std::cerr << call.error().message << '\n';
    if (!call || !*call) return true;

    th::Timeout inference{};
    // A bad request is that client's error, and no reason to stop.
    const auto outcome = text_of(*call).and_then([&](const std::string& text) {
      if (text.empty()) return execute(binding, peer.request, inference);
      peer.request = {};
      return th::open_request(client, text).map([&](th::OpenedRequest opened) {
        peer.request = std::move(opened);
      });
    });
    const std::string error = outcome ? "" : outcome.error().message.substr(0, message_layout.size);
    must(send_text(peer.replies, error, call->timestamp(), inference));
  }
}

void run(const char* model, const std::vector<std::string>& names) {
  auto client = must(th::connect());
  const Ort::Env env;
  Ort::SessionOptions options;
  // Idle workers would otherwise spin on the cores that the clients need.
  options.AddConfigEntry("session.intra_op.allow_spinning", "0");
  Ort::Session session(env, model, options);
  auto binding = must(th::ort::Binding::create(session));

  std::vector<Peer> peers;
  std::vector<pollfd> fds;
  for (const std::string& name : names) {
    // No client may stall the server by not reading its replies.
    peers.push_back({must(client.publish(name + "/replies", message_layout,
                                         {.lossless = th::Lossless::nobody})),
                     must(client.subscribe(name + "/calls", {.depth = 1, .hold = 1}))});
    fds.push_back({must(peers.back().calls.fd()), POLLIN, POLLIN});
  }

  for (std::size_t left = peers.size(); left > 0;) {
    for (std::size_t index = 0; index < peers.size(); ++index) {
      if (fds[index].revents == 0 || serve(client, binding, peers[index])) continue;
      peers[index] = {};
      fds[index].fd = -1;
      --left;
    }
    if (left > 0) poll(fds.data(), fds.size(), -1);
  }
}

}  // namespace model_server

int main(int argc, char** argv) try {
  if (argc < 3) throw std::invalid_argument("usage: example_model_server MODEL.onnx CLIENT...");
  model_server::run(argv[1], {argv + 2, argv + argc});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
