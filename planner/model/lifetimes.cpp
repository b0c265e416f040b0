#include <algorithm>

#include "error/fail.hpp"
#include "model/graph.hpp"

namespace tensorheap::planner {
namespace {

constexpr std::int64_t never = -1;
/// Bounds the work on a small file whose subgraphs call each other many times over.
constexpr std::size_t max_tensor_uses = 20 * max_operator_runs;

bool can_share(const ModelTensor& input, const ModelTensor& output, Reuse reuse) {
  if (input.kind != TensorKind::activation || output.kind != TensorKind::activation ||
      byte_size(input.layout) != byte_size(output.layout)) {
    return false;
  }
  const auto* from = std::get_if<Tensor>(&input.layout);
  const auto* to = std::get_if<Tensor>(&output.layout);
  return from != nullptr && to != nullptr && element_size(from->dtype) == element_size(to->dtype) &&
         (reuse == Reuse::reshape || from->shape == to->shape);
}

class Tracer {
 public:
  Tracer(const std::vector<Graph>& graphs, Model& model)
      : graphs_(graphs), model_(model), uses_(model.tensors.size()), visits_(graphs.size()) {}

  Result<> run() {
    std::vector<bool> is_called(graphs_.size());
    for (const Graph& graph : graphs_) {
      for (const Node& node : graph.nodes) {
        for (const std::size_t callee : node.calls) is_called[callee] = true;
      }
    }
    TH_TRY(walk(0, 0));
    for (std::size_t graph = 1; graph < graphs_.size(); ++graph) {
      if (!is_called[graph]) TH_TRY(walk(graph, 0));
    }
    // Any graph that is still unvisited is part of a cycle of calls, which walk() reports.
    for (std::size_t graph = 1; graph < graphs_.size(); ++graph) {
      if (visits_[graph] == Visit::not_yet) TH_TRY(walk(graph, 0));
    }
    hold(graphs_[0].outputs);
    set_lifetimes();
    find_replacements();
    return {};
  }

 private:
  enum class Visit { not_yet, under_way, done };

  struct Use {
    std::int64_t first_write = never;
    std::int64_t first_read = never;
    std::int64_t last = never;
    /// The start of the graph in which it was first read.
    std::int64_t entry = 0;
    /// It is still needed when the operator at this time has finished: by a caller, or the user.
    std::int64_t held_until = never;
    bool is_input = false;
  };

  [[nodiscard]] std::int64_t now() const { return std::ssize(model_.operators) - 1; }

  Result<> walk(std::size_t number, std::size_t depth) {
    if (visits_[number] == Visit::under_way) {
      return fail(Code::bad_file, "subgraph ", number, " calls itself, so its memory has no bound");
    }
    if (depth > max_subgraph_depth) {
      return fail(Code::too_large, "subgraphs are nested more than ", max_subgraph_depth, " deep");
    }
    visits_[number] = Visit::under_way;
    const Graph& graph = graphs_[number];
    const std::int64_t entry = now() + 1;
    for (const std::size_t tensor : graph.inputs) {
      if (uses_[tensor].first_write == never) uses_[tensor].first_write = entry;
      uses_[tensor].last = entry;
      uses_[tensor].is_input = true;
    }
    TH_TRY(count_work(graph.inputs.size() + graph.outputs.size()));
    if (graph.nodes.empty()) model_.operators.push_back({"", number, 0});
    for (const Node& node : graph.nodes) {
      TH_TRY(count_work(node.inputs.size() + node.outputs.size()));
      model_.operators.push_back({node.type, number, node.index, node.scratch_bytes});
      if (node.reuse != Reuse::none && node.outputs.size() == 1)
        reusers_.emplace_back(&node, now());
      read(node.inputs, entry);
      TH_TRY(write(node.outputs));
      for (const std::size_t callee : node.calls) TH_TRY(walk(callee, depth + 1));
      for (const std::size_t tensor : node.inputs) uses_[tensor].last = now();
      for (const std::size_t tensor : node.outputs) uses_[tensor].last = now();
      if (node.calls.empty()) continue;
      for (const std::size_t tensor : node.inputs) uses_[tensor].held_until = now();
    }
    read(graph.outputs, entry);
    hold(graph.outputs);
    if (graph.keeps_inputs) hold(graph.inputs);
    visits_[number] = Visit::done;
    return {};
  }

  Result<> count_work(std::size_t tensor_uses) {
    tensor_uses_ += tensor_uses;
    if (model_.operators.size() < max_operator_runs && tensor_uses_ <= max_tensor_uses) return {};
    return fail(Code::too_large, "with its subgraphs written out, the model has more than ",
                max_operator_runs, " operators or ", max_tensor_uses, " uses of tensors");
  }

  void read(const std::vector<std::size_t>& tensors, std::int64_t entry) {
    for (const std::size_t tensor : tensors) {
      Use& use = uses_[tensor];
      if (use.first_read != never) continue;
      use.first_read = now();
      use.entry = entry;
    }
  }

  Result<> write(const std::vector<std::size_t>& tensors) {
    for (const std::size_t tensor : tensors) {
      Use& use = uses_[tensor];
      if (use.first_write != never) continue;
      if (use.first_read != never && model_.tensors[tensor].kind == TensorKind::activation) {
        return fail(Code::bad_file, "tensor ", describe(model_.tensors[tensor]),
                    " has an invalid lifetime: ", operator_at(use.first_read), " reads it before ",
                    operator_at(now()), " has written it");
      }
      use.first_write = now();
    }
    return {};
  }

  void hold(const std::vector<std::size_t>& tensors) {
    for (const std::size_t tensor : tensors) {
      uses_[tensor].last = now();
      uses_[tensor].held_until = now();
    }
  }

  [[nodiscard]] std::string operator_at(std::int64_t time) const {
    const Operator& op = model_.operators[static_cast<std::size_t>(time)];
    return concat("operator ", op.index, " (", printable(op.type), ')',
                  op.subgraph == 0 ? "" : concat(" of subgraph ", op.subgraph));
  }

  void set_lifetimes() {
    for (std::size_t index = 0; index < uses_.size(); ++index) {
      ModelTensor& tensor = model_.tensors[index];
      const Use& use = uses_[index];
      if (tensor.kind != TensorKind::activation) continue;
      // One that nothing writes is live from its graph's start. One that nothing uses at all still
      // gets memory from TFLite Micro.
      tensor.lower = use.first_write == never ? use.entry : use.first_write;
      tensor.upper = std::max(use.last, tensor.lower) + 1;
    }
  }

  void find_replacements() {
    for (const auto& [node, time] : reusers_) {
      ModelTensor& output = model_.tensors[node->outputs[0]];
      if (output.lower != time || uses_[node->outputs[0]].is_input) continue;
      for (const std::size_t index : node->inputs) {
        const ModelTensor& input = model_.tensors[index];
        const bool dies_here = input.upper == time + 1 && uses_[index].held_until < time;
        if (dies_here && can_share(input, output, node->reuse)) {
          output.can_replace = index;
          break;
        }
        if (node->reuse == Reuse::reshape) break;
      }
    }
  }

  const std::vector<Graph>& graphs_;
  Model& model_;
  std::vector<Use> uses_;
  std::vector<Visit> visits_;
  std::vector<std::pair<const Node*, std::int64_t>> reusers_;
  std::size_t tensor_uses_ = 0;
};

}  // namespace

Result<> trace_lifetimes(const std::vector<Graph>& graphs, Model& model) {
  model.inputs = graphs.front().inputs;
  model.outputs = graphs.front().outputs;
  return Tracer(graphs, model).run();
}

}  // namespace tensorheap::planner
