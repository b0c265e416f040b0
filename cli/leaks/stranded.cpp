#include <set>

#include "error/fail.hpp"
#include "leaks/finding.hpp"
#include "support/format.hpp"

namespace tensorheap::cli {
namespace {

std::set<std::string> only_kept_by_tokens(const BufferEntries& buffers) {
  std::set<std::string> ids;
  for (const v1::BufferEntry& entry : *buffers) {
    if (entry.tokens() > 0 && entry.holders().empty() && !entry.kept())
      ids.insert(entry.buffer().id());
  }
  return ids;
}

}  // namespace

Result<std::vector<Finding>> stranded_buffers(Inspector& inspector, const Records& records,
                                              Timeout time) {
  // Most are merely on their way through a queue.
  std::set<std::string> ids = only_kept_by_tokens(records.buffers);
  for (const Deadline deadline(time);
       !ids.empty() && deadline.pause(std::chrono::milliseconds(250));) {
    TH_ASSIGN(const BufferEntries buffers, inspector.buffers());
    const std::set<std::string> still = only_kept_by_tokens(buffers);
    std::erase_if(ids, [&](const std::string& id) { return !still.contains(id); });
  }
  std::map<std::uint32_t, Finding> by_user;
  for (const v1::BufferEntry& entry : *records.buffers) {
    const v1::Buffer& buffer = entry.buffer();
    if (!ids.contains(buffer.id())) continue;
    Finding& finding = by_user[entry.owner().uid()];
    finding.bytes += buffer.capacity();
    finding.buffer_ids.push_back(buffer.id());
    finding.pins.push_back({.identity = {.inode = entry.inode()},
                            .name = concat("th:", split(buffer.id(), '.')[0], ':', buffer.name()),
                            .size = buffer.capacity()});
  }
  std::vector<Finding> findings;
  for (auto& [uid, finding] : by_user) {
    finding.kind = "stranded";
    finding.process.set_name("user " + user_name(uid));
    finding.message = concat("has ", human_size(finding.bytes), " in ",
                             counted(finding.buffer_ids.size(), "buffer"),
                             " that only unread pickles or tokens keep. To free them, run: "
                             "tensorheap rm ",
                             join(finding.buffer_ids, " "));
    findings.push_back(std::move(finding));
  }
  return findings;
}

}  // namespace tensorheap::cli
