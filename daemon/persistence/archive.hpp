#pragma once

#include "persistence/fd_store.hpp"
#include "persistence/journal.hpp"

namespace tensorheap::daemon {

/// A key's id in base 36, then its role. Short, because all names come back in one variable.
[[nodiscard]] std::string fd_name(FdKey key);

/// The newest journal among `inherited`, parsed. Nothing if there is none.
[[nodiscard]] Result<std::optional<SavedState>> find_saved_state(const NamedFds& inherited);

/// Enters `saved` in an empty ledger, taking the descriptors from `inherited`. What lacks its
/// descriptors, or refers to something that is not there, is left out.
void restore(Ledger& ledger, SavedState saved, NamedFds& inherited);

/// Keeps the fd store in step with the ledger. A descriptor goes in before the record that names
/// it and comes out after, so a crash at any point leaves at most spare descriptors.
class Archive {
 public:
  explicit Archive(FdStore store) : store_(std::move(store)) {}

  [[nodiscard]] const FdStore& store() const { return store_; }

  /// Once, after any restore(). `unclaimed` is what the store holds and the ledger does not.
  [[nodiscard]] Result<> start(Ledger& ledger, const NamedFds& unclaimed, std::string config_text);
  /// Saves the ledger's changes. After an error, the next call tries them again.
  [[nodiscard]] Result<> save(Ledger& ledger);
  void set_config_text(std::string text);

 private:
  [[nodiscard]] Result<> store_fd(Ledger& ledger, FdKey key) const;
  [[nodiscard]] Result<> write_snapshot(const Ledger& ledger);

  FdStore store_;
  Journal journal_;
  Id journal_id_ = 0;
  bool snapshot_due_ = false;
  std::string config_text_;
};

}  // namespace tensorheap::daemon
