// fault_actor ROLE ARGUMENT...: a client that works flat out and checks all that it sees, for tests
// that kill it or its peers. Any failed call or check ends it with status 1. See actors.py.
#include <array>
#include <atomic>
#include <cstring>
#include <deque>
#include <iostream>
#include <random>
#include <set>
#include <thread>

#include "support/daemon.hpp"
#include "text/text.hpp"

namespace tensorheap::testing {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t frame_size = 8192;

std::atomic<std::uint64_t> steps = 0;
std::atomic<bool> stopping = false;

/// "step": answers once a few more steps are done. "stop": ends the role. End of input: exits.
[[noreturn]] void obey() {
  for (std::string command; std::getline(std::cin, command);) {
    if (command == "stop") {
      stopping = true;
      continue;
    }
    const std::uint64_t goal = steps + 3;
    while (steps < goal) std::this_thread::sleep_for(200us);
    std::cout << concat(steps.load(), '\n') << std::flush;
  }
  _exit(0);
}

void expect(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

void fill(std::span<std::byte> bytes, std::uint64_t stamp) {
  std::memcpy(bytes.data(), &stamp, sizeof stamp);
  for (std::size_t done = sizeof stamp; done < bytes.size(); done *= 2) {
    std::memcpy(&bytes[done], bytes.data(), std::min(done, bytes.size() - done));
  }
}

bool filled_with(std::span<const std::byte> bytes, std::uint64_t stamp) {
  return std::memcmp(bytes.data(), &stamp, sizeof stamp) == 0 &&
         std::memcmp(bytes.data(), &bytes[sizeof stamp], bytes.size() - sizeof stamp) == 0;
}

/// The frame's stamp: its publisher's pid and its sequence number.
std::uint64_t check_whole(const Frame& frame) {
  std::uint64_t stamp = 0;
  expect(frame.metadata().size() == sizeof stamp, "a frame has the wrong metadata");
  std::memcpy(&stamp, frame.metadata().data(), sizeof stamp);
  expect(static_cast<std::uint32_t>(stamp) == frame.sequence(), "a frame has another's metadata");
  expect(filled_with(must(frame.read()).bytes(), stamp), "a frame is torn");
  return stamp;
}

void publish(Client& client, const std::string& name) {
  Publisher publisher = must(client.publish(name, Blob{frame_size}));
  while (!stopping) {
    auto frame = publisher.acquire(50ms);
    if (code_of(frame) == Code::timeout) continue;
    OutgoingFrame outgoing = must(std::move(frame));
    const std::uint64_t stamp = static_cast<std::uint64_t>(getpid()) << 32 | steps;
    fill(must(outgoing.write()).bytes(), stamp);
    const auto sequence = must(outgoing.send({.metadata = std::as_bytes(std::span(&stamp, 1))}));
    expect(sequence == steps, "send gave the wrong sequence number");
    ++steps;
  }
  publisher.finish();
}

class Order {
 public:
  explicit Order(Policy policy) : lossless_(policy == Policy::lossless) {}

  void check(std::uint64_t stamp) {
    if (stamp >> 32 == last_ >> 32) {
      expect(stamp > last_, "a frame came twice, or out of order");
      expect(!lossless_ || stamp == last_ + 1, "a lossless subscriber lost a frame");
    } else {
      expect(publishers_.insert(stamp >> 32).second, "a frame came after its successor's");
      expect(!lossless_ || last_ == 0 || static_cast<std::uint32_t>(stamp) == 0,
             "a lossless subscriber lost a new publisher's first frame");
    }
    last_ = stamp;
  }

 private:
  bool lossless_;
  std::uint64_t last_ = 0;
  std::set<std::uint64_t> publishers_;
};

void subscribe(Client& client, const std::string& name, Policy policy) {
  Subscriber subscriber = must(client.subscribe(name, {.policy = policy}));
  Order order(policy);
  Frame previous;
  while (!stopping) {
    auto received = subscriber.receive(50ms);
    if (code_of(received) == Code::timeout) continue;
    if (code_of(received) == Code::end_of_stream) return;
    Frame frame = must(std::move(received));
    order.check(check_whole(frame));
    if (previous) check_whole(previous);
    previous = std::move(frame);
    ++steps;
  }
}

/// Holds one frame for good, whatever becomes of its publisher, and a few buffers at a time.
void hold(Client& client, const std::string& name, const std::string& token) {
  Subscriber subscriber = must(client.subscribe(name, {.depth = 1, .hold = 1}));
  const Frame frame = must(subscriber.receive());
  std::deque<Buffer> held;
  while (!stopping) {
    check_whole(frame);
    const Buffer lent = must(client.open(token));
    expect(filled_with(must(lent.read()).bytes(), 0x0707070707070707), "a shared buffer changed");
    held.push_back(must(client.allocate(4096 * (1 + steps % 5))));
    if (steps % 2 == 0) must(held.back().share());
    if (held.size() > 4) held.pop_front();
    ++steps;
  }
}

/// Makes every kind of call. One that took effect twice would fail, or leave something behind.
void churn(Client& maker, Client& taker) {
  const std::string name = concat("churn-", getpid());
  while (!stopping) {
    Buffer made = must(maker.allocate(4096 * (1 + steps % 3), {.name = name}));
    fill(must(made.write()).bytes(), steps);
    must(made.set_used(8 + steps % 100));
    const std::string token = must(made.share({.keep = 1h}));
    const std::string id = made.id();
    made.release();

    const Buffer taken = must(taker.open(token));
    expect(taken.id() == id && taken.used() == 8 + steps % 100, "the wrong buffer was opened");
    expect(filled_with(must(taken.read()).bytes(), steps), "a shared buffer lost its contents");

    if (steps % 4 == 0) {
      Buffer kept = must(maker.keep(name, Blob{4096}));
      expect(kept.created(), "a removed name was still there");
      must(kept.commit({.seal = true}));
      must(taker.remove(name));
    } else if (steps % 4 == 2) {
      Subscriber subscriber = must(taker.subscribe(name, {.depth = 1, .hold = 1}));
      Publisher publisher = must(maker.publish(name, Blob{64}, {.hold = 1}));
      must(must(publisher.acquire(60s)).send());
      expect(must(subscriber.receive(60s)).sequence() == 0, "a new stream lost its first frame");
    }
    ++steps;
  }
}

void play(const std::vector<std::string>& words, std::array<Client, 2>& clients) {
  const std::string& role = words.at(0);
  // Without a cache, all that `churn` releases must leave the daemon.
  ClientOptions options{.name = role, .timeout = 60s, .call_timeout = 60s};
  if (role == "churn") options.cache_bytes = 0;
  clients[0] = must(connect(options));
  if (role == "publisher") {
    publish(clients[0], words.at(1));
  } else if (role == "latest" || role == "lossless") {
    subscribe(clients[0], words.at(1), role == "latest" ? Policy::latest : Policy::lossless);
  } else if (role == "holder") {
    hold(clients[0], words.at(1), words.at(2));
  } else {
    expect(role == "churn", "unknown role");
    clients[1] = must(connect(options));
    churn(clients[0], clients[1]);
  }
}

}  // namespace
}  // namespace tensorheap::testing

int main(int argc, char** argv) {
  using namespace tensorheap::testing;
  std::thread commands(obey);
  // They stay connected after the role has ended, so that a test can see what they still hold.
  std::array<tensorheap::Client, 2> clients;
  try {
    play({argv + 1, argv + argc}, clients);
  } catch (const std::exception& error) {
    std::cerr << (argc > 1 ? argv[1] : "fault_actor") << ": " << error.what() << '\n';
    _exit(1);
  }
  std::cout << tensorheap::concat(steps.load(), '\n') << std::flush;
  commands.join();
}
