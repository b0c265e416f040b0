#include "graph/graph.hpp"
#include "support/entries.hpp"
#include "support/format.hpp"
#include "support/table.hpp"
#include "text/text.hpp"

namespace tensorheap::cli {
namespace {

std::string label_of(const Graph::Node& node) {
  return node.kind == "process" ? describe(node.process) : concat(node.kind, ' ', node.name);
}

void write_delay(Json& json, const Delay& delay) {
  write_process_fields(json.begin_object(), delay.process);
  json.field("kind", delay.kind).field("on", delay.name).field("message", delay.message);
  json.field("fix", delay.fix).end_object();
}

/// Graphviz reads escapes and entities in a label, so each line is made plain first.
std::string dot_label(const std::vector<std::string>& lines) {
  std::string label = "label=\"";
  for (const std::string& line : lines) {
    if (line.empty()) continue;
    for (const char letter : printable(line)) {
      if (letter == '"' || letter == '\\') label += '\\';
      label += letter == '&' ? "&amp;" : std::string(1, letter);
    }
    label += "\\n";
  }
  return label + '"';
}

std::string dot_node(const Graph& graph, const Graph::Node& node) {
  if (node.kind != "process") {
    return concat(dot_label({node.name}), node.kind == "stream" ? "" : ", shape=hexagon");
  }
  const auto delay = std::ranges::find(graph.delays, process_key(node.process),
                                       [](const Delay& one) { return process_key(one.process); });
  const bool is_late = delay != graph.delays.end();
  const bool is_bottleneck = is_late && delay == graph.delays.begin();
  return concat(
      dot_label({node.name, process_key(node.process),
                 is_late ? concat(is_bottleneck ? "bottleneck: " : "", delay->kind) : ""}),
      ", shape=box, style=filled, fillcolor=",
      is_bottleneck ? "salmon"
      : is_late     ? "khaki"
                    : "gray95");
}

}  // namespace

std::string graph_text(const Graph& graph) {
  Table table({"FROM", "TO", ">PER SECOND", ">AGE", ">DROPPED", "NOTE"});
  for (const Graph::Edge& edge : graph.edges) {
    table.add({label_of(graph.nodes[edge.from]), label_of(graph.nodes[edge.to]), decimal(edge.rate),
               median_text(edge.age), concat(edge.dropped), edge.note});
  }
  std::string text = table.text() + (graph.delays.empty() ? "\nNo bottleneck.\n" : "\n");
  for (const Delay& delay : graph.delays) {
    const bool first = &delay == graph.delays.data();
    text +=
        concat(first ? styled("Bottleneck: ", Style::red) : "Also: ", printable(delay.sentence()),
               ". ", delay.fix, ".\n");
  }
  return text;
}

std::string graph_json(const Graph& graph) {
  Json json;
  json.begin_object().list("nodes", graph.nodes, [&](Json& out, const Graph::Node& node) {
    out.begin_object().field("id", &node - graph.nodes.data()).field("kind", node.kind);
    if (node.kind == "process") {
      write_process_fields(out, node.process);
    } else {
      out.field("name", node.name);
    }
    out.end_object();
  });
  json.list("edges", graph.edges, [](Json& out, const Graph::Edge& edge) {
    const bool has_age = edge.age.p99_ns() != 0;
    out.begin_object().field("from", edge.from).field("to", edge.to).field("kind", edge.kind);
    out.field("rate", edge.rate).seconds("age_p50", edge.age.p50_ns(), has_age);
    out.seconds("age_p99", edge.age.p99_ns(), has_age).field("dropped", edge.dropped).end_object();
  });
  json.key("bottleneck");
  if (graph.delays.empty()) {
    json.null();
  } else {
    write_delay(json, graph.delays.front());
  }
  return json.list("delays", graph.delays, write_delay).end_object().text();
}

std::string graph_dot(const Graph& graph) {
  std::string text =
      "digraph tensorheap {\n  rankdir=LR;\n  node [fontname=Helvetica, fontsize=11];\n"
      "  edge [fontname=Helvetica, fontsize=9];\n";
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    text += concat("  n", index, " [", dot_node(graph, graph.nodes[index]), "];\n");
  }
  for (const Graph::Edge& edge : graph.edges) {
    text += concat("  n", edge.from, " -> n", edge.to, " [",
                   dot_label({concat(decimal(edge.rate), "/s, age ", median_text(edge.age)),
                              concat(edge.dropped, " dropped"), edge.note}),
                   "];\n");
  }
  return text + "}\n";
}

}  // namespace tensorheap::cli
