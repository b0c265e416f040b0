#include "persistence/journal.hpp"

#include <google/protobuf/io/coded_stream.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "error/fail.hpp"

namespace tensorheap::daemon {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

constexpr std::string_view journal_magic{"THSTATE\0", 8};

std::string four_bytes(std::size_t number) {
  std::string bytes(4, '\0');
  std::ignore = CodedOutputStream::WriteLittleEndian32ToArray(
      static_cast<std::uint32_t>(number), reinterpret_cast<std::uint8_t*>(bytes.data()));
  return bytes;
}

std::uint32_t take_number(std::string_view& bytes) {
  std::uint32_t number = 0;
  std::ignore = CodedInputStream::ReadLittleEndian32FromArray(
      reinterpret_cast<const std::uint8_t*>(bytes.data()), &number);
  bytes.remove_prefix(4);
  return number;
}

/// Appends a field of a Change, which spares copying the record into one.
void append_field(std::string& change, int field, const google::protobuf::MessageLite& record) {
  constexpr std::uint32_t length_delimited = 2;
  std::array<std::uint8_t, 16> head{};
  std::uint8_t* end =
      CodedOutputStream::WriteTagToArray(field << 3 | length_delimited, head.data());
  end = CodedOutputStream::WriteVarint64ToArray(record.ByteSizeLong(), end);
  change.append(head.data(), end);
  std::ignore = record.AppendToString(&change);
}

template <typename Visit>
void for_each_table(const Ledger& ledger, Visit visit) {
  visit(state::Change::kClientsFieldNumber, ledger.clients());
  visit(state::Change::kBuffersFieldNumber, ledger.buffers());
  visit(state::Change::kEndpointsFieldNumber, ledger.endpoints());
  visit(state::Change::kLinksFieldNumber, ledger.links());
}

void replay(state::Change& change, SavedState& saved) {
  const auto merge = [&](auto& records, auto& table) {
    for (auto& record : records) {
      const Id id = record.id();
      table[id] = std::move(record);
    }
    for (const Id id : change.removed()) table.erase(id);
  };
  merge(*change.mutable_clients(), saved.clients);
  merge(*change.mutable_buffers(), saved.buffers);
  merge(*change.mutable_endpoints(), saved.endpoints);
  merge(*change.mutable_links(), saved.links);
  if (change.has_totals()) saved.totals = change.totals();
  if (!change.config_text().empty()) saved.config_text = change.config_text();
}

}  // namespace

Result<SavedState> parse_journal(std::string_view bytes) {
  if (bytes.size() < journal_magic.size() + 4 || !bytes.starts_with(journal_magic)) {
    return fail(Code::bad_file, "the saved state is not tensorheap's");
  }
  bytes.remove_prefix(journal_magic.size());
  if (const std::uint32_t version = take_number(bytes); version > state_version) {
    return fail(Code::unsupported, "the saved state has version ", version,
                ", and this daemon reads up to version ", state_version,
                ". Put the newer daemon back, or stop the service to discard the state");
  }
  SavedState saved;
  while (bytes.size() >= 4) {
    const std::uint32_t size = take_number(bytes);
    if (size > bytes.size()) break;
    state::Change change;
    if (!change.ParseFromArray(bytes.data(), static_cast<int>(size))) {
      return fail(Code::bad_file, "the saved state is damaged");
    }
    replay(change, saved);
    bytes.remove_prefix(size);
  }
  return saved;
}

Result<SavedState> read_journal(int fd) {
  struct stat status{};
  if (fstat(fd, &status) != 0) return fail_errno("cannot read the saved state");
  std::string bytes(status.st_size, '\0');
  if (pread(fd, bytes.data(), bytes.size(), 0) != status.st_size) {
    return fail_errno("cannot read the saved state");
  }
  return parse_journal(bytes);
}

Result<Journal> Journal::snapshot(const Ledger& ledger, const std::string& config_text) {
  Journal journal;
  journal.fd_.reset(memfd_create("th-state", MFD_CLOEXEC));
  if (!journal.fd_) return fail_errno("cannot save the state");
  TH_TRY(journal.write(concat(journal_magic, four_bytes(state_version))));
  state::Change head;
  *head.mutable_totals() = ledger.totals;
  head.set_config_text(config_text);
  std::string change = head.SerializeAsString();
  Result<> written;
  for_each_table(ledger, [&](int field, const auto& table) {
    for (const auto& entry : table) {
      append_field(change, field, entry.second.record);
      if (change.size() < (32 << 10)) continue;
      if (written) written = journal.write_change(change);
      change.clear();
    }
  });
  TH_TRY(written);
  TH_TRY(journal.write_change(change));
  journal.snapshot_size_ = journal.size_;
  return journal;
}

Result<> Journal::append(const Ledger& ledger, const std::set<Id>& ids) {
  std::string change;
  state::Change removals;
  append_field(change, state::Change::kTotalsFieldNumber, ledger.totals);
  for (const Id id : ids) {
    const std::size_t before = change.size();
    for_each_table(ledger, [&](int field, const auto& table) {
      if (const auto found = table.find(id); found != table.end()) {
        append_field(change, field, found->second.record);
      }
    });
    if (change.size() == before) removals.add_removed(id);
  }
  std::ignore = removals.AppendToString(&change);
  return write_change(change);
}

Result<> Journal::write_change(const std::string& change) {
  return write(four_bytes(change.size()) + change);
}

Result<> Journal::write(std::string_view bytes) {
  const ssize_t written = pwrite(fd_.get(), bytes.data(), bytes.size(), static_cast<off_t>(size_));
  if (std::cmp_not_equal(written, bytes.size())) return fail_errno("cannot save the state");
  size_ += bytes.size();
  return {};
}

}  // namespace tensorheap::daemon
