// Has example_model_server classify three gray images: example_model_client NAME GAIN
// The model is that of examples/onnxruntime/make_model.py.
#include <algorithm>
#include <array>
#include <iomanip>
#include <iostream>

#include "../pool/must.hpp"
#include "protocol.hpp"

namespace th = tensorheap;

int main(int argc, char** argv) {
  char* end = nullptr;
  const std::array<float, 1> gain{argc == 3 ? std::strtof(argv[2], &end) : 0};
  if (argc != 3 || end == argv[2] || *end != '\0') {
    std::cerr << "usage: example_model_client NAME GAIN, where GAIN is a number\n";
    return 2;
  }
  auto client = must(th::connect({.name = argv[1]}));
  auto server = must(model_server::Connection::open(client, argv[1]));

  // The image is in shared memory, and is never copied. The small arguments are plain arrays.
  auto image = must(client.allocate(th::Tensor{{1, 224, 224, 3}, th::DType::uint8}));
  std::array<float, 10> scores{};
  const th::Request request{
      .inputs = {{"image", th::BufferRange{&image}}, {"gain", std::as_bytes(std::span(gain))}},
      .outputs = {{"scores", std::as_writable_bytes(std::span(scores))}}};
  auto relocated = must(th::relocate(client, request));
  must(server.load(relocated));

  for (const int gray : {0, 100, 200}) {
    std::ranges::fill(must(image.write()).bytes(), static_cast<std::byte>(gray));
    must(server.execute(relocated));
    for (const float score : scores) std::cout << std::setprecision(9) << score << ' ';
    std::cout << '\n';
  }
  server.calls.finish();
}
