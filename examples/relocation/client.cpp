// Has example_model_server classify three gray images: example_model_client SERVICE GAIN
// The model is that of examples/onnxruntime/make_model.py.
#include <algorithm>
#include <iomanip>
#include <iostream>
#include <tensorheap/tensorheap.hpp>

#include "../pool/must.hpp"

namespace th = tensorheap;
using namespace std::chrono_literals;

int main(int argc, char** argv) {
  char* end = nullptr;
  const float gain = argc == 3 ? std::strtof(argv[2], &end) : 0;
  if (argc != 3 || end == argv[2] || *end != '\0') {
    std::cerr << "usage: example_model_client SERVICE GAIN, where GAIN is a number\n";
    return 2;
  }
  auto client = must(th::connect());
  auto classifier = must(client.caller(argv[1]));
  auto inputs = must(client.allocate(th::record(
      {{"image", th::Image{"RGB", 224, 224}}, {"gain", th::Tensor{{1}, th::DType::float32}}})));

  for (const int gray : {0, 100, 200}) {
    {
      const th::WriteView view = must(inputs.write());
      std::ranges::fill(must(view.field("image")).bytes(), static_cast<std::byte>(gray));
      must(view.field("gain")).as<float>()[0] = gain;
    }
    // The worker reads these very pages. If there is none yet, the call waits for one.
    const th::ReadView reply = must(must(classifier.call(inputs, {}, 60s)).read());
    const auto scores = must(reply.field("scores"));
    for (const float score : scores.as<float>()) {
      std::cout << std::setprecision(9) << score << ' ';
    }
    std::cout << '\n';
  }
}
