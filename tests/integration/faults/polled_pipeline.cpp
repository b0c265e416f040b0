// polled_pipeline STEP COUNT: prints how often malloc ran while it took that step so many times.
#include <cstdlib>
#include <map>

#include "counting.hpp"
#include "support/daemon.hpp"

namespace tensorheap::testing {
namespace {

/// Too long for a std::string to keep in place, so that a copy of it would show.
constexpr std::string_view camera_name = "a camera with a rather long name";

Tensor numbers() { return {{UpTo{8}}, DType::uint64}; }

void expect(bool holds) {
  if (!holds) throw std::runtime_error("a frame is not what was sent");
}

std::uint64_t first_number(const Frame& frame) { return must(frame.read()).as<std::uint64_t>()[0]; }

/// `number`, from 1 to 8 times.
struct Repeated {
  explicit Repeated(std::uint64_t number) : count(number % 8 + 1) { values.fill(number); }
  [[nodiscard]] Array array() const { return {std::as_bytes(std::span(values).first(count))}; }
  std::array<std::uint64_t, 8> values{};
  std::size_t count;
};

void answer(ServiceRequest request) {
  must(request.reply(Repeated(first_number(request)).array()));
}

void check_reply(const Frame& reply, std::uint64_t number) {
  expect(first_number(reply) == number && reply.size() == 8 * Repeated(number).count);
}

template <typename Try>
auto poll_for(Try attempt) {
  while (true) {
    if (auto got = must(attempt())) return got;
  }
}

void call_with_buffer(Client& client, Client& other, std::uint64_t steps) {
  Service service = must(other.serve("echo", numbers()));
  Caller caller = must(client.caller("echo"));
  Buffer buffer = must(client.allocate(1920 * 1080 * 3));
  count(steps, [&](std::uint64_t number) {
    must(buffer.write()).as<std::uint64_t>()[0] = number;
    PendingCall pending = must(caller.submit(buffer));
    answer(must(service.receive()));
    check_reply(must(pending.result()), number);
  });
}

void call_with_frame(Client& client, Client& other, std::uint64_t steps) {
  Service service = must(other.serve("echo", numbers()));
  Caller caller = must(client.caller("echo"));
  Publisher camera = must(other.publish(camera_name, numbers()));
  Subscriber pictures = must(client.subscribe(camera_name));
  count(steps, [&](std::uint64_t number) {
    must(camera.send(Repeated(number).array()));
    const Frame picture = must(pictures.receive());
    PendingCall pending = must(caller.submit(picture));
    answer(must(service.receive()));
    check_reply(must(pending.result()), number);
  });
}

void varying(Client& client, Client& other, std::uint64_t steps) {
  Publisher camera = must(other.publish(camera_name, numbers()));
  Subscriber pictures = must(client.subscribe(camera_name));
  Publisher results = must(client.publish(
      "results", record({{"numbers", numbers()}, {"mask", Image{"NV12", UpTo{64}, UpTo{64}}}})));
  Subscriber sink = must(other.subscribe("results"));
  count(steps, [&](std::uint64_t number) {
    must(camera.send(Repeated(number).array()));
    const Frame picture = must(pictures.receive());
    OutgoingFrame out = must(results.acquire());
    must(out.resize("numbers", {number % 8 + 1}));
    must(out.resize("mask", {number % 64, number % 32}));
    must(must(out.write()).field("numbers")).as<std::uint64_t>().back() = number;
    must(out.send({.cause = &picture}));
    const Frame result = must(sink.receive());
    const ReadView view = must(result.read());
    expect(must(view.field("numbers")).as<std::uint64_t>().back() == number &&
           must(view.field("mask")).plane(0).rows == number % 64 &&
           result.timestamp() == picture.timestamp());
  });
}

void group(Client& client, Client& other, std::uint64_t steps) {
  const SubscribeOptions options{.policy = Policy::lossless, .pattern = true, .group = "detector"};
  std::array cameras{must(other.publish("cam/0", numbers())),
                     must(other.publish("cam/1", numbers()))};
  std::array members{must(client.subscribe("cam/*", options)),
                     must(client.subscribe("cam/*", options))};
  count(steps, [&](std::uint64_t number) {
    must(cameras.at(number % 2).send(Repeated(number).array()));
    Frame frame = must(members.at(number / 2 % 2).try_receive());
    if (!frame) frame = must(members.at(1 - number / 2 % 2).try_receive());
    check_reply(frame, number);
  });
}

/// So many calls are under way that the two processes need not run at the same time.
constexpr std::uint32_t in_flight = 128;

void caller_alone(Client& client, Client& /*other*/, std::uint64_t steps) {
  Caller caller = must(client.caller("echo", {.in_flight = in_flight}));
  Buffer buffer = must(client.allocate(8, {.zero = true}));
  {
    // The most replies that can be out at once, so that every buffer for them has been mapped.
    std::array<Frame, 2 * in_flight> replies;
    for (Frame& reply : replies) {
      reply = must(caller.call(buffer));
      check_reply(reply, 0);
    }
  }
  std::array<PendingCall, in_flight> pending;
  count(steps, [&](std::uint64_t number) {
    PendingCall& oldest = pending.at(number % pending.size());
    if (oldest) check_reply(poll_for([&] { return oldest.try_result(); }), 0);
    oldest = poll_for([&] { return caller.try_submit(buffer); });
  });
  // The worker is still counting, and would have to wake a caller that slept.
  for (PendingCall& last : pending) poll_for([&] { return last.try_result(); });
}

void worker_alone(Client& client, Client& /*other*/, std::uint64_t steps) {
  Service service = must(client.serve("echo", numbers(), {.hold = 1}));
  for (std::uint32_t call = 0; call < 2 * in_flight; ++call) answer(must(service.receive()));
  count(steps,
        [&](std::uint64_t /*number*/) { answer(poll_for([&] { return service.try_receive(); })); });
}

}  // namespace
}  // namespace tensorheap::testing

int main(int argc, char** argv) {
  namespace th = tensorheap::testing;
  const std::map<std::string_view, decltype(&th::varying)> steps{
      {"call_with_buffer", th::call_with_buffer},
      {"call_with_frame", th::call_with_frame},
      {"varying", th::varying},
      {"group", th::group},
      {"caller", th::caller_alone},
      {"worker", th::worker_alone}};
  if (argc != 3 || !steps.contains(argv[1])) return 2;
  auto client = th::must(tensorheap::connect());
  auto other = th::must(tensorheap::connect());
  steps.at(argv[1])(client, other, std::stoull(argv[2]));
}
