// The saved state's format: "THSTATE\0", a version in four bytes, then state.Change messages, each
// after its length in four bytes. Numbers are little-endian. The first messages are a snapshot. A
// last message that is cut short never took effect.
#pragma once

#include "ledger/ledger.hpp"

namespace tensorheap::daemon {

inline constexpr std::uint32_t state_version = 2;

/// The records that a journal adds up to.
struct SavedState {
  state::Totals totals;
  std::string config_text;
  std::map<Id, state::Client> clients;
  std::map<Id, state::Buffer> buffers;
  std::map<Id, state::Endpoint> endpoints;
  std::map<Id, state::Link> links;
};

/// Code::unsupported for a later version's state, and Code::bad_file for anything else that is
/// wrong.
[[nodiscard]] Result<SavedState> parse_journal(std::string_view bytes);
[[nodiscard]] Result<SavedState> read_journal(int fd);

/// A memfd to which changes are appended.
class Journal {
 public:
  [[nodiscard]] static Result<Journal> snapshot(const Ledger& ledger,
                                                const std::string& config_text);

  /// Appends the present state of the entities with these ids, as one step.
  [[nodiscard]] Result<> append(const Ledger& ledger, const std::set<Id>& ids);
  /// A new snapshot would be much smaller.
  [[nodiscard]] bool overgrown() const { return size_ > 2 * snapshot_size_ + (256 << 10); }
  [[nodiscard]] int fd() const { return fd_.get(); }

 private:
  [[nodiscard]] Result<> write(std::string_view bytes);
  [[nodiscard]] Result<> write_change(const std::string& change);

  UniqueFd fd_;
  std::size_t size_ = 0;
  std::size_t snapshot_size_ = 0;
};

}  // namespace tensorheap::daemon
