#include "trace/timeline.hpp"

#include "support/delays.hpp"

namespace tensorheap::cli {

void Timeline::add(v1::TrackList list) {
  end_ns_ = list.now_ns();
  for (v1::Track& given : *list.mutable_tracks()) {
    Track& track = tracks_[given.id()];
    for (const v1::Track::Sample& sample : given.samples()) {
      if (sample.time_ns() < start_ns_) continue;
      // A frame that was held last time comes again, with its span.
      steps_ += track.steps.insert_or_assign(sample.number(), Step{sample}).second ? 1 : 0;
      end_ns_ = std::max(end_ns_, sample.time_ns());
    }
    given.clear_samples();
    track.about = std::move(given);
  }
}

std::uint64_t Timeline::connect() {
  std::uint64_t flows = 0;
  const auto join_steps = [&flows](Step& from, Step& to) {
    from.flows_begun.push_back(++flows);
    to.flows_ended.push_back(flows);
  };
  const auto each_step = [this](bool sent, const auto& visit) {
    for (auto& [id, track] : tracks_) {
      if (track.about.sends() != sent) continue;
      for (auto& [number, step] : track.steps) visit(track.about, step);
    }
  };
  const auto frame_of = [](const v1::Track& about, const Step& step) {
    return std::tuple(about.epoch(), step.sample.sequence(), step.sample.caller());
  };
  std::map<std::tuple<std::uint64_t, std::uint64_t, std::uint64_t>, Step*> sendings;
  each_step(true,
            [&](const v1::Track& about, Step& step) { sendings[frame_of(about, step)] = &step; });

  // What is made from a frame has its timestamp.
  std::multimap<std::pair<std::string, std::int64_t>, Step*> receipts;
  each_step(false, [&](const v1::Track& about, Step& step) {
    receipts.emplace(std::pair(process_key(about.process()), step.sample.timestamp()), &step);
    const auto sent = sendings.find(frame_of(about, step));
    if (sent == sendings.end()) return;
    // A publisher reads the clock only after it has handed the frame over.
    v1::Track::Sample& sending = sent->second->sample;
    sending.set_time_ns(std::min(sending.time_ns(), step.sample.time_ns() - 1));
    join_steps(*sent->second, step);
  });
  each_step(true, [&](const v1::Track& about, Step& step) {
    const auto [first, last] =
        receipts.equal_range({process_key(about.process()), step.sample.timestamp()});
    Step* cause = nullptr;
    for (auto at = first; at != last; ++at) {
      const v1::Track::Sample& received = at->second->sample;
      // Cameras that are triggered together have equal timestamps. A reply carries no origin.
      const bool other_origin = about.carries() != v1::Track::REPLIES && received.caller() == 0 &&
                                received.origin_epoch() != step.sample.origin_epoch();
      if (other_origin || received.time_ns() >= step.sample.time_ns()) continue;
      if (cause == nullptr || received.time_ns() > cause->sample.time_ns()) cause = at->second;
    }
    if (cause != nullptr) join_steps(*cause, step);
  });
  return flows;
}

}  // namespace tensorheap::cli
