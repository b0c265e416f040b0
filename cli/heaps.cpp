#include "error/fail.hpp"
#include "support/entries.hpp"
#include "support/inspector.hpp"
#include "support/options.hpp"
#include "support/table.hpp"

namespace tensorheap::cli {
namespace {

void write_heap(Json& json, const v1::HeapEntry& heap) {
  json.begin_object().field("name", heap.name());
  write_traits(json.key("traits"), heap.traits());
  json.field("used", heap.used()).field("peak", heap.peak());
  has_limit(heap) ? json.field("limit", heap.limit()) : json.key("limit").null();
  json.field("reserved", heap.reserved()).field("max_buffer", heap.max_buffer());
  json.field("buffers", heap.buffers()).field("allocations", heap.allocations());
  json.field("failures", heap.failures()).field("permitted", heap.permitted());
  json.field_or_null("unusable", heap.unusable());
  json.end_object();
}

std::string heap_table(const std::vector<v1::HeapEntry>& heaps) {
  Table table({"HEAP", ">USED", ">PEAK", ">LIMIT", ">RESERVED", ">BUFFERS", ">FAILURES", "MEMORY"});
  std::string notes;
  for (const v1::HeapEntry& heap : heaps) {
    const bool usable = heap.unusable().empty();
    const char* remark = !usable             ? " (unusable)"
                         : !heap.permitted() ? " (not for you)"
                         : is_on_gpu(heap)   ? " (only by name)"
                                             : "";
    table.add({heap.name(), human_size(heap.used()), human_size(heap.peak()),
               has_limit(heap) ? human_size(heap.limit()) : "-", human_size(heap.reserved()),
               concat(heap.buffers()), concat(heap.failures()), describe(heap.traits()) + remark},
              usable ? Style::plain : Style::dim);
    if (!usable) notes += printable(concat(heap.name(), ": ", heap.unusable())) + '\n';
  }
  return concat(table.text(), notes.empty() ? "" : "\n", notes);
}

class Heaps : public Command {
 public:
  void declare(CLI::App& app) override { add_json(app, json_); }

  Result<int> run(const Context& context) override {
    TH_ASSIGN(Inspector inspector, Inspector::connect(context));
    TH_ASSIGN(const auto heaps, inspector.heaps());
    print(json_ ? json_list("heaps", heaps, write_heap) : heap_table(heaps));
    return exit_ok;
  }

 private:
  bool json_ = false;
};

const Registration<Heaps> heaps_command({
    .name = "heaps",
    .summary = "List heaps, with their use, peak, limit and failures",
    .description = "The figures count every user's buffers. A heap that the daemon cannot use is "
                   "listed with the reason.",
    .examples = {{"tensorheap heaps", "How full each heap is."}},
});

}  // namespace
}  // namespace tensorheap::cli
