#include <fnmatch.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "error/fail.hpp"
#include "proto/convert.hpp"
#include "support/entries.hpp"
#include "support/format.hpp"
#include "support/inspector.hpp"
#include "support/options.hpp"
#include "support/table.hpp"

namespace tensorheap::cli {
namespace {

bool name_matches(const std::string& pattern, const std::string& text) {
  return pattern.empty() || pattern == text || fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

bool in_pool(const std::string& pattern, const std::string& pool) {
  return pattern.empty() || (!pool.empty() && name_matches(pattern, pool));
}

/// A plain blob's size has a column of its own.
std::string layout_cell(const v1::Layout& layout) {
  return layout.has_blob() && fields_of(from_proto(layout)).empty() ? "blob" : describe(layout);
}

std::uint64_t id_number(const v1::BufferEntry& entry) {
  return std::strtoull(entry.buffer().id().c_str(), nullptr, 10);
}

class Ls : public Command {
 public:
  void declare(CLI::App& app) override {
    app.add_option("--name", name_, "Only buffers with such a name")->type_name("PATTERN");
    app.add_option("--heap", heap_, "Only buffers of such a heap")->type_name("PATTERN");
    app.add_option("--stream", stream_, "Only the pool of such a stream")->type_name("PATTERN");
    app.add_option("--service", service_, "Only the replies of such a service")
        ->type_name("PATTERN");
    app.add_option("--client", client_, "Only what such a client owns or holds")
        ->type_name("PATTERN");
    add_number(app, "--pid", pid_, "Only what this process owns or holds")->type_name("PID");
    app.add_option("--user", user_, "Only what this user owns, by name or number")
        ->type_name("USER");
    add_size(app, "--min-size", min_size_, "Only buffers of at least this size");
    add_time(app, "--older-than", older_than_, "Only buffers of at least this age");
    app.add_flag("--kept", kept_, "Only kept buffers");
    app.add_flag("--cached", cached_, "Only buffers in a client's reuse cache");
    app.add_option("-s,--sort", sort_, "Sort by this, the largest or oldest first")
        ->type_name("KEY")
        ->transform(one_of({"id", "size", "age", "name", "heap", "owner"}));
    app.add_flag("-r,--reverse", reverse_, "Reverse the order");
    add_number(app, "-n,--limit", limit_, "Print only the first N");
    app.add_flag("-b,--bytes", bytes_, "Print sizes in bytes");
    add_json(app, json_);
  }

  Result<int> run(const Context& context) override {
    TH_ASSIGN(Inspector inspector, Inspector::connect(context));
    TH_ASSIGN(const auto all, inspector.buffers());
    std::vector<const v1::BufferEntry*> chosen;
    for (const v1::BufferEntry& entry : *all) {
      if (wanted(entry)) chosen.push_back(&entry);
    }
    if (sort_ != "id") {
      std::ranges::sort(chosen, [&](auto* a, auto* b) {
        return precedes(*a, *b) || (!precedes(*b, *a) && id_number(*a) < id_number(*b));
      });
    }
    if (reverse_) std::ranges::reverse(chosen);
    if (limit_ && *limit_ < chosen.size()) chosen.resize(*limit_);
    print(json_ ? json_list("buffers", chosen, write_entry) : table(chosen));
    return exit_ok;
  }

 private:
  [[nodiscard]] bool wanted(const v1::BufferEntry& entry) const {
    const v1::Buffer& buffer = entry.buffer();
    const auto is_sought = [&](const v1::Process& process) {
      return name_matches(client_, process.name()) &&
             (!pid_ || std::cmp_equal(*pid_, process.pid()));
    };
    const std::uint32_t uid = entry.owner().uid();
    return name_matches(name_, buffer.name()) && name_matches(heap_, buffer.heap()) &&
           in_pool(stream_, entry.stream()) && in_pool(service_, entry.service()) &&
           (is_sought(entry.owner()) || std::ranges::any_of(entry.holders(), is_sought) ||
            std::ranges::any_of(entry.mapped_by(), is_sought)) &&
           (user_.empty() || user_ == user_name(uid) || user_ == std::to_string(uid)) &&
           buffer.size() >= min_size_ &&
           std::cmp_greater_equal(entry.age_ns(), older_than_.count()) &&
           (!kept_ || entry.kept()) && (!cached_ || entry.cached());
  }

  [[nodiscard]] bool precedes(const v1::BufferEntry& a, const v1::BufferEntry& b) const {
    if (sort_ == "size") return a.buffer().size() > b.buffer().size();
    if (sort_ == "age") return a.age_ns() > b.age_ns();
    if (sort_ == "heap") return a.buffer().heap() < b.buffer().heap();
    if (sort_ == "name") return a.buffer().name() < b.buffer().name();
    if (a.owner().name() != b.owner().name()) return a.owner().name() < b.owner().name();
    return a.owner().pid() < b.owner().pid();
  }

  static void write_entry(Json& json, const v1::BufferEntry* entry) {
    write_buffer_fields(json.begin_object(), *entry);
    json.end_object();
  }

  [[nodiscard]] std::string table(const std::vector<const v1::BufferEntry*>& entries) const {
    const auto size = [&](std::uint64_t bytes) {
      return bytes_ ? std::to_string(bytes) : human_size(bytes);
    };
    Table rows({">ID", "NAME", "HEAP", ">SIZE", "LAYOUT", "OWNER", ">HOLDERS", ">AGE", "STATE"});
    std::uint64_t total = 0;
    for (const v1::BufferEntry* entry : entries) {
      const v1::Buffer& buffer = entry->buffer();
      total += buffer.capacity();
      rows.add({buffer.id(), or_dash(buffer.name()), buffer.heap(), size(buffer.size()),
                layout_cell(buffer.layout()), describe(entry->owner()),
                concat(entry->holders_size()), human_age(entry->age_ns()), buffer_state(*entry)},
               entry->cached() ? Style::dim : Style::plain);
    }
    return concat(rows.text(), counted(entries.size(), "buffer"), ", taking ", size(total), '\n');
  }

  std::string name_;
  std::string heap_;
  std::string stream_;
  std::string service_;
  std::string client_;
  std::optional<std::uint64_t> pid_;
  std::string user_;
  std::uint64_t min_size_ = 0;
  Timeout older_than_{};
  bool kept_ = false;
  bool cached_ = false;
  std::string sort_ = "id";
  bool reverse_ = false;
  std::optional<std::uint64_t> limit_;
  bool bytes_ = false;
  bool json_ = false;
};

const Registration<Ls> ls_command({
    .name = "ls",
    .summary = "List buffers",
    .description = "A buffer must pass every filter. A PATTERN may have the shell's wildcards. "
                   "The total counts whole pages, as limits and quotas do.",
    .examples = {{"tensorheap ls --sort size --limit 10", "The ten largest buffers."},
                 {"tensorheap ls --heap 'dma:*' --older-than 5m", "Old device memory."},
                 {"tensorheap ls --pid 812 --json", "What one process holds, for a script."}},
});

}  // namespace
}  // namespace tensorheap::cli
