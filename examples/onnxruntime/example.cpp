// Runs a model of fixed shapes wholly in shared memory, and prints a token for each output, which
// any process can open for a minute: example_onnxruntime MODEL.onnx
#include <onnxruntime_cxx_api.h>

#include <deque>
#include <iostream>
#include <tensorheap/onnxruntime.hpp>

#include "../pool/must.hpp"

namespace th = tensorheap;

void infer(th::Client& client, Ort::Session session) {
  auto binding = must(th::ort::Binding::create(session));
  std::deque<th::Buffer> buffers;  // Bound buffers must not move.
  for (const auto& name : binding.input_names()) {
    const auto layout = must(th::ort::input_layout(session, name));
    buffers.push_back(must(client.allocate(layout, {.name = name, .zero = true})));
    must(binding.bind_input(name, buffers.back()));
  }
  for (const auto& name : binding.output_names()) {
    const auto layout = must(th::ort::output_layout(session, name));
    buffers.push_back(must(client.allocate(layout, {.name = name})));
    must(binding.bind_output(name, buffers.back()));
  }
  must(binding.run());
  for (std::size_t index = binding.input_names().size(); index < buffers.size(); ++index) {
    std::cout << must(buffers[index].share({.keep = std::chrono::minutes(1)})) << '\n';
  }
}

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: example_onnxruntime MODEL.onnx");
  auto client = must(th::connect());
  auto pool = must(th::Pool::create(client, {.name = "onnxruntime"}));
  Ort::Env env;
  auto allocator = must(th::ort::Allocator::create(*pool));
  Ort::SessionOptions options;
  must(allocator->install(env, options));

  infer(client, Ort::Session(env, argv[1], options));

  std::cerr << "the session used " << pool->stats().peak_bytes_in_use << " bytes of the pool, and "
            << allocator->leak_check().size() << " allocations leaked\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
