#include "doctor/checks.hpp"
#include "support/delays.hpp"
#include "support/entries.hpp"
#include "support/format.hpp"
#include "text/text.hpp"

namespace tensorheap::cli {
namespace {

void check_served(const std::string& subject, const v1::SubscriberEntry& entry, Checks& checks) {
  if (entry.refusal().empty()) return;
  checks.push_back({Verdict::warning, subject,
                    concat(describe(entry.process()), " was refused: ", entry.refusal()),
                    "Remove that cause. The daemon goes on trying"});
}

void check_stream(const v1::StreamEntry& stream, Checks& checks) {
  const std::string subject = "stream " + stream.name();
  for (const v1::SubscriberEntry& entry : stream.subscribers()) {
    if (entry.pattern().empty()) check_served(subject, entry, checks);
  }
  if (stream.lost() == 0) return;
  checks.push_back({Verdict::warning, subject,
                    "its lossless groups have lost " + counted(stream.lost(), "frame"),
                    "Two members died with the same frame, or the last one left. `tensorheap "
                    "watch --kind disconnected` shows the next death"});
}

void check_pattern(const v1::SubscriberEntry& entry, Checks& checks) {
  const std::string subject = "pattern " + entry.pattern();
  check_served(subject, entry, checks);
  if (entry.linked() || !entry.refusal().empty()) return;
  checks.push_back({Verdict::warning, subject,
                    describe(entry.process()) + " has no stream that matches",
                    "Start a publisher, compare the names in `tensorheap streams`, or let that "
                    "user subscribe under [[names]] in the configuration"});
}

void check_service(const v1::ServiceEntry& service, Checks& checks) {
  const std::string subject = "service " + service.name();
  const ServiceTotals totals = totals_of(service);
  const std::size_t before = checks.size();
  for (const auto& worker : service.workers()) check_served(subject, worker.requests(), checks);
  for (const auto& caller : service.callers()) check_served(subject, caller.replies(), checks);
  if (lacks_worker(service)) {
    checks.push_back({Verdict::warning, subject,
                      concat("no worker for ", counted(service.callers_size(), "caller"), ", with ",
                             counted(totals.in_flight, "call"), " waiting"),
                      "Start a worker, or compare the names in `tensorheap streams`"});
  }
  if (totals.lost != 0) {
    checks.push_back({Verdict::warning, subject,
                      counted(totals.lost, "call") + " outlived two workers",
                      "Some request kills its worker: read the workers' logs"});
  }
  if (checks.size() != before) return;
  checks.push_back({Verdict::ok, subject,
                    concat(counted(service.workers_size(), "worker"), ", ",
                           counted(service.callers_size(), "caller"))});
}

}  // namespace

void check_flows(const Flows& flows, Checks& checks) {
  for (const v1::StreamEntry& stream : flows.streams) check_stream(stream, checks);
  for (const v1::PatternEntry& pattern : flows.patterns)
    check_pattern(pattern.subscriber(), checks);
  for (const v1::ServiceEntry& service : flows.services) check_service(service, checks);
  // Every busy pipeline has a slowest stage, so that is no fault.
  for (const Delay& delay : find_delays(flows)) {
    if (delay.kind != "silent" && delay.kind != "stale") continue;
    checks.push_back({Verdict::warning, "stream " + delay.name, delay.sentence(), delay.fix});
  }
}

}  // namespace tensorheap::cli
