#include "persistence/archive.hpp"

#include <fcntl.h>

#include <charconv>

#include "error/fail.hpp"

namespace tensorheap::daemon {
namespace {

constexpr int name_base = 36;

/// 0 if there is no journal.
Id newest_journal(const NamedFds& fds) {
  Id newest = 0;
  for (const auto& entry : fds) {
    const std::string& name = entry.first;
    Id id = 0;
    if (name.ends_with(FdKey::journal)) std::from_chars(name.data(), &name.back(), id, name_base);
    newest = std::max(newest, id);
  }
  return newest;
}

/// Whoever has the memory mapped, its pages go back to the kernel now.
void free_pages(const Memory& memory) {
  if (!memory.capabilities().lazy_pages) return;
  for (const auto& [fd, size] : memory.segments()) {
    fallocate(fd.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(size));
  }
}

}  // namespace

std::string fd_name(FdKey key) {
  std::array<char, 16> digits{};
  return std::string(digits.data(),
                     std::to_chars(digits.begin(), digits.end(), key.id, name_base).ptr) +
         key.role;
}

Result<std::optional<SavedState>> find_saved_state(const NamedFds& inherited) {
  const auto found = inherited.find(fd_name({newest_journal(inherited), FdKey::journal}));
  if (found == inherited.end()) return std::nullopt;
  TH_ASSIGN(SavedState saved, read_journal(found->second.get()));
  return saved;
}

Result<> Archive::start(Ledger& ledger, const NamedFds& unclaimed, std::string config_text) {
  config_text_ = std::move(config_text);
  journal_id_ = newest_journal(unclaimed);
  // Storing under a name adds to what has it, and does not replace that.
  for (const FdKey key : ledger.changes.new_fds) store_.remove(fd_name(key));
  snapshot_due_ = true;
  TH_TRY(save(ledger));
  for (const auto& entry : unclaimed) store_.remove(entry.first);
  return {};
}

void Archive::set_config_text(std::string text) {
  config_text_ = std::move(text);
  snapshot_due_ = true;
}

Result<> Archive::store_fd(Ledger& ledger, FdKey key) const {
  const std::string name = fd_name(key);
  if (const Buffer* buffer = ledger.find_buffer(key.id)) {
    const Memory& memory = buffer->memory;
    if (memory.capabilities().has_fds) {
      return store_.store(name, memory.segments().at(key.role - FdKey::first_segment).fd.get());
    }
    TH_ASSIGN(const auto exported, memory.export_fds(true));
    return store_.store(name, exported.at(key.role - FdKey::first_segment).get());
  }
  if (const Client* client = ledger.find_client(key.id)) {
    if (key.role == FdKey::shared) return store_.store(name, client->page_fd.get());
    if (const auto fence = client->left_fences.find(key.role); fence != client->left_fences.end()) {
      return store_.store(name, fence->second.first.get());
    }
    return store_.store(name, (key.role == FdKey::socket ? client->socket : client->pidfd).get());
  }
  if (const Endpoint* publisher = ledger.find_endpoint(key.id)) {
    return store_.store(name, publisher->retained.get());
  }
  const Link& link = ledger.link(key.id);
  if (key.role == FdKey::shared) return store_.store(name, link.memory.get());
  return store_.store(
      name, (key.role == FdKey::publisher_end ? link.publisher_end : link.subscriber_end).get());
}

Result<> Archive::write_snapshot(const Ledger& ledger) {
  TH_ASSIGN(Journal fresh, Journal::snapshot(ledger, config_text_));
  TH_TRY(store_.store(fd_name({journal_id_ + 1, FdKey::journal}), fresh.fd()));
  store_.remove(fd_name({journal_id_++, FdKey::journal}));
  journal_ = std::move(fresh);
  snapshot_due_ = false;
  return {};
}

Result<> Archive::save(Ledger& ledger) {
  Changes& changes = ledger.changes;
  if (changes.touched.empty() && !snapshot_due_) return {};
  // A crash before their records have gone is harmless: restore() leaves those out.
  for (const FdKey key : std::exchange(changes.evicted_fds, {})) store_.remove(fd_name(key));
  while (!changes.new_fds.empty()) {
    TH_TRY(store_fd(ledger, *changes.new_fds.begin()));
    changes.new_fds.erase(changes.new_fds.begin());
  }
  // A failed append may have left half a record, after which nothing could be read.
  snapshot_due_ =
      snapshot_due_ || journal_.overgrown() || !journal_.append(ledger, changes.touched);
  if (snapshot_due_) TH_TRY(write_snapshot(ledger));
  changes.touched.clear();
  for (const FdKey key : changes.dropped_fds) store_.remove(fd_name(key));
  changes.dropped_fds.clear();
  for (const Memory& memory : std::exchange(changes.to_empty, {})) free_pages(memory);
  return {};
}

}  // namespace tensorheap::daemon
