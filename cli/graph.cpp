#include "graph/graph.hpp"

#include "error/fail.hpp"
#include "support/options.hpp"
#include "support/terminal.hpp"

namespace tensorheap::cli {
namespace {

class GraphCommand : public Command {
 public:
  void declare(CLI::App& app) override {
    app.add_flag("--dot", dot_, "Print it for Graphviz")->excludes(add_json(app, json_));
  }

  Result<int> run(const Context& context) override {
    TH_ASSIGN(Inspector inspector, Inspector::connect(context));
    TH_ASSIGN(const Flows flows, read_flows(inspector));
    const Graph graph = graph_of(flows);
    print(json_ ? graph_json(graph) : dot_ ? graph_dot(graph) : graph_text(graph));
    return exit_ok;
  }

 private:
  bool json_ = false;
  bool dot_ = false;
};

const Registration<GraphCommand> graph_command({
    .name = "graph",
    .summary = "Show where frames flow, and name the bottleneck",
    .description =
        "Each edge has its rate, the median age of its frames, and how many were dropped. The "
        "bottleneck is a publisher that has gone silent; or else the process in front of which "
        "frames queue, and which waits for nobody itself. The figures are of the last 5 seconds.",
    .examples = {{"tensorheap graph", "Why frames are late."},
                 {"tensorheap graph --dot | dot -Tsvg > graph.svg", "Draw the pipeline."}},
});

}  // namespace
}  // namespace tensorheap::cli
