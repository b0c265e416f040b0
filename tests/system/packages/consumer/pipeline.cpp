// `pipeline send` publishes the numbers 1 to 100, and then serves a call that doubles a number.
// `pipeline receive` prints their sum, and has it doubled.
#include <cstdio>
#include <string_view>
#include <tensorheap/tensorheap.hpp>

namespace {

using namespace std::chrono_literals;
namespace th = tensorheap;

int report(const th::Error& error) {
  std::fprintf(stderr, "%s\n", error.message.c_str());
  return 1;
}

int send_numbers(th::Client& client) {
  auto publisher = client.publish("numbers", th::Tensor{{1}, th::DType::int32});
  if (!publisher) return report(publisher.error());
  if (auto joined = publisher->wait_for_subscribers(1, 60s); !joined) return report(joined.error());
  for (int number = 1; number <= 100; ++number) {
    auto frame = publisher->acquire(60s);
    if (!frame) return report(frame.error());
    auto view = frame->write();
    if (!view) return report(view.error());
    view->as<int>()[0] = number;
    if (auto sent = frame->send(); !sent) return report(sent.error());
  }
  publisher->finish();
  return 0;
}

int serve_once(th::Client& client) {
  auto service = client.serve("double", th::Tensor{{1}, th::DType::int32});
  if (!service) return report(service.error());
  auto request = service->receive(60s);
  if (!request) return report(request.error());
  const int twice = 2 * request->read().value().as<int>()[0];
  const auto sent = request->reply({std::as_bytes(std::span(&twice, 1))});
  return sent ? 0 : report(sent.error());
}

int print_doubled(th::Client& client, int sum) {
  auto caller = client.caller("double");
  if (!caller) return report(caller.error());
  auto argument = client.allocate(th::Tensor{{1}, th::DType::int32});
  if (!argument) return report(argument.error());
  argument->write().value().as<int>()[0] = sum;
  const auto reply = caller->call(*argument, {}, 60s);
  if (!reply) return report(reply.error());
  std::printf("sum %d, doubled %d\n", sum, reply->read().value().as<int>()[0]);
  return 0;
}

int receive_numbers(th::Client& client) {
  auto subscriber = client.subscribe("numbers", {.policy = th::Policy::lossless});
  if (!subscriber) return report(subscriber.error());
  for (int sum = 0;;) {
    auto frame = subscriber->receive(60s);
    if (!frame && frame.error().code == th::Code::end_of_stream) {
      return print_doubled(client, sum);
    }
    if (!frame) return report(frame.error());
    auto view = frame->read();
    if (!view) return report(view.error());
    sum += view->as<int>()[0];
  }
}

}  // namespace

int main(int argc, char** argv) {
  auto client = th::connect();
  if (!client) return report(client.error());
  const bool sends = argc > 1 && std::string_view(argv[1]) == "send";
  if (!sends) return receive_numbers(*client);
  return send_numbers(*client) != 0 ? 1 : serve_once(*client);
}
