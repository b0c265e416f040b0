#include <algorithm>
#include <set>
#include <thread>

#include "error/fail.hpp"
#include "leaks/finding.hpp"
#include "memory/capabilities.hpp"
#include "proto/convert.hpp"
#include "support/format.hpp"

namespace tensorheap::cli {
namespace {

constexpr std::string_view daemon_name = "tensorheapd";

/// By pid; 0 stands for drivers, and processes that cannot be seen.
using Suspects = std::map<pid_t, ExaminedProcess>;

void add_identities(const BufferEntries& buffers, std::set<Identity>& identities) {
  for (const v1::BufferEntry& entry : *buffers) {
    identities.insert(
        {capabilities_of(from_proto(entry.buffer().traits()).kind).dma_buf, entry.inode()});
  }
}

bool is_client_of(const Records& records, pid_t pid) {
  return std::ranges::any_of(records.clients,
                             [&](const auto& client) { return client.process().pid() == pid; });
}

/// The memory in `census` that no daemon accounts for.
Suspects find_suspects(Census census, const Records& records, const std::set<Identity>& live) {
  const auto server =
      std::ranges::find(census.processes, records.status.pid(), &ExaminedProcess::pid);
  const bool same_pids = server != census.processes.end() && server->name == daemon_name;
  const pid_t keeper = same_pids ? server->parent : 0;

  // Private daemons share the machine, and name their buffers alike.
  std::set<Identity> of_other_daemons;
  ExaminedProcess unseen{.pins = std::move(census.dma_bufs)};
  for (const ExaminedProcess& process : census.processes) {
    const bool other_daemon =
        process.name == daemon_name && process.pid != records.status.pid() && process.pid != keeper;
    for (const auto& [identity, pin] : process.pins) {
      unseen.pins.erase(identity);
      if (other_daemon) of_other_daemons.insert(identity);
    }
  }
  census.processes.push_back(std::move(unseen));

  Suspects suspects;
  for (ExaminedProcess& process : census.processes) {
    // A daemon holds its idle reserves, which are in no list of buffers.
    if (process.name == daemon_name) continue;
    const bool served_elsewhere =
        same_pids && process.is_client && !is_client_of(records, process.pid);
    std::erase_if(process.pins, [&](const auto& item) {
      const auto& [identity, pin] = item;
      const bool elsewhere = pin.tag().empty()
                                 ? served_elsewhere || of_other_daemons.contains(identity)
                                 : pin.tag() != records.status.tag();
      return live.contains(identity) || pin.empty || (elsewhere && !pin.buffer_id().empty());
    });
    if (!process.pins.empty()) suspects.emplace(process.pid, std::move(process));
  }
  return suspects;
}

std::string pin_summary(const Pin& pin) {
  const char* means = !pin.by_fd ? (pin.by_mapping ? ", mapped" : "")
                                 : (pin.by_mapping ? ", open and mapped" : ", open");
  const std::string id = pin.buffer_id();
  const std::string what = !id.empty()
                               ? "buffer " + id
                               : concat(pin.exporter.empty() ? "inode" : pin.exporter + " inode",
                                        ' ', pin.identity.inode);
  const std::string name = pin.buffer_name();
  return concat(what, name.empty() ? "" : ' ' + quote(name), " (", human_size(pin.size), means,
                ')');
}

Finding stray_finding(const ExaminedProcess& holder, std::vector<Pin> pins, bool released,
                      const Records& records) {
  constexpr std::size_t most_named = 3;
  std::ranges::sort(pins, std::greater(), &Pin::size);
  Finding finding{.kind = released ? "pinned" : "foreign"};
  finding.process.set_pid(holder.pid);
  finding.process.set_uid(holder.uid);
  finding.process.set_name(holder.pid == 0 ? "a driver, or a process out of sight" : holder.name);
  for (const v1::ClientEntry& client : records.clients) {
    if (holder.pid != 0 && client.process().pid() == holder.pid) finding.process = client.process();
  }
  std::vector<std::string> named;
  for (const Pin& pin : pins) {
    finding.bytes += pin.size;
    if (named.size() < most_named) named.push_back(pin_summary(pin));
  }
  if (pins.size() > most_named) named.push_back(concat("and ", pins.size() - most_named, " more"));
  finding.message = concat(released ? "pins " : "holds ", human_size(finding.bytes), " in ",
                           counted(pins.size(), released ? "released buffer" : "dma-buf"),
                           released ? ": " : " that did not come from this daemon: ", join(named));
  finding.pins = std::move(pins);
  return finding;
}

}  // namespace

Result<Strays> stray_memory(Inspector& inspector, const Records& records) {
  std::set<Identity> live;
  add_identities(records.buffers, live);
  Census census = take_census();
  Strays strays{.unexamined_processes = census.unexamined};
  Suspects earlier = find_suspects(std::move(census), records, live);
  if (earlier.empty()) return strays;

  // Buffers come and go during a census. Only what is still there, and still unknown, is a stray.
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  TH_ASSIGN(const auto buffers, inspector.buffers());
  add_identities(buffers, live);
  for (const auto& [pid, holder] : find_suspects(take_census(), records, live)) {
    for (const bool released : {true, false}) {
      std::vector<Pin> pins;
      for (const auto& [identity, pin] : holder.pins) {
        if (earlier[pid].pins.contains(identity) && pin.buffer_id().empty() != released) {
          pins.push_back(pin);
        }
      }
      if (!pins.empty()) strays.findings.push_back(stray_finding(holder, pins, released, records));
    }
  }
  return strays;
}

}  // namespace tensorheap::cli
