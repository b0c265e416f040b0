#pragma once

#include "stream/subscriber_state.hpp"

namespace tensorheap::detail {

/// A caller's subscriber to its workers' replies. Nobody waits on it: the caller does that for it,
/// and makes these calls under its own lock, which comes first.
class ReplyReceiver final : public SubscriberState {
 public:
  struct Answer {
    /// As LinkEnd::peer_id.
    std::uint64_t worker = 0;
    /// Nothing if this says that the worker will answer no more.
    std::optional<std::uint64_t> call;
    Result<Frame> outcome;
  };

  [[nodiscard]] static Result<std::shared_ptr<ReplyReceiver>> open(
      const std::shared_ptr<Session>& session, std::string_view name,
      const SubscribeOptions& options);
  ReplyReceiver(Place place, const SubscribeOptions& options);

  /// Whether next() may have something. It takes no lock, since only the caller changes the links.
  [[nodiscard]] bool has_news() const {
    return has_updates() || std::ranges::any_of(links_, [](const auto& link) {
             return link->ring.ready() || link->over();
           });
  }
  [[nodiscard]] std::optional<Answer> next();
  /// Null unless there is just one, and nothing else to wait for.
  [[nodiscard]] std::shared_ptr<LinkReceiver> only_link();

  /// See LinkReceiver::spin_briefly(). It returns at once if there are several links.
  void spin_briefly(const SpinLock& held) const {
    if (links_.size() == 1 && !stuck_) links_.front()->spin_briefly(held);
  }

  struct Kept {
    std::size_t held = 0;
    std::size_t behind_fences = 0;
  };
  /// The replies that have yet to go back to their workers.
  [[nodiscard]] Kept kept();
  /// A bound on their sum that needs no lock.
  [[nodiscard]] std::size_t kept_at_most() const {
    return static_cast<std::size_t>(received_ - gone_back_);
  }
  /// Why some worker does not serve this caller, or some reply cannot be taken; or empty.
  [[nodiscard]] const std::string& trouble() const { return refusal_; }

  /// True if anything was read.
  bool look_at_sockets();
  void watch(WatchList& list);

 private:
  /// A reply waits in its queue until the process has room for its descriptors.
  bool stuck_ = false;
  /// As of the last kept().
  std::uint64_t gone_back_ = 0;
};

}  // namespace tensorheap::detail
