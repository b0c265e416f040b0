#include "dump/output_file.hpp"
#include "support/format.hpp"
#include "support/inspector.hpp"
#include "support/options.hpp"
#include "support/stop_signal.hpp"
#include "support/terminal.hpp"
#include "trace/timeline.hpp"

namespace tensorheap::cli {
namespace {

class Trace : public Command {
 public:
  void declare(CLI::App& app) override {
    app.add_option("-o,--output", output_, "Where to write; - for standard output")
        ->type_name("FILE")
        ->required();
    add_time(app, "--duration", duration_, "How long to watch, unless it is interrupted (5s)");
  }

  Result<int> run(const Context& context) override {
    // A track keeps at least 95 ms of its samples.
    constexpr Timeout between_looks = std::chrono::milliseconds(40);
    // A sample is written a moment after its time, or longer if its process is descheduled.
    constexpr std::uint64_t overlap_ns = 100'000'000;
    constexpr std::uint64_t most_steps = 1'000'000;
    TH_ASSIGN(Inspector inspector, Inspector::connect(context));
    TH_ASSIGN(const UniqueFd stop, watch_for_stop());
    OutputFile file;
    TH_TRY(file.open(output_));
    TH_ASSIGN(const v1::TrackList first, inspector.tracks(INT64_MAX));
    Timeline timeline(first.now_ns());
    const Deadline deadline(duration_);
    for (bool goes_on = true; goes_on;) {
      goes_on = !Deadline(std::min(between_looks, deadline.remaining())).poll(stop.get()) &&
                !deadline.passed();
      auto list = inspector.tracks(timeline.end_ns() - overlap_ns);
      if (list) timeline.add(std::move(*list));
      if (list && timeline.steps() < most_steps) continue;
      print_diagnostic("the trace ends early: " +
                       (list ? concat("it has ", most_steps, " events") : list.error().message));
      break;
    }
    const std::uint64_t flows = timeline.connect();
    const std::string bytes = perfetto_trace(timeline);
    file.write(std::as_bytes(std::span(bytes)));
    TH_TRY(file.finish());
    print_diagnostic(concat("wrote ", counted(timeline.steps(), "event"), " and ",
                            counted(flows, "flow"), " to ", quote(output_)));
    return exit_ok;
  }

 private:
  std::string output_;
  Timeout duration_ = std::chrono::seconds(5);
};

const Registration<Trace> trace_command({
    .name = "trace",
    .summary = "Write each frame's way through the processes, for Perfetto",
    .description =
        "Each process has a track for what it sends and for what it holds, and arrows follow a "
        "frame from one to the next. Programs need no change, and run no differently meanwhile. "
        "Above 1,000 frames a second, a stream is sampled.",
    .examples = {{"tensorheap trace -o run.pftrace --duration 10s", "Then open it in Perfetto."}},
});

}  // namespace
}  // namespace tensorheap::cli
