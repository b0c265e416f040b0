#include "streams/output.hpp"
#include "support/entries.hpp"
#include "support/format.hpp"
#include "support/table.hpp"
#include "text/text.hpp"

namespace tensorheap::cli {
namespace {

/// Those that are not empty.
std::string notes(std::vector<std::string> parts) {
  std::erase(parts, "");
  return join(parts, "; ");
}

std::string prefixed(std::string_view label, const std::string& text) {
  return text.empty() ? "" : concat(label, text);
}

std::string trouble_of(const v1::SubscriberEntry& entry, const char* if_unlinked) {
  if (!entry.refusal().empty()) return concat(state_of(entry), ": ", entry.refusal());
  return entry.linked() ? "" : if_unlinked;
}

std::string oldest_held(const v1::SubscriberEntry& entry) {
  if (entry.held() == 0) return "-";
  return concat(human_age(entry.oldest_held_ns()), " (frame ", entry.oldest_held_sequence(), ')');
}

std::string held_of(const v1::SubscriberEntry& entry) {
  return concat(entry.held(), '/', entry.hold());
}

std::string age_of(const v1::SubscriberEntry& entry) {
  if (!entry.times().has_age()) return "-";
  return concat(median_text(entry.times().age()), '/', human_delay(entry.times().age().p99_ns()));
}

std::string blocked_of(const v1::PublisherEntry& entry) {
  return entry.has_times() ? percent(entry.times().blocked()) : "-";
}

Table publisher_table(const Flows& flows) {
  Table table({"STREAM", "PUBLISHER", "LAYOUT", ">FPS", ">SENT", ">BUFFERS", ">POOL", "HEAP",
               ">IDLE", ">BLOCKED", "NOTE"});
  for (const v1::StreamEntry& stream : flows.streams) {
    const auto add = [&](const v1::PublisherEntry& entry) {
      table.add({stream.name(), describe(entry.process()), describe(stream.layout()),
                 decimal(entry.rate()), concat(entry.sent()), concat(entry.pool_buffers()),
                 human_size(entry.pool_bytes()),
                 or_dash(join({stream.heaps().begin(), stream.heaps().end()})),
                 entry.has_times() ? human_delay(entry.times().idle_ns()) : "-", blocked_of(entry),
                 notes({stream.shared() ? "shared" : "",
                        entry.times().skipped() == 0
                            ? ""
                            : "skipped " + counted(entry.times().skipped(), "frame"),
                        entry.finished() ? "finished" : "",
                        entry.retain() == 0 ? "" : concat("retains ", entry.retain()),
                        entry.lost() == 0 ? "" : "groups lost " + counted(entry.lost(), "frame")})},
                entry.lost() == 0 ? Style::plain : Style::yellow);
    };
    for (const v1::PublisherEntry& entry : stream.publishers()) add(entry);
    if (stream.publishers().empty()) add({});
  }
  return table;
}

Table subscriber_table(const Flows& flows) {
  Table table({"STREAM", "SUBSCRIBER", "POLICY", ">RECEIVED", ">DROPPED", ">LAG", ">HELD",
               "OLDEST HELD", ">HELD P50", ">AGE P50/P99", "NOTE"});
  for (const v1::StreamEntry& stream : flows.streams) {
    for (const v1::SubscriberEntry& entry : stream.subscribers()) {
      table.add({stream.name(), describe(entry.process()), describe(entry.policy()),
                 concat(entry.received()), concat(entry.dropped()),
                 concat(entry.lag(), '/', entry.depth()), held_of(entry), oldest_held(entry),
                 median_text(entry.times().held()), age_of(entry),
                 notes({prefixed("group ", entry.group()), prefixed("pattern ", entry.pattern()),
                        trouble_of(entry, "waiting for a publisher")})},
                entry.lag() >= entry.depth() ? Style::yellow : Style::plain);
    }
  }
  return table;
}

Table pattern_table(const Flows& flows) {
  Table table(
      {"PATTERN", "SUBSCRIBER", "POLICY", ">STREAMS", ">RECEIVED", ">DROPPED", ">HELD", "NOTE"});
  for (const v1::PatternEntry& pattern : flows.patterns) {
    const v1::SubscriberEntry& entry = pattern.subscriber();
    table.add({entry.pattern(), describe(entry.process()), describe(entry.policy()),
               concat(pattern.streams_size()), concat(entry.received()), concat(entry.dropped()),
               held_of(entry),
               notes({prefixed("group ", entry.group()),
                      entry.refusal().empty() && !entry.linked() ? "matches no stream" : "",
                      prefixed("refused: ", entry.refusal())})});
  }
  return table;
}

Table worker_table(const Flows& flows) {
  Table table({"SERVICE", "WORKER", "REPLY", ">CALLS/S", ">ANSWERED", ">LAG", ">HELD", ">HELD FOR",
               ">POOL", ">HELD P50", ">AGE P50/P99", "NOTE"});
  for (const v1::ServiceEntry& service : flows.services) {
    for (const v1::WorkerEntry& worker : service.workers()) {
      const v1::SubscriberEntry& requests = worker.requests();
      table.add(
          {service.name(), describe(requests.process()), describe(service.reply_layout()),
           decimal(worker.replies().rate()), concat(worker.replies().sent()),
           concat(requests.lag()), held_of(requests),
           requests.held() == 0 ? "-" : human_age(requests.oldest_held_ns()),
           human_size(worker.replies().pool_bytes()), median_text(requests.times().held()),
           age_of(requests),
           notes({worker.has_request_layout() ? "takes " + describe(worker.request_layout()) : "",
                  prefixed("refused: ", requests.refusal())})});
    }
  }
  return table;
}

Table caller_table(const Flows& flows) {
  Table table({"SERVICE", "CALLER", ">WORKERS", ">CALLS/S", ">CALLS", ">IN FLIGHT", ">REPLIES HELD",
               ">BLOCKED", ">AGE P50/P99", "NOTE"});
  for (const v1::ServiceEntry& service : flows.services) {
    for (const v1::CallerEntry& caller : service.callers()) {
      const v1::PublisherEntry& requests = caller.requests();
      table.add(
          {service.name(), describe(requests.process()), concat(caller.workers()),
           decimal(requests.rate()), concat(requests.sent()),
           concat(caller.in_flight(), '/', caller.max_in_flight()), concat(caller.replies().held()),
           blocked_of(requests), age_of(caller.replies()),
           notes({caller.workers() == 0 ? "waiting for a worker" : "",
                  requests.lost() == 0 ? ""
                                       : counted(requests.lost(), "call") + " outlived two workers",
                  prefixed("refused: ", caller.replies().refusal())})},
          caller.workers() == 0 ? Style::yellow : Style::plain);
    }
  }
  return table;
}

}  // namespace

std::string flows_text(const Flows& flows) {
  std::vector<std::string> texts;
  for (const auto make :
       {publisher_table, subscriber_table, pattern_table, worker_table, caller_table}) {
    if (const Table table = make(flows); table.size() != 0) texts.push_back(table.text());
  }
  return texts.empty() ? publisher_table(flows).text() : join(texts, "\n");
}

}  // namespace tensorheap::cli
