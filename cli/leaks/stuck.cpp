// Subscribers, workers and callers that do not give back what they have.
#include <algorithm>

#include "error/fail.hpp"
#include "leaks/finding.hpp"
#include "support/entries.hpp"
#include "support/format.hpp"

namespace tensorheap::cli {
namespace {

/// A subscriber of one stream, or a worker or a caller of one service.
struct Borrower {
  v1::SubscriberEntry entry;
  /// One of these two is set.
  std::string stream;
  std::string service;
  /// "frame 12", "a request" or "a reply".
  std::string oldest;
  /// Of one of the things that it has; 0 if they are not in a pool.
  std::uint64_t frame_bytes = 0;
  /// Frames wait for it, and ought not to for long.
  bool backed_up = false;
  /// What that does to others, as a sentence that follows.
  std::string consequence;
};

std::string effect_on(const v1::StreamEntry& stream, const v1::SubscriberEntry& entry, bool full) {
  if (full && entry.policy() == v1::LOSSLESS) {
    const bool has_company = std::ranges::any_of(groups_of(stream), [&](const Group& group) {
      return group.name == entry.group() && group.uid == entry.process().uid() && group.members > 1;
    });
    if (has_company) return concat(". The rest of its group ", quote(entry.group()), " goes on");
    return concat(". It is lossless, so ",
                  stream.publishers_size() > 1 ? "a publisher" : describe(stream.publisher()),
                  " is waiting for it");
  }
  return entry.dropped() == 0 ? "" : concat(". It has missed ", counted(entry.dropped(), "frame"));
}

std::vector<Borrower> borrowers_in(const Flows& flows) {
  std::vector<Borrower> all;
  for (const v1::StreamEntry& stream : flows.streams) {
    for (const v1::SubscriberEntry& entry : stream.subscribers()) {
      const bool full = entry.linked() && entry.lag() >= entry.depth();
      all.push_back({.entry = entry,
                     .stream = stream.name(),
                     .oldest = concat("frame ", entry.oldest_held_sequence()),
                     .frame_bytes = stream.pool_bytes() / std::max(1U, stream.pool_buffers()),
                     // A member's queue need never fill, since frames go to those that are free.
                     .backed_up = full || (!entry.group().empty() && entry.lag() != 0),
                     .consequence = effect_on(stream, entry, full)});
    }
  }
  for (const v1::ServiceEntry& service : flows.services) {
    std::uint64_t reply_bytes = 0;
    for (const v1::WorkerEntry& worker : service.workers()) {
      reply_bytes = worker.replies().pool_bytes() / std::max(1U, worker.replies().pool_buffers());
      all.push_back({.entry = worker.requests(),
                     .service = service.name(),
                     .oldest = "a request",
                     .backed_up = worker.requests().lag() != 0,
                     .consequence = ". A caller is waiting for it"});
    }
    for (const v1::CallerEntry& caller : service.callers()) {
      all.push_back({.entry = caller.replies(),
                     .service = service.name(),
                     .oldest = "a reply",
                     .frame_bytes = reply_bytes});
    }
  }
  return all;
}

/// `watched` is how long ago its entry was read.
Finding stuck_finding(const Borrower& one, Timeout watched) {
  const v1::SubscriberEntry& entry = one.entry;
  const bool holds = entry.held() != 0;
  const std::string source = quote(one.stream + one.service);
  const std::string fault =
      holds ? concat("has held ", one.oldest, " of ", source, " for ",
                     human_age(entry.oldest_held_ns() + watched.count()))
            : concat("has taken nothing from its ", entry.lag() >= entry.depth() ? "full " : "",
                     "queue of ", source, " for at least ", human_time(watched));
  return {.kind = holds ? "held" : "stalled",
          .process = entry.process(),
          .bytes = (holds ? entry.held() : entry.lag()) * one.frame_bytes,
          .message = fault + one.consequence,
          .stream = one.stream,
          .service = one.service};
}

/// Null if it has left.
const Borrower* find_again(const Borrower& one, const std::vector<Borrower>& later) {
  const auto found = std::ranges::find_if(later, [&](const Borrower& now) {
    return now.entry.id() == one.entry.id() && now.stream == one.stream &&
           now.entry.process().client_id() == one.entry.process().client_id();
  });
  return found == later.end() ? nullptr : &*found;
}

/// Whether it is still backed up, having neither received nor released.
bool still_stalled(const Borrower& one, const Borrower* now) {
  return now != nullptr && now->backed_up && now->entry.received() == one.entry.received() &&
         now->entry.held() == one.entry.held();
}

/// Whether what it holds is a window on the stream: one that has moved on, or is still filling.
bool holds_the_newest(const Borrower& one, const Borrower* now) {
  if (now == nullptr || now->entry.held() == 0) return true;
  const std::uint64_t gained = now->entry.received() - one.entry.received();
  return now->entry.oldest_held_sequence() != one.entry.oldest_held_sequence() ||
         (gained >= 3 && now->entry.held() == one.entry.held() + gained &&
          now->entry.held() < now->entry.hold());
}

}  // namespace

Result<std::vector<Finding>> stuck_subscribers(Inspector& inspector, const Records& records,
                                               Timeout time) {
  std::vector<Finding> findings;
  std::vector<Borrower> stalled;
  std::vector<Borrower> holding;
  for (Borrower& one : borrowers_in(records.flows)) {
    const bool held_long =
        one.entry.held() != 0 && std::cmp_greater_equal(one.entry.oldest_held_ns(), time.count());
    if (held_long && one.entry.held() == 1) {
      findings.push_back(stuck_finding(one, {}));
    } else if (held_long || one.backed_up) {
      (held_long ? holding : stalled).push_back(std::move(one));
    }
  }
  for (const Deadline deadline(time);
       stalled.size() + holding.size() > 0 && deadline.pause(std::chrono::milliseconds(100));) {
    TH_ASSIGN(const Flows flows, read_flows(inspector));
    const std::vector<Borrower> later = borrowers_in(flows);
    std::erase_if(stalled,
                  [&](const Borrower& one) { return !still_stalled(one, find_again(one, later)); });
    std::erase_if(holding, [&](const Borrower& one) {
      return holds_the_newest(one, find_again(one, later));
    });
  }
  for (const auto* watched : {&stalled, &holding}) {
    for (const Borrower& one : *watched) findings.push_back(stuck_finding(one, time));
  }
  return findings;
}

}  // namespace tensorheap::cli
