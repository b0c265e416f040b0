// A Timeline as Perfetto's track events: an instant for each sending, and a slice for each hold.
#include "support/delays.hpp"
#include "text/text.hpp"
#include "trace/perfetto.pb.h"
#include "trace/timeline.hpp"

namespace tensorheap::cli {
namespace {

class PerfettoWriter {
 public:
  explicit PerfettoWriter(const Timeline& timeline) : end_ns_(timeline.end_ns()) {
    for (const auto& [id, track] : timeline.tracks()) {
      if (track.about.carries() == v1::Track::FRAMES)
        streams_[track.about.epoch()] = track.about.name();
    }
    for (const auto& [id, track] : timeline.tracks()) {
      track.about.sends() ? write_sendings(track) : write_holds(track);
    }
  }

  std::string bytes;

 private:
  static std::string title_of(const v1::Track& about) {
    constexpr std::array sent = {"sends ", "calls ", "answers "};
    constexpr std::array received = {"holds ", "serves ", "replies of "};
    const std::size_t kind = static_cast<std::size_t>(about.carries()) % sent.size();
    return concat((about.sends() ? sent : received).at(kind), printable(about.name()));
  }

  /// A trace is its packets, one after another.
  void write(perfetto::Packet packet) {
    packet.set_sequence_id(1);
    perfetto::Trace trace;
    *trace.add_packet() = std::move(packet);
    bytes += trace.SerializeAsString();
  }

  std::uint64_t add_track(const v1::Track& about) {
    const auto [parent, is_new] = processes_.try_emplace(process_key(about.process()));
    perfetto::Packet packet;
    if (is_new) {
      packet.mutable_track()->set_uuid(parent->second = ++last_uuid_);
      packet.mutable_track()->mutable_process()->set_pid(about.process().pid());
      packet.mutable_track()->mutable_process()->set_name(printable(about.process().name()));
      write(std::exchange(packet, {}));
    }
    packet.mutable_track()->set_uuid(++last_uuid_);
    packet.mutable_track()->set_parent_uuid(parent->second);
    packet.mutable_track()->set_name(title_of(about));
    write(std::move(packet));
    return last_uuid_;
  }

  static perfetto::Packet event_at(std::uint64_t time_ns, std::uint64_t track,
                                   perfetto::Event::Type type) {
    perfetto::Packet packet;
    packet.set_timestamp(time_ns);
    packet.mutable_event()->set_track_uuid(track);
    packet.mutable_event()->set_type(type);
    return packet;
  }

  static void add_number(perfetto::Packet& packet, const char* name, std::uint64_t number) {
    perfetto::Event::Argument& argument = *packet.mutable_event()->add_arguments();
    argument.set_name(name);
    argument.set_number(number);
  }

  perfetto::Packet describe_step(const v1::Track& about, const Timeline::Step& step,
                                 std::uint64_t track) {
    const v1::Track::Sample& sample = step.sample;
    perfetto::Packet packet = event_at(
        sample.time_ns(), track, about.sends() ? perfetto::Event::INSTANT : perfetto::Event::BEGIN);
    perfetto::Event& event = *packet.mutable_event();
    event.set_name(concat(printable(about.name()), ' ', sample.sequence()));
    event.mutable_flows_begun()->Add(step.flows_begun.begin(), step.flows_begun.end());
    event.mutable_flows_ended()->Add(step.flows_ended.begin(), step.flows_ended.end());
    if (const auto origin = streams_.find(sample.origin_epoch()); origin != streams_.end()) {
      perfetto::Event::Argument& argument = *event.add_arguments();
      argument.set_name("origin");
      argument.set_text(concat(printable(origin->second), ' ', sample.origin_sequence()));
    }
    if (sample.timestamp() > 0 && std::cmp_less_equal(sample.timestamp(), sample.time_ns())) {
      add_number(packet, "age_us", (sample.time_ns() - sample.timestamp()) / 1000);
    }
    return packet;
  }

  void write_sendings(const Timeline::Track& track) {
    if (track.steps.empty()) return;
    const std::uint64_t uuid = add_track(track.about);
    std::uint64_t blocked_ns = track.steps.begin()->second.sample.span_ns();
    for (const auto& [number, step] : track.steps) {
      perfetto::Packet packet = describe_step(track.about, step, uuid);
      const std::uint64_t before = std::exchange(blocked_ns, step.sample.span_ns());
      if (blocked_ns > before) add_number(packet, "blocked_us", (blocked_ns - before) / 1000);
      write(std::move(packet));
    }
  }

  /// Slices on one track must nest, so frames that are held at once each get a lane.
  void write_holds(const Timeline::Track& track) {
    struct Lane {
      std::uint64_t uuid;
      std::uint64_t free_at_ns;
    };
    std::vector<Lane> lanes;
    for (const auto& [number, step] : track.steps) {
      const std::uint64_t begin_ns = step.sample.time_ns();
      auto lane =
          std::ranges::find_if(lanes, [&](const Lane& one) { return one.free_at_ns < begin_ns; });
      if (lane == lanes.end()) lane = lanes.insert(lane, {add_track(track.about), 0});
      lane->free_at_ns = step.sample.span_ns() != 0 ? begin_ns + step.sample.span_ns() : end_ns_;
      write(describe_step(track.about, step, lane->uuid));
      write(event_at(lane->free_at_ns, lane->uuid, perfetto::Event::END));
    }
  }

  std::uint64_t end_ns_;
  std::uint64_t last_uuid_ = 0;
  std::map<std::string, std::uint64_t> processes_;
  /// By their publishers' epochs.
  std::map<std::uint64_t, std::string> streams_;
};

}  // namespace

std::string perfetto_trace(const Timeline& timeline) { return PerfettoWriter(timeline).bytes; }

}  // namespace tensorheap::cli
