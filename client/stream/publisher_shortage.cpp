// PublisherState: when no frame can be had. How long to wait for the daemon, taking frames back
// from queues, and saying what is in the way.
#include "stream/publisher_state.hpp"

namespace tensorheap::detail {
namespace {

using namespace std::chrono_literals;

Timeout left_of(Timeout patience, std::int64_t since_ns) {
  if (since_ns == 0) return Timeout::zero();
  return std::max(patience - Timeout(monotonic_ns() - since_ns), Timeout::zero());
}

}  // namespace

// Linked streams must flow on if the daemon is down, so it gets only this long.
Timeout PublisherState::patience_for_links() const {
  if (link_waits_for_fences_) return 2s;
  return left_of(2s, std::max(links_late_since_ns_, link_lost_ns_));
}
Timeout PublisherState::patience_for_buffers() const {
  return left_of(500ms, buffers_late_since_ns_);
}

bool PublisherState::shed_unread(const LinkSender& except) {
  bool any = false;
  for (const auto& link : links_) {
    if (link.get() != &except && link->served() && link->shed_unread()) any = true;
  }
  return any;
}

[[gnu::noinline]] bool PublisherState::must_wait_for_fences() {
  if (!pool_.full_of_fences()) return false;
  collect_all();
  return pool_.full_of_fences();
}

[[gnu::noinline]] bool PublisherState::must_spare_last_buffer() {
  if (pool_.is_given() || pool_.free_slots().size() > 1) return false;
  const auto could_hoard = [](const auto& link) { return link->served() && !link->lossless(); };
  std::size_t holds = 0;
  for (const auto& link : links_) holds += could_hoard(link) ? link->end().hold : 0;
  const std::size_t usable = pool_.usable();
  if (usable == 0 || usable > holds) return false;
  if (patience_for_buffers() > Timeout::zero()) return true;
  const std::size_t share = (usable - 1) / std::ranges::count_if(links_, could_hoard);
  for (const auto& link : links_) {
    if (could_hoard(link)) link->ration(std::max(static_cast<std::uint32_t>(share), 1U));
  }
  return false;
}

[[gnu::noinline]] bool PublisherState::reclaim(bool only_asking) {
  const bool pool_is_short = !pool_.complete() && patience_for_buffers() == Timeout::zero();
  // A queue's newest frame goes only if the publisher would otherwise have nothing to fill.
  const std::uint64_t spared = acquired_ > 0 ? 1 : 0;
  const auto gives_back = [&](const LinkSender& link) {
    return !link.lossless() && (pool_is_short || link.terms().unreserved_queue);
  };
  // More rounds only if a subscriber receives the frame just as it is taken back.
  for (int round = 0; round < 8 && !pool_.any_free(); ++round) {
    if (pool_is_short && pool_.fall_back(only_asking)) return true;
    std::uint64_t deepest = 0;
    for (const auto& link : links_) {
      if (gives_back(*link)) deepest = std::max(deepest, link->queued());
    }
    if (deepest <= spared) return false;

    // From the oldest frames on, until some buffer has no other reference left.
    droppable_.assign(pool_.size(), 0);
    std::optional<std::uint32_t> chosen;
    for (std::uint64_t age = deepest; !chosen && age-- > spared;) {
      for (const auto& link : links_) {
        if (!gives_back(*link) || age >= link->queued()) continue;
        const auto slot = link->queued_slot(age);
        if (slot && ++droppable_[*slot] == pool_[*slot].references &&
            pool_[*slot].role <= FramePool::Role::outdated) {
          chosen = slot;
        }
      }
    }
    if (!chosen || only_asking) return chosen.has_value();

    for (const auto& link : links_) {
      std::uint64_t age = spared;
      while (age < link->queued() && link->queued_slot(age) != *chosen) ++age;
      for (auto excess = link->queued() - std::min(age, link->queued());
           gives_back(*link) && excess > 0 && link->queued() > age; --excess) {
        link->drop_oldest();
      }
    }
    if (!pool_.any_free()) collect_all();
  }
  return pool_.any_free();
}

[[gnu::noinline]] std::string PublisherState::obstacle() {
  if (const Group* full = full_group()) return full->describe();
  if (const LinkSender* full = full_link()) {
    const std::size_t fenced = full->pending_fences();
    return concat("the lossless subscriber ", full->end().peer, " has ", full->queued(),
                  " frames queued and holds ", full->lent() - full->queued(),
                  fenced > 0 ? concat(" (", fenced, " behind a fence)") : "",
                  reserved() > 0 ? concat(", and ", reserved(), " more are acquired for it") : "");
  }
  if (acquired_ >= hold_ && !forward_waits_) {
    return concat("this publisher has acquired ", acquired_,
                  " frames, which is its hold. Send or release one, or publish with a larger hold");
  }
  if (patience_for_links() > Timeout::zero()) {
    if (link_waits_for_fences_)
      return "a subscriber waits for the descriptors of fences (ulimit -n)";
    if (link_lost_ns_ != 0) return "a lossless subscriber waits for descriptors (ulimit -n)";
    return "subscribers have joined, and the daemon has yet to send their links. Is it stopped? "
           "See `tensorheap doctor`";
  }
  if (pool_.full_of_fences()) {
    return concat(
        pool_.pending_fences(),
        " frames wait for a fence, and the process has descriptors for no more (ulimit -n)");
  }
  if (pool_.any_free() || forward_waits_) {
    for (const auto& link : links_) {
      if (!link->lossless() || !link->has_unread_mail()) continue;
      return concat(
          "the lossless subscriber ", link->end().peer, " has ", link->queued(),
          " frames queued, and as many descriptors unread as this user's ulimit -n allows");
    }
  }
  std::vector<std::string> holders;
  for (const auto& link : links_) {
    if (link->lent() == 0) continue;
    const std::size_t fenced = link->pending_fences();
    holders.push_back(concat(link->end().peer, " has ", link->lent(),
                             fenced > 0 ? concat(" (", fenced, " behind a fence)") : ""));
  }
  if (pool_.pending_fences() > 0) {
    holders.push_back(concat(pool_.pending_fences(), " wait for a fence"));
  }
  if (pool_.busy() > 0) {
    holders.push_back(concat("a device is using ", pool_.busy(), ", by the dma-bufs' own fences"));
  }
  if (acquired_ > 0) holders.push_back(concat("this publisher has acquired ", acquired_));
  if (short_of_fds_) {
    holders.emplace_back("this process has no room for the descriptors of the rest (ulimit -n)");
  } else if (!pool_.complete()) {
    holders.emplace_back(pool_.is_given()
                             ? "the rest are still with readers of an earlier publisher or stage"
                             : "the daemon has yet to replace the rest of the pool");
  }
  return "every buffer is in use: " + join(holders);
}

}  // namespace tensorheap::detail
