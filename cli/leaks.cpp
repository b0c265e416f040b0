#include <unistd.h>

#include <algorithm>

#include "error/fail.hpp"
#include "leaks/finding.hpp"
#include "support/entries.hpp"
#include "support/format.hpp"
#include "support/options.hpp"
#include "support/terminal.hpp"

namespace tensorheap::cli {
namespace {

/// Memory from elsewhere is worth knowing about, but it is normal.
bool is_fault(const Finding& finding) { return finding.kind != "foreign"; }

void write_pin(Json& json, const Pin& pin) {
  json.begin_object().field_or_null("id", pin.buffer_id()).field("name", pin.buffer_name());
  json.field("size", pin.size).field("inode", pin.identity.inode);
  json.field("dma_buf", pin.identity.dma_buf).field_or_null("exporter", pin.exporter);
  json.field("open", pin.by_fd).field("mapped", pin.by_mapping).end_object();
}

void write_finding(Json& json, const Finding& finding) {
  const v1::Process& process = finding.process;
  json.begin_object().field("kind", finding.kind);
  if (process.pid() == 0) {
    json.key("pid").null().key("uid").null();
  } else {
    json.field("pid", process.pid()).field("uid", process.uid());
  }
  json.field("name", process.name())
      .field("bytes", finding.bytes)
      .field("message", finding.message);
  json.field_or_null("stream", finding.stream).field_or_null("heap", finding.heap);
  json.field_or_null("service", finding.service);
  if (!finding.buffer_ids.empty()) json.list("ids", finding.buffer_ids);
  json.list("buffers", finding.pins, write_pin).end_object();
}

std::string findings_text(const std::vector<Finding>& findings, std::size_t unexamined) {
  constexpr std::size_t kind_width = 9;
  std::string text = std::ranges::any_of(findings, is_fault) ? "" : "No leaks found.\n";
  for (const Finding& finding : findings) {
    std::string kind = finding.kind;
    kind.resize(kind_width, ' ');
    text += concat(styled(kind, is_fault(finding) ? Style::red : Style::dim),
                   styled(printable(describe(finding.process)), Style::bold), ' ',
                   printable(finding.message), ".\n");
  }
  if (unexamined == 0) return text;
  return concat(text, "The fds and mappings of ", unexamined,
                unexamined == 1 ? " process" : " processes", " could not be examined",
                geteuid() == 0 ? "" : "; root can", ".\n");
}

class Leaks : public Command {
 public:
  void declare(CLI::App& app) override {
    add_time(app, "--growing-for", growing_for_, "Report growth that has lasted this long (1s)");
    add_time(app, "--held-for", held_for_, "Report subscribers that are stuck this long (2s)");
    app.add_flag("--check", check_, "Exit with status 6 on any finding but a foreign dma-buf");
    add_json(app, json_);
  }

  Result<int> run(const Context& context) override {
    TH_ASSIGN(Inspector inspector, Inspector::connect(context));
    TH_ASSIGN(const Records records, read_records(inspector));
    TH_ASSIGN(Strays strays, stray_memory(inspector, records));
    TH_ASSIGN(auto stuck, stuck_subscribers(inspector, records, held_for_));
    TH_ASSIGN(auto stranded, stranded_buffers(inspector, records, held_for_));
    std::vector<Finding> findings = std::move(strays.findings);
    for (const auto& more : {std::move(stuck), std::move(stranded),
                             growing_clients(records, growing_for_), full_heaps(records)}) {
      findings.insert(findings.end(), more.begin(), more.end());
    }
    std::ranges::sort(findings, std::greater(), [](const Finding& finding) {
      return std::pair(is_fault(finding), finding.bytes);
    });

    if (json_) {
      Json json;
      json.begin_object().list("findings", findings, write_finding);
      print(json.field("unexamined_processes", strays.unexamined_processes).end_object().text());
    } else {
      print(findings_text(findings, strays.unexamined_processes));
    }
    return check_ && std::ranges::any_of(findings, is_fault) ? exit_findings : exit_ok;
  }

 private:
  Timeout growing_for_ = std::chrono::seconds(1);
  Timeout held_for_ = std::chrono::seconds(2);
  bool check_ = false;
  bool json_ = false;
};

const Registration<Leaks> leaks_command({
    .name = "leaks",
    .summary = "Name the processes that hold on to memory",
    .description =
        "Each finding is one line, the largest first:\n"
        "growing: a client keeps gaining buffers.\n"
        "held: a subscriber has held a frame too long, a worker a request, or a caller a reply. "
        "One that always holds its newest frames, as a recorder does, is no leak.\n"
        "stalled: a subscriber takes nothing from its full queue, or a group's member or a "
        "worker nothing of what waits for it.\n"
        "pinned: a buffer was released, but an fd or a mapping keeps its memory alive.\n"
        "stranded: nobody holds a buffer, and only a pickle or token that is not opened keeps it.\n"
        "full: a heap is nearly full; this is the largest process of its largest user.\n"
        "foreign: a process holds dma-bufs that did not come from this daemon.\n"
        "Run it as root to look into every process, and to find dma-bufs that only a driver holds.",
    .examples = {{"sudo tensorheap leaks", "Who is eating the memory."},
                 {"tensorheap leaks --check --held-for 500ms", "Fail a soak test on a leak."}},
});

}  // namespace
}  // namespace tensorheap::cli
