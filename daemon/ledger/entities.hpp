// What the ledger holds: each a saved record, with the descriptors and indexes that go with it.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "ledger/accounts.hpp"
#include "ledger/state.pb.h"
#include "link/abi.hpp"
#include "memory/mapping.hpp"

namespace tensorheap::daemon {

/// What came on fd.sock for an Import that has yet to be called.
struct PendingImport {
  std::uint64_t request_id = 0;
  Result<Memory> memory;
  Charge charge;
};

struct Client {
  state::Client record;
  UniqueFd socket;
  /// Empty where the kernel gives none.
  UniqueFd pidfd;
  UniqueFd page_fd;
  Mapping page_mapping;
  Charge charge;
  std::set<Id> holds;
  std::set<Id> endpoints;

  // The rest is not saved: a restart sends every update again, and the client repeats its call.

  /// Endpoints whose client may not know how they stand.
  std::set<Id> due;
  Charge unread;
  bool held_back = false;
  bool asked_for_more = false;
  int slow_calls = 0;
  /// Notes that changed nothing, in the second that began at `idle_notes_since_ns`.
  int idle_notes = 0;
  std::int64_t idle_notes_since_ns = 0;
  bool wants_retry = false;
  bool refusal_logged = false;
  std::optional<PendingImport> import;

  [[nodiscard]] Id id() const { return record.id(); }
  [[nodiscard]] uid_t uid() const { return record.credentials().uid(); }
  [[nodiscard]] Payer payer() const { return {id(), uid()}; }
  [[nodiscard]] abi::ClientPage& page() const { return *page_mapping.as<abi::ClientPage>(); }
};

struct Buffer {
  state::Buffer record;
  Memory memory;
  Charge charge;

  [[nodiscard]] Id id() const { return record.id(); }
};

/// A publisher or a subscriber.
struct Endpoint {
  state::Endpoint record;
  Charge charge;
  std::set<Id> links;
  /// Host buffers that a joining subscriber is to commit.
  std::vector<Id> to_commit;

  [[nodiscard]] Id id() const { return record.id(); }
};

struct Link {
  state::Link record;
  UniqueFd memory;
  Mapping mapping;
  /// Each is closed once it has been sent, so that either side sees the other's death.
  UniqueFd publisher_end;
  UniqueFd subscriber_end;
  Charge charge;

  [[nodiscard]] Id id() const { return record.id(); }
  [[nodiscard]] abi::Link& shared() const { return *mapping.as<abi::Link>(); }
};

struct Stream {
  Id publisher = 0;
  std::set<Id> subscribers;
  std::uint64_t generation = 0;
};

/// Names one descriptor in the fd store.
struct FdKey {
  // A buffer's fds have the roles '0' to '3'.
  enum Role : char {
    first_segment = '0',
    socket = 's',
    pidfd = 'p',
    shared = 'm',
    publisher_end = 'a',
    subscriber_end = 'b',
    journal = 'j',
  };
  Id id = 0;
  char role = 0;
  auto operator<=>(const FdKey&) const = default;
};

}  // namespace tensorheap::daemon
