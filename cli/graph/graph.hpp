// Processes, streams and services, and the frames that pass between them.
#pragma once

#include <map>

#include "support/delays.hpp"

namespace tensorheap::cli {

struct Graph {
  struct Node {
    /// "process", "stream" or "service".
    std::string kind;
    std::string name;
    /// Of a process.
    v1::Process process;
  };
  struct Edge {
    /// Indices into `nodes`.
    std::size_t from = 0;
    std::size_t to = 0;
    /// "publishes", "subscribes", "calls" or "serves".
    std::string kind;
    double rate = 0;
    /// As they are sent or received; for a caller, as the replies are. Zero if it is not known.
    v1::Quantiles age;
    /// For a publisher, what its source skipped and its groups lost.
    std::uint64_t dropped = 0;
    /// Such as its policy, or how much it waits.
    std::string note;
  };

  std::vector<Node> nodes;
  std::vector<Edge> edges;
  std::vector<Delay> delays;
};

[[nodiscard]] Graph graph_of(const Flows& flows);

[[nodiscard]] std::string graph_text(const Graph& graph);
[[nodiscard]] std::string graph_json(const Graph& graph);
[[nodiscard]] std::string graph_dot(const Graph& graph);

}  // namespace tensorheap::cli
