#include "support/delays.hpp"

#include <algorithm>
#include <map>

#include "support/entries.hpp"
#include "support/format.hpp"
#include "text/text.hpp"

namespace tensorheap::cli {
namespace {

constexpr std::uint64_t one_second_ns = 1'000'000'000;
/// No shorter pause counts as having stopped.
constexpr std::uint64_t least_pause_ns = 2 * one_second_ns;

// A stopped source comes before whoever holds up a publisher, and that before whoever only misses
// frames itself. Within each, the process that is least blocked comes first.
constexpr double weight_of_silence = 6;
constexpr double weight_of_holding_up = 4;
constexpr double weight_of_missing = 1;

struct Stage {
  /// Its subscriptions, and its requests as a worker.
  std::vector<const v1::SubscriberEntry*> inputs;
  /// The greatest share of time that any of its publishers or callers waits.
  double blocked = 0;
};

/// Whether its frames mostly have to queue.
bool is_backed_up(const v1::SubscriberTimes& times) {
  const double queued_frames = static_cast<double>(times.queued().p50_ns()) / 1e9 * times.rate();
  return times.samples() >= 3 && (times.stale() >= 0.5 || queued_frames >= 0.5);
}

std::string age_remark(const v1::SubscriberTimes& times) {
  return times.has_age() ? concat(", and gets them ", median_text(times.age()), " old") : "";
}

class DelayFinder {
 public:
  explicit DelayFinder(const Flows& flows) {
    const auto note_blocked = [this](const v1::PublisherEntry& entry) {
      double& blocked = stage_of(entry.process()).blocked;
      blocked = std::max(blocked, entry.times().blocked());
    };
    for (const v1::StreamEntry& stream : flows.streams) {
      for (const auto& entry : stream.subscribers())
        stage_of(entry.process()).inputs.push_back(&entry);
      std::ranges::for_each(stream.publishers(), note_blocked);
    }
    for (const v1::ServiceEntry& service : flows.services) {
      for (const auto& worker : service.workers()) {
        stage_of(worker.requests().process()).inputs.push_back(&worker.requests());
      }
      for (const auto& caller : service.callers()) note_blocked(caller.requests());
    }
    for (const v1::StreamEntry& stream : flows.streams) {
      for (const auto& entry : stream.publishers()) check_publisher(stream, entry);
      for (const auto& entry : stream.subscribers()) check_subscriber(stream, entry);
    }
    for (const v1::ServiceEntry& service : flows.services) {
      for (const auto& worker : service.workers()) check_worker(service, worker.requests());
    }
  }

  std::vector<Delay> sorted() && {
    // One that mostly waits for another is not the cause, provided that other has been found.
    const auto waits = [this](const Delay& one) { return stage_of(one.process).blocked >= 0.5; };
    if (!std::ranges::all_of(delays_, waits)) std::erase_if(delays_, waits);
    std::ranges::sort(delays_, std::greater(), &Delay::weight);
    return std::move(delays_);
  }

 private:
  Stage& stage_of(const v1::Process& process) { return stages_[process_key(process)]; }

  void check_publisher(const v1::StreamEntry& stream, const v1::PublisherEntry& entry) {
    const v1::PublisherTimes& times = entry.times();
    const Stage& stage = stage_of(entry.process());
    // A stream that is retained and seldom sent is a state, which need not change.
    const bool is_state = entry.retain() > 0 && entry.sent() < 10;
    const std::uint64_t patience_ns =
        entry.sent() < 2 ? 5 * one_second_ns : std::max(least_pause_ns, 3 * times.longest_gap_ns());
    if (entry.finished() || is_state || stream.subscribers().empty() ||
        times.idle_ns() < patience_ns) {
      return;
    }
    const auto holds_it_up = [&](const v1::SubscriberEntry& reader) {
      return times.blocked() > 0 && reader.policy() == v1::LOSSLESS && reader.lag() > 0;
    };
    // A stage is silent when its input is, and if that flows it may have nothing to say.
    const auto feeds_it = [&](const v1::SubscriberEntry* input) {
      return !input->linked() || entry.sent() == 0 ||
             (input->has_times() && input->times().idle_ns() < times.idle_ns() + patience_ns);
    };
    if (std::ranges::any_of(stream.subscribers(), holds_it_up) ||
        std::ranges::any_of(stage.inputs, feeds_it)) {
      return;
    }
    delays_.push_back({"silent", entry.process(), stream.name(),
                       concat("has sent nothing on ", quote(stream.name()), " for ",
                              human_delay(times.idle_ns())),
                       "See whether it hangs, or its camera does",
                       weight_of_silence - stage.blocked});
  }

  void check_subscriber(const v1::StreamEntry& stream, const v1::SubscriberEntry& entry) {
    const v1::SubscriberTimes& times = entry.times();
    const std::string name = quote(stream.name());
    const bool lossless = entry.policy() == v1::LOSSLESS;
    const double own_time = 1 - stage_of(entry.process()).blocked;
    double blocks = 0;
    for (const auto& one : stream.publishers()) blocks = std::max(blocks, one.times().blocked());
    const auto add = [&](const char* kind, std::string message, const char* fix, double weight) {
      delays_.push_back({kind, entry.process(), stream.name(), std::move(message), fix, weight});
    };
    // A member's queue need never fill, since frames go to those that are free.
    const bool full = entry.lag() >= (entry.group().empty() ? entry.depth() : 1);
    const bool never_read =
        entry.received() == 0 && (entry.dropped() > 0 || idle_ns_of(stream) > least_pause_ns);
    if (full && (times.idle_ns() > least_pause_ns || never_read) && (blocks > 0 || !lossless)) {
      add("stuck", concat("takes nothing from its queue of ", name), "See whether it hangs",
          lossless ? weight_of_holding_up + 2 * own_time : weight_of_missing + own_time);
    } else if (lossless && blocks >= 0.02 && is_backed_up(times)) {
      add("slow",
          concat("takes only ", decimal(times.rate()), " frames/s of ", name, age_remark(times),
                 ". Its publisher waits ", percent(blocks), " of the time"),
          "Make it faster, divide its work in a group, or use the latest policy",
          weight_of_holding_up + own_time);
    } else if (lossless || times.idle_ns() > least_pause_ns || times.samples() < 3) {
      return;
    } else if (times.stale() >= 0.9 && entry.depth() > 1 && times.rate() < 200) {
      add("stale",
          concat("always takes an old frame of ", name, " while newer ones wait",
                 age_remark(times)),
          "Subscribe with depth=1", weight_of_missing + own_time + times.missed());
    } else if (times.missed() >= 0.1) {
      add("slow",
          concat("misses ", percent(times.missed()), " of ", name, "'s frames", age_remark(times)),
          "Make it faster, or divide its work in a group",
          weight_of_missing + own_time * times.missed());
    }
  }

  void check_worker(const v1::ServiceEntry& service, const v1::SubscriberEntry& requests) {
    const v1::SubscriberTimes& times = requests.times();
    const std::string name = quote(service.name());
    const double own_time = 1 - stage_of(requests.process()).blocked;
    const bool awaited = std::ranges::any_of(service.callers(), [](const v1::CallerEntry& caller) {
      return caller.requests().times().blocked() >= 0.5;
    });
    if (requests.oldest_held_ns() > std::max(least_pause_ns, 3 * times.held().p99_ns()) ||
        (requests.lag() > 0 && requests.held() == 0 && times.idle_ns() > least_pause_ns)) {
      delays_.push_back({"stuck", requests.process(), service.name(),
                         concat("does not answer its requests of ", name), "See whether it hangs",
                         weight_of_holding_up + 2 * own_time});
    } else if (times.has_held() && times.idle_ns() < least_pause_ns + times.held().p99_ns() &&
               (awaited || is_backed_up(times))) {
      // Of a service's workers, the slowest comes first.
      const double seconds = static_cast<double>(times.held().p50_ns()) / 1e9;
      delays_.push_back({"slow", requests.process(), service.name(),
                         concat("takes ", median_text(times.held()), " for a request of ", name,
                                ", and its callers wait"),
                         "Make it faster, or start another worker",
                         weight_of_missing + own_time + seconds / (1 + seconds)});
    }
  }

  std::map<std::string, Stage> stages_;
  std::vector<Delay> delays_;
};

}  // namespace

std::string Delay::sentence() const { return concat(describe(process), ' ', message); }

std::vector<Delay> find_delays(const Flows& flows) { return DelayFinder(flows).sorted(); }

std::string process_key(const v1::Process& process) {
  if (process.pid() != 0) return concat("pid ", process.pid());
  return process.client_id() != 0 ? concat("client ", process.client_id())
                                  : concat("uid ", process.uid());
}

}  // namespace tensorheap::cli
