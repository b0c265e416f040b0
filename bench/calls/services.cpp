#include <array>

#include "calls/routes.hpp"

namespace tensorheap::bench {
namespace {

/// Calls go round this many arguments, as a camera's go round its pool.
constexpr std::uint32_t arguments = 2;

Wait wait_of(const Route& route) { return route.asleep ? Wait::sleep : Wait::spin; }

class CallingSide final : public Contestant {
 public:
  CallingSide(const std::string& dir, const Route& route, const Layout& request, Lent lent,
              Calling calling)
      : payload_(route.payload),
        lent_(lent),
        calling_(calling),
        client_(must(connect({.dir = dir}))) {
    if (lent == Lent::frame) {
      receive_frames(dir, route.name, request);
    } else {
      for (Buffer& buffer : buffers_) buffer = must(client_.allocate(request));
    }
    caller_ = must(client_.caller(route.name, {.wait = wait_of(route)}));
  }

  void send(std::uint64_t number) override {
    const std::size_t turn = number % arguments;
    if (payload_) must(buffers_[turn].write()).as<std::uint64_t>()[0] = number;
    const CallArgument argument =
        lent_ == Lent::frame ? CallArgument(frames_[turn]) : CallArgument(buffers_[turn]);
    if (calling_ == Calling::whole) return check(caller_.call(argument), number);
    pending_ = must(caller_.submit(argument));
  }

  void receive(std::uint64_t number) override {
    if (calling_ == Calling::in_steps) check(pending_.result(), number);
  }

 private:
  void check(const Result<Frame>& reply, std::uint64_t number) const {
    if (!reply) die(reply.error().message);
    if (payload_ && must(reply->read()).as<std::uint64_t>()[0] != number) {
      die("a call got the wrong reply");
    }
  }

  void receive_frames(const std::string& dir, const std::string& name, const Layout& layout) {
    camera_client_ = must(connect({.dir = dir}));
    camera_ = must(camera_client_.publish(name, layout, {.hold = 1}));
    subscriber_ = must(client_.subscribe(name, {.depth = 1, .hold = arguments}));
    for (Frame& frame : frames_) {
      must(must(camera_.acquire()).send());
      frame = must(subscriber_.receive());
    }
  }

  bool payload_;
  Lent lent_;
  Calling calling_;
  Client client_;
  Client camera_client_;
  Publisher camera_;
  Subscriber subscriber_;
  std::array<Frame, arguments> frames_;
  std::array<Buffer, arguments> buffers_;
  Caller caller_;
  PendingCall pending_;
};

class ServingSide final : public Contestant {
 public:
  ServingSide(const std::string& dir, const Route& route)
      : payload_(route.payload),
        client_(must(connect({.dir = dir}))),
        service_(must(client_.serve(route.name, Blob{64}, {.wait = wait_of(route)}))) {}

  void receive(std::uint64_t /*number*/) override {
    auto request = service_.receive();
    if (!request) die(request.error().message);
    auto reply = request->acquire_reply();
    if (!reply) die(reply.error().message);
    if (payload_) {
      must(reply->write()).as<std::uint64_t>()[0] = must(request->read()).as<std::uint64_t>()[0];
    }
    request->release();
    must(reply->send());
  }

  void send(std::uint64_t /*number*/) override {}

 private:
  bool payload_;
  Client client_;
  Service service_;
};

}  // namespace

std::unique_ptr<Contestant> service_pair(const std::string& dir, const Route& route,
                                         const Layout& request, Lent lent, Calling calling) {
  if (route.side == Side::echo) return std::make_unique<ServingSide>(dir, route);
  return std::make_unique<CallingSide>(dir, route, request, lent, calling);
}

}  // namespace tensorheap::bench
