// One worker of a model's service, until it is killed: example_model_server MODEL.onnx SERVICE
//
// A request is a record with a field for each of the model's inputs. The reply has one for each
// output, and `run_ns` for how long the model ran. Start more workers to share the load.
#include <onnxruntime_cxx_api.h>

#include <iostream>
#include <tensorheap/onnxruntime.hpp>

#include "../pool/must.hpp"

namespace th = tensorheap;
using namespace std::chrono_literals;

namespace {

/// The bound of each length that the model leaves open in an output.
constexpr th::UpTo open_length{256};

th::Layout reply_layout(const Ort::Session& session) {
  std::vector<th::Field> fields{{"run_ns", th::Tensor{{}, th::DType::int64}}};
  for (std::size_t index = 0; const std::string& name : session.GetOutputNames()) {
    const auto shape = session.GetOutputTypeInfo(index++).GetTensorTypeAndShapeInfo().GetShape();
    const std::vector<std::uint64_t> bounds(std::ranges::count(shape, -1), open_length);
    fields.push_back({name, must(th::ort::output_layout(session, name, bounds))});
  }
  return th::record(fields);
}

th::Result<> answer(th::ort::Binding& binding, th::ServiceRequest& request) {
  // These timeouts keep one caller, or its fence, from holding up the others.
  auto reply = request.acquire_reply(1s);
  if (!reply) return tl::unexpected(reply.error());
  auto outcome = binding.bind_inputs(request, 1s);
  for (const std::string& name : binding.output_names()) {
    if (outcome) outcome = binding.bind_output(name, *reply);
  }
  const auto start = std::chrono::steady_clock::now();
  if (outcome) outcome = binding.run();
  const std::chrono::nanoseconds took = std::chrono::steady_clock::now() - start;
  binding.clear();
  if (!outcome) return outcome;

  must(must(reply->write()).field("run_ns")).as<std::int64_t>()[0] = took.count();
  request.release();
  return reply->send().map([](std::uint64_t /*sequence*/) {});
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: example_model_server MODEL.onnx SERVICE");
  const Ort::Env env;
  Ort::SessionOptions options;
  // Idle threads would otherwise spin on the cores that the callers need.
  options.AddConfigEntry("session.intra_op.allow_spinning", "0");
  Ort::Session session(env, argv[1], options);
  auto binding = must(th::ort::Binding::create(session));

  auto client = must(th::connect());
  auto service = must(client.serve(argv[2], reply_layout(session), {.hold = 1}));
  while (true) {
    auto request = must(service.receive());
    // A bad request is its caller's error, and no reason to stop.
    const auto answered = answer(binding, request);
    if (!answered) std::ignore = request.fail(answered.error().message);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
