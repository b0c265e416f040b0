#include "graph/graph.hpp"
#include "support/entries.hpp"
#include "support/format.hpp"
#include "text/text.hpp"

namespace tensorheap::cli {
namespace {

class GraphBuilder {
 public:
  void add(const v1::StreamEntry& stream) {
    const std::size_t node = add_node({"stream", stream.name()});
    for (const v1::PublisherEntry& entry : stream.publishers()) {
      add_sender(entry, node, "publishes", entry.times().age());
    }
    for (const v1::SubscriberEntry& entry : stream.subscribers()) {
      add_receiver(
          entry, node, "subscribes",
          concat(describe(entry.policy()), entry.group().empty() ? "" : ", group ", entry.group()));
    }
  }

  void add(const v1::ServiceEntry& service) {
    const std::size_t node = add_node({"service", service.name()});
    for (const v1::CallerEntry& caller : service.callers()) {
      add_sender(caller.requests(), node, "calls", caller.replies().times().age());
    }
    for (const v1::WorkerEntry& worker : service.workers()) {
      add_receiver(worker.requests(), node, "serves",
                   "takes " + median_text(worker.requests().times().held()));
    }
  }

  Graph graph;

 private:
  std::size_t add_node(Graph::Node node) {
    graph.nodes.push_back(std::move(node));
    return graph.nodes.size() - 1;
  }

  std::size_t node_of(const v1::Process& process) {
    const auto [place, is_new] = processes_.try_emplace(process_key(process));
    if (is_new) place->second = add_node({"process", process.name(), process});
    return place->second;
  }

  void add_sender(const v1::PublisherEntry& entry, std::size_t to, const char* kind,
                  const v1::Quantiles& age) {
    const v1::PublisherTimes& times = entry.times();
    std::vector<std::string> notes;
    if (times.blocked() >= 0.01) notes.push_back("blocked " + percent(times.blocked()));
    if (times.idle_ns() >= 1'000'000'000) notes.push_back("idle " + human_delay(times.idle_ns()));
    graph.edges.push_back({node_of(entry.process()), to, kind, entry.rate(), age,
                           times.skipped() + entry.lost(), join(notes)});
  }

  void add_receiver(const v1::SubscriberEntry& entry, std::size_t from, const char* kind,
                    std::string note) {
    graph.edges.push_back({from, node_of(entry.process()), kind, entry.times().rate(),
                           entry.times().age(), entry.dropped(), std::move(note)});
  }

  std::map<std::string, std::size_t> processes_;
};

}  // namespace

Graph graph_of(const Flows& flows) {
  GraphBuilder builder;
  for (const v1::StreamEntry& stream : flows.streams) builder.add(stream);
  for (const v1::ServiceEntry& service : flows.services) builder.add(service);
  builder.graph.delays = find_delays(flows);
  return std::move(builder.graph);
}

}  // namespace tensorheap::cli
