// What the ledger holds: each a saved record, with the descriptors and indexes that go with it.
#pragma once

#include <array>
#include <optional>
#include <set>
#include <tuple>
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

/// What has been sent to a client since its socket was last seen empty.
struct Unread {
  /// By Cargo (transport/allowance.hpp).
  std::array<std::uint32_t, 3> fds{};
  std::uint32_t packets = 0;
  Charge charge;
};

/// Names a process: the uid, the pid, and the client's id if the pid is in a namespace that the
/// daemon cannot see.
using ProcessKey = std::tuple<uid_t, pid_t, Id>;

struct Client {
  state::Client record;
  UniqueFd socket;
  /// Empty where the kernel gives none.
  UniqueFd pidfd;
  UniqueFd page_fd;
  Mapping page_mapping;
  /// Null if the page is too short to have one.
  abi::NoticeRing* notices = nullptr;
  Charge charge;
  std::set<Id> holds;
  /// The buffers of which it is a viewer or a cacher, and the idle ones that it pays for, oldest
  /// first. See reuse.hpp.
  std::set<Id> seen;
  std::vector<Id> idle;
  std::set<Id> endpoints;
  /// Those of them that publish requests to a service.
  std::set<Id> callers;
  /// The descriptors of the record's `left_fences`, by role.
  std::map<char, std::pair<UniqueFd, Charge>> left_fences;

  // The rest is not saved: a restart sends every update again, and the client repeats its call.

  /// Endpoints whose client may not know how they stand.
  std::set<Id> due;
  Unread unread;
  bool held_back = false;
  bool asked_for_more = false;
  int slow_calls = 0;
  /// Notes that changed nothing, in the second that began at `idle_notes_since_ns`.
  int idle_notes = 0;
  std::int64_t idle_notes_since_ns = 0;
  bool wants_retry = false;
  bool refusal_logged = false;
  /// Its waiting notes are from before the daemon started, and one may have killed the last daemon.
  bool replaying = false;
  std::optional<PendingImport> import;
  /// Its process's limit on open files, and what its page said when that was read.
  struct FileLimit {
    std::uint32_t value = 0;
    std::optional<std::uint32_t> read_at_budget;
  } file_limit;

  [[nodiscard]] Id id() const { return record.id(); }
  [[nodiscard]] uid_t uid() const { return record.credentials().uid(); }
  [[nodiscard]] Payer payer() const { return {id(), uid()}; }
  [[nodiscard]] ProcessKey process() const {
    const pid_t pid = record.credentials().pid();
    return {uid(), pid, pid == 0 ? id() : 0};
  }
  [[nodiscard]] abi::ClientPage& page() const { return *page_mapping.as<abi::ClientPage>(); }
};

struct Buffer {
  state::Buffer record;
  Memory memory;
  Charge charge;

  [[nodiscard]] Id id() const { return record.id(); }
};

/// When the daemon next tries to meet a publisher's unmet wants. See streams/retry.hpp.
struct RetryState {
  /// The stream wants something new.
  bool fresh = false;
  /// Something has been freed or changed since the last try.
  bool worthwhile = false;
  bool under_way = false;
  /// A want was refused for lack of memory or quota.
  bool needs_memory = false;
  /// The publisher has lost a buffer or a link since the last try.
  bool after_loss = false;
  std::int64_t not_before_ns = 0;
  /// For a shortage whose end nobody would announce. 0: there is none.
  std::int64_t poll_ns = 0;
};

/// A publisher or a subscriber.
struct Endpoint {
  state::Endpoint record;
  Charge charge;
  std::set<Id> links;
  /// For a subscriber: its links that have not ended, by publisher.
  std::map<Id, Id> sources;
  /// For a publisher: the socket of v1::Note::retained_by.
  UniqueFd retained;
  /// A subscriber is to be sent an update even if that has no news, because its links have some.
  bool must_wake = false;
  /// Host buffers that a joining subscriber is to commit.
  std::vector<Id> to_commit;
  /// The most fds that a buffer of a publisher's pool has.
  std::uint32_t fds_per_buffer = 1;
  RetryState retry;
  /// For a subscriber, by link: the shares of links that ended with frames queued. Descriptors that
  /// lie unread there still count against their publisher's user. They are not saved.
  std::map<Id, std::pair<uid_t, Charge>> undrained;

  [[nodiscard]] Id id() const { return record.id(); }
  [[nodiscard]] bool in_service() const { return record.channel() != v1::FRAMES; }
};

struct Link {
  state::Link record;
  UniqueFd memory;
  Mapping mapping;
  /// Each is closed once it has been sent, so that either side sees the other's death. The end of a
  /// link that the daemon may claim stays open until the subscriber has claimed it.
  UniqueFd publisher_end;
  UniqueFd subscriber_end;
  Charge charge;
  /// Its part of the publisher's user's `unread_shares`.
  Charge unread_share;

  [[nodiscard]] Id id() const { return record.id(); }
  [[nodiscard]] abi::Link& shared() const { return *mapping.as<abi::Link>(); }
  [[nodiscard]] bool ended() const { return record.publisher() == 0; }
};

/// Who of these are linked is the rule in streams/routing.hpp. Subscribers with a pattern are in no
/// Stream.
struct Stream {
  std::set<Id> publishers;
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
    retained = 'r',
    journal = 'j',
    first_fence = 'A',
    last_fence = 'Z',
  };
  Id id = 0;
  char role = 0;
  auto operator<=>(const FdKey&) const = default;
};

}  // namespace tensorheap::daemon
