#include "handoff/fan_out.hpp"

#include <sys/resource.h>

#include "handoff/rounds.hpp"

namespace tensorheap::bench {
namespace {

constexpr int rounds = 20;
constexpr int batch = 100;
constexpr int warm_up = 10;

class StreamFan final : public Contestant {
 public:
  StreamFan(Client& client, const Route& route, std::size_t subscribers) {
    if (route.side == Side::caller) {
      publisher_ = must(client.publish(route.name, Blob{64}, {.wait = Wait::spin}));
      must(publisher_.wait_for_subscribers(subscribers, std::chrono::seconds(60)));
      return;
    }
    while (subscribers_.size() < subscribers) {
      subscribers_.push_back(must(client.subscribe(route.name, {.wait = Wait::spin})));
    }
  }

  void send(std::uint64_t number) override {
    OutgoingFrame frame = must(publisher_.acquire());
    must(frame.write()).as<std::uint64_t>()[0] = number;
    must(frame.send());
  }

  void receive(std::uint64_t number) override {
    for (Subscriber& subscriber : subscribers_) {
      const Frame frame = must(subscriber.receive());
      if (must(frame.read()).as<std::uint64_t>()[0] != number) {
        die("a stream delivered the wrong frame");
      }
    }
  }

 private:
  Publisher publisher_;
  std::vector<Subscriber> subscribers_;
};

/// One process stands for 64, and needs the descriptors of them all.
void raise_fd_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void send_batch(const Entry& entry, Contestant& all_read, Samples& samples) {
  auto& sends = samples[entry.route.name];
  auto& deliveries = samples[entry.route.name + ", all read"];
  for (int number = 0; number < warm_up + batch; ++number) {
    const std::int64_t sending = time_ns([&] { entry.contestant->send(number); });
    const std::int64_t waiting = time_ns([&] { all_read.receive(number); });
    if (number < warm_up) continue;
    sends.push_back(sending);
    deliveries.push_back(sending + waiting);
  }
}

void read_batch(const Entry& entry, Contestant& all_read) {
  for (int number = 0; number < warm_up + batch; ++number) {
    entry.contestant->receive(number);
    all_read.send(number);
  }
}

}  // namespace

Samples fan_out(Client& client, Side side, void* line, int cpu) {
  raise_fd_limit();
  Entries entries;
  for (const std::size_t count : {1, 8, 64}) {
    const Route ours{"to " + std::to_string(count), side};
    const Route theirs{"iceoryx " + ours.name, side};
    entries.push_back({ours, std::make_unique<StreamFan>(client, ours, count)});
    entries.push_back({theirs, iceoryx_fan(theirs, count)});
  }
  // An iceoryx publisher cannot count its subscribers, but RouDi connects ports as they are made.
  const auto connected = iceoryx_pair({"connected", side});
  const auto all_read = cache_line_floor(line);
  pin_to(cpu);
  Samples samples;
  for (int round = 0; round < rounds; ++round) {
    for (const Entry& entry : entries) {
      side == Side::caller ? send_batch(entry, *all_read, samples) : read_batch(entry, *all_read);
    }
  }
  return samples;
}

}  // namespace tensorheap::bench
