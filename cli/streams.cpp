#include "error/fail.hpp"
#include "support/entries.hpp"
#include "support/format.hpp"
#include "support/inspector.hpp"
#include "support/table.hpp"

namespace tensorheap::cli {
namespace {

/// The daemon keeps a reason for just as long as a publisher does not serve the subscriber.
const char* state_of(const v1::SubscriberEntry& entry) {
  if (!entry.linked()) return "waiting";
  return entry.refusal().empty() ? "served" : "paused";
}

std::string note_on(const v1::SubscriberEntry& entry) {
  if (!entry.refusal().empty()) return concat(state_of(entry), ": ", entry.refusal());
  return entry.linked() ? "" : "waiting for a publisher";
}

void write_subscriber(Json& json, const v1::SubscriberEntry& entry) {
  const v1::Process& process = entry.process();
  json.begin_object().field("pid", process.pid()).field("uid", process.uid());
  json.field("name", process.name()).field("client", std::to_string(process.client_id()));
  json.field("policy", describe(entry.policy())).field("depth", entry.depth());
  json.field("hold", entry.hold()).field("linked", entry.linked()).field("state", state_of(entry));
  json.field("received", entry.received()).field("dropped", entry.dropped());
  json.field("lag", entry.lag()).field("held", entry.held()).key("oldest_held");
  if (entry.held() == 0) {
    json.null();
  } else {
    json.begin_object().field("sequence", entry.oldest_held_sequence());
    json.field("age_ns", entry.oldest_held_ns()).end_object();
  }
  json.field_or_null("refusal", entry.refusal());
  json.end_object();
}

void write_stream(Json& json, const v1::StreamEntry& stream) {
  json.begin_object().field("name", stream.name()).key("publisher");
  if (stream.has_publisher()) {
    write_process(json, stream.publisher());
  } else {
    json.null();
  }
  write_layout(json.key("layout"), stream.layout());
  json.field("generation", stream.generation()).field("pool_buffers", stream.pool_buffers());
  json.field("pool_bytes", stream.pool_bytes()).list("heaps", stream.heaps());
  json.field("sent", stream.sent()).field("rate", stream.rate());
  json.list("subscribers", stream.subscribers(), write_subscriber).end_object();
}

std::string stream_tables(const std::vector<v1::StreamEntry>& streams) {
  Table publishers({"STREAM", "PUBLISHER", "LAYOUT", ">FPS", ">SENT", ">BUFFERS", ">POOL", "HEAP"});
  Table subscribers({"STREAM", "SUBSCRIBER", "POLICY", ">RECEIVED", ">DROPPED", ">LAG", ">HELD",
                     "OLDEST HELD", "NOTE"});
  for (const v1::StreamEntry& stream : streams) {
    publishers.add({stream.name(), describe(stream.publisher()), describe(stream.layout()),
                    decimal(stream.rate()), concat(stream.sent()), concat(stream.pool_buffers()),
                    human_size(stream.pool_bytes()),
                    or_dash(join({stream.heaps().begin(), stream.heaps().end()}))});
    for (const v1::SubscriberEntry& entry : stream.subscribers()) {
      const std::string oldest =
          concat(human_age(entry.oldest_held_ns()), " (frame ", entry.oldest_held_sequence(), ')');
      subscribers.add(
          {stream.name(), describe(entry.process()), describe(entry.policy()),
           concat(entry.received()), concat(entry.dropped()),
           concat(entry.lag(), '/', entry.depth()), concat(entry.held(), '/', entry.hold()),
           entry.held() == 0 ? "-" : oldest, note_on(entry)},
          entry.lag() >= entry.depth() ? Style::yellow : Style::plain);
    }
  }
  return publishers.text() + (subscribers.size() == 0 ? "" : '\n' + subscribers.text());
}

class Streams : public Command {
 public:
  void declare(Options& options) override { options.add_json(json_); }

  Result<int> run(const Context& context) override {
    TH_ASSIGN(Inspector inspector, Inspector::connect(context));
    TH_ASSIGN(const auto streams, inspector.streams());
    print(json_ ? json_list("streams", streams, write_stream) : stream_tables(streams));
    return exit_ok;
  }

 private:
  bool json_ = false;
};

const Registration<Streams> streams_command({
    .name = "streams",
    .summary = "List streams with their rates, and how each subscriber keeps up",
    .description =
        "LAG is the frames that wait in a subscriber's queue, out of its depth. HELD is "
        "the frames that it has received and not released, out of its limit. A "
        "subscriber that cannot be served for now is waiting or paused, and NOTE says why. The "
        "counters are read from shared memory, so asking interrupts nobody.",
    .examples = {{"tensorheap streams", "Which subscriber is dropping frames."}},
});

}  // namespace
}  // namespace tensorheap::cli
