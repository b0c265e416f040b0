// Deciding what streams can be given, within memory, quotas, descriptors and each party's needs.
//
// Every change that takes room comes through here: a join, a new publisher, a forward, a refill. It
// has a part that is required, for which a caller can be refused, and wishes, which are granted in
// order as far as they fit. What has been granted is never taken back for a newcomer, but for one
// case: the viewers of a stage are paused if that is the only way to serve the stage.
#pragma once

#include <deque>

#include "streams/descriptors.hpp"
#include "streams/pool.hpp"

namespace tensorheap::daemon {

struct Wish {
  enum Kind {
    /// To link the pair, or to end its pause.
    serve,
    /// Room for what the subscriber keeps behind return fences.
    allow_fences,
    /// Room for the subscriber's frames to go on through the publisher.
    forward,
    /// The publisher's lost buffers. There is no subscriber.
    regain,
  };
  Kind kind = serve;
  Pair pair;
};

struct AdmissionRequest {
  Proposal required;
  /// Served now, and to be paused if `required` cannot be had otherwise. The first are kept first.
  std::vector<Pair> may_pause;
  std::deque<Wish> wishes;
  /// If there are wishes, the first one's refusal fails the request unless another is granted.
  bool needs_one_wish = false;
  /// The request fails if the wish to serve one of these is refused.
  std::set<Pair> vital;
};

/// The plan and commit steps of allocation/task.hpp, for streams.
class Admission {
 public:
  explicit Admission(Ledger& ledger) : ledger_(ledger) {}

  /// Fails only if what is required cannot be had.
  [[nodiscard]] Result<> plan(Reservation& reservation, AdmissionRequest request);
  /// `newcomer` is what the proposal pointed to, and is moved into the ledger. After a failure the
  /// ledger is as it was.
  [[nodiscard]] Result<> commit(Reservation& reservation, Endpoint* newcomer = nullptr);

 private:
  [[nodiscard]] Result<> plan_what_fits(Reservation& reservation, AdmissionRequest request);
  /// Plans the pools for a proposal, and reserves all that it takes.
  [[nodiscard]] Result<> reserve(Reservation& reservation, const Proposal& proposal);
  void drop_forbidden_links(AdmissionRequest& request);
  void grant_in_order(Reservation& reservation, std::deque<Wish> wishes);
  [[nodiscard]] bool changes_anything() const;
  [[nodiscard]] Result<std::map<Pair, Link>> make_links();
  void commit_standings(std::map<Pair, Link> new_links, Id newcomer);
  void commit_refusals(const Reservation& reservation);

  Ledger& ledger_;
  Proposal proposal_;
  std::vector<PoolPlan> pools_;
  std::vector<Charge> link_charges_;
  FreeDescriptors free_descriptors_;
  std::vector<std::pair<Wish, Error>> refused_;
};

/// In a service, each link has all its room from the start.
[[nodiscard]] inline bool wants_room_for_fences(const Endpoint& subscriber) {
  return subscriber.record.subscriber().returns_fences() && !subscriber.in_service();
}

/// Those who are served on the streams of `publishers` and further on, and could be paused. It
/// leaves out the streams that the frames of `sources` reach already, or come from.
[[nodiscard]] std::vector<Pair> pausable_viewers(const Topology& topology,
                                                 const Endpoints& publishers,
                                                 const Endpoints& sources);

}  // namespace tensorheap::daemon
