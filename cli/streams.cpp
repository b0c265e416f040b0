#include "error/fail.hpp"
#include "streams/output.hpp"
#include "support/options.hpp"
#include "support/terminal.hpp"

namespace tensorheap::cli {
namespace {

class Streams : public Command {
 public:
  void declare(CLI::App& app) override { add_json(app, json_); }

  Result<int> run(const Context& context) override {
    TH_ASSIGN(Inspector inspector, Inspector::connect(context));
    TH_ASSIGN(const Flows flows, read_flows(inspector));
    print(json_ ? flows_json(flows) : flows_text(flows));
    return exit_ok;
  }

 private:
  bool json_ = false;
};

const Registration<Streams> streams_command({
    .name = "streams",
    .summary = "List streams and services with their rates, and how each reader keeps up",
    .description =
        "There is a table each of publishers, subscribers, patterns, workers and callers, if there "
        "are any.\n"
        "IDLE is the time since the last frame, and BLOCKED the share of the last seconds spent "
        "waiting for subscribers, or for replies. AGE is how old frames are on receipt, by their "
        "origin's timestamp, and HELD P50 how long they are usually kept.\n"
        "LAG is the frames that wait in a subscriber's queue, out of its depth. HELD is "
        "the frames that it has received and not released, out of its limit. A "
        "subscriber that cannot be served for now is waiting or paused, and NOTE says why. The "
        "counters are read from shared memory, so asking interrupts nobody.",
    .examples = {{"tensorheap streams", "Which subscriber is dropping frames."},
                 {"tensorheap streams --json | jq .services", "Each service's calls in flight."}},
});

}  // namespace
}  // namespace tensorheap::cli
