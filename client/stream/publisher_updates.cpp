// PublisherState: its start and end, the daemon's updates, and its part in waiting.
#include "stream/process_endpoints.hpp"
#include "stream/publisher_state.hpp"

namespace tensorheap::detail {

using namespace std::chrono_literals;

Result<std::shared_ptr<PublisherState>> PublisherState::open(
    const std::shared_ptr<Session>& session, std::string_view name, const Layout& layout,
    const PublishOptions& options, const std::vector<std::string>& pool) {
  wire::Draft draft;
  auto request = draft.publish_request(name, layout, options);
  request.max_pool = largest_pool();
  draft.texts(request.n_pool, request.pool, pool);
  TH_ASSIGN(const Place place, enter(session, "Publish", draft, request));
  auto state = std::make_shared<PublisherState>(place, layout, options);
  Result<> opened = state->fetch_first_updates();
  if (opened && state->pending_error_) opened = Failure(*state->pending_error_);
  if (opened && state->short_of_fds_) {
    opened = fail_with_errno(EMFILE, concat("cannot receive the pool of ", quote(name)));
  }
  for (std::uint32_t slot = 0; opened && pool.empty() && slot < state->pool_.size(); ++slot) {
    if (const auto& buffer = state->pool_[slot].buffer) opened = buffer->commit_pages();
  }
  if (opened) {
    add_process_endpoint(state);
    return state;
  }
  state->close();
  return Failure(opened.error());
}

PublisherState::PublisherState(const Place& place, Layout layout, const PublishOptions& options)
    : Endpoint(place, options.wait),
      layout_(std::move(layout)),
      hold_(options.pool.empty() ? options.hold : static_cast<std::uint32_t>(options.pool.size())),
      forward_only_(options.forward_only),
      counters_(&session_->page().publishers[place.counter_slot]),
      pool_(static_cast<std::uint32_t>(options.pool.size())) {
  counters_->sent = 0;
  counters_->newer.time_ns = 0;
  counters_->newer.sent = 0;
  counters_->older.time_ns = 0;
}

[[gnu::noinline]] Result<> PublisherState::apply_updates() {
  if (closed_) return fail(Code::closed, "the publisher is closed");
  while (true) {
    // In this order: the daemon sends, says what it has held back, and then counts.
    mark_updates_seen();
    const std::uint64_t unsent = counters_->unsent_link;
    EndpointUpdate update = take_update();
    const bool links_came = !update.links.empty();
    add_links(std::move(update.links));
    if (update.membership) apply(*update.membership, update.buffers);
    if (update.short_of_fds || update.more) pool_.drop_outdated();
    if (links_came || update.short_of_fds || update.more) close_retiring(!links_came);
    // That subscriber is owed every frame, so the program gets a while to make room for it.
    if (links_came || patience_for_links() == Timeout::zero()) link_lost_ns_ = 0;
    if (update.lost_lossless_link) link_lost_ns_ = monotonic_ns();
    note_late_links(session_->lost() ? 0 : unsent, update.newest_link, links_came);
    short_of_fds_ = (short_of_fds_ || update.short_of_fds) && !pool_.complete();
    if (update.error) pending_error_ = update.error;
    if (update.stuck) return Failure(*update.stuck);
    if (!update.more) return {};
  }
}

void PublisherState::add_links(std::deque<LinkEnd> links) {
  for (LinkEnd& end : links) {
    const auto late = std::ranges::find_if(
        late_links_, [&](const LateLinks& some) { return end.id <= some.newest; });
    const auto& link = links_.emplace_back(std::make_unique<LinkSender>(
        std::move(end), pool_, changes_,
        [this](const LinkSender& asker) { return shed_unread(asker); }));
    if (late != late_links_.end()) link->count_missed(sequence_ - late->sequence);
  }
}

void PublisherState::note_late_links(std::uint64_t unsent, std::uint64_t newest_seen,
                                     bool any_came) {
  if (unsent <= newest_seen) {
    if (std::exchange(links_late_since_ns_, 0) != 0) ++changes_;
    late_links_.clear();
    return;
  }
  if (links_late_since_ns_ == 0 || any_came) links_late_since_ns_ = monotonic_ns();
  if (late_links_.empty() || late_links_.back().newest < unsent) {
    late_links_.push_back({unsent, sequence_});
  }
}

void PublisherState::apply(Membership& now, BuffersById& fresh) {
  ++changes_;
  drop_links([&](const LinkSender& link) { return !now.subscribers.contains(link.end().id); });
  std::uint32_t own_shares = 0;
  for (const auto& link : links_) {
    link->set_terms(std::move(now.subscribers[link->end().id]));
    own_shares += abi::unread_share(link->end().depth);
  }
  for (const auto& link : links_)
    link->set_unread_limit(session_->page().unread_shares, own_shares);
  collect_all();
  const bool any_came = !fresh.empty();
  pool_.update(now, fresh, session_->daemon_revision());
  if (pool_.complete()) {
    buffers_late_since_ns_ = 0;
  } else if (buffers_late_since_ns_ == 0 || any_came) {
    buffers_late_since_ns_ = monotonic_ns();
  }
  report();
}

void PublisherState::close_retiring(bool even_if_queued) {
  // The daemon has budgeted nothing for them, but a queued one may have to be introduced again.
  std::vector<bool> queued(pool_.size());
  for (const auto& link : links_) {
    for (std::uint64_t age = 0; !even_if_queued && age < link->queued(); ++age) {
      queued[link->queued_slot(age)] = true;
    }
  }
  pool_.close_retiring(queued);
}

void PublisherState::drop_links(const std::function<bool(const LinkSender&)>& gone) {
  std::erase_if(links_, [&](const std::unique_ptr<LinkSender>& link) {
    if (!gone(*link)) return false;
    link->dissolve();
    return true;
  });
}

[[gnu::noinline]] void PublisherState::report() {
  if (pool_.has_surplus() && pool_.complete() &&
      std::ranges::none_of(links_, &LinkSender::overdrawn)) {
    pool_.drop_surplus();
  }
  for (const auto& link : links_) link->retire(pool_.vacated());
  for (const std::uint64_t lost : pool_.lost()) session_->notify(abi::Notice::lost_buffer, lost);
  pool_.reported();
  if (!pool_.complete() && buffers_late_since_ns_ == 0) buffers_late_since_ns_ = monotonic_ns();

  // A daemon of revision 0 replaces the whole pool instead, and does not try again by itself.
  constexpr std::int64_t between_requests_ns = 500'000'000;
  if (!pool_.has_spoiled_members() || session_->daemon_revision() >= 1) {
    renewal_asked_ns_ = 0;
  } else if (coarse_ns() - renewal_asked_ns_ > between_requests_ns) {
    renewal_asked_ns_ = coarse_ns();
    session_->notify(abi::Notice::renew_pool, id);
  }
}

void PublisherState::read_sockets() {
  // What is stuck is reported by the next call.
  std::ignore = apply_updates();
  for (const auto& link : links_) link->read_socket();
  drop_links(&LinkSender::hung_up);
}

void PublisherState::arm(WatchList& list) {
  // At its hold, only a call of its own lets it acquire again.
  const bool awaits_returns = forwards_ || acquired_ < hold_;
  if (awaits_returns) {
    for (const auto& link : links_) link->arm(reserved());
  }
  collect_all();
  if (!awaits_returns) return;
  for (const auto& link : links_) link->watch(list);
  pool_.watch_fences(list);
  // The daemon tries again once it is told of more room, which takes a look at the updates.
  if (short_of_fds_ || link_lost_ns_ != 0) list.look_again_in(descriptor_retry);
  if (renewal_asked_ns_ != 0) list.look_again_in(500ms);
  Timeout patience = patience_for_links();
  if (patience == Timeout::zero()) patience = patience_for_buffers();
  if (patience > Timeout::zero()) list.look_again_in(patience);
}

bool PublisherState::ready() {
  if (!forward_only_) return can_acquire(true).value_or(true);
  // It has no try_ call. But an event loop needs to know when to repeat a forward() that failed.
  return !catch_up() || (forward_waits_ && full_link() == nullptr && !must_wait_for_fences() &&
                         patience_for_links() == Timeout::zero());
}

std::size_t PublisherState::count_subscribers() const {
  const std::size_t linked = std::ranges::count_if(links_, &LinkSender::served);
  // The next frame waits for those whose links are on their way.
  return links_late_since_ns_ != 0 ? std::max<std::size_t>(linked, counters_->subscribers) : linked;
}

std::size_t PublisherState::subscribers() {
  Lock lock(mutex_);
  const auto count = [this] { return catch_up().map([] { return false; }); };
  // As a try_ call that finds nothing, so that a caller who polls this learns of deaths too.
  std::ignore = try_once(lock, sequence_, count);
  return closed_ ? 0 : count_subscribers();
}

Result<> PublisherState::wait_for_subscribers(std::size_t count, Timeout timeout) {
  Lock lock(mutex_);
  const auto attempt = [&]() -> Result<bool> {
    TH_TRY(catch_up());
    if (count_subscribers() >= count) return true;
    return session_->lost() ? session_->fail_lost() : Result<bool>(false);
  };
  Result<bool> enough = attempt();
  if (enough && !*enough) enough = wait(lock, timeout, attempt);
  if (!enough && enough.error().code == Code::timeout) {
    enough = fail(Code::timeout, "the stream ", quote(name), " has ", count_subscribers(), " of ",
                  count, " subscribers after ", human_time(timeout));
  }
  end_call(lock);
  TH_TRY(enough);
  return {};
}

void PublisherState::end(abi::PublisherStatus status) {
  const Lock lock(mutex_);
  if (closed_) return;
  // A subscriber that has just joined is owed the end of the stream too.
  std::ignore = catch_up();
  collect_all();
  stop_waits();
  for (const auto& link : links_) link->tell(status);
  links_.clear();
  pool_.close();
  if (acquired_ > 0) self_ = shared_from_this();
  leave(status == abi::finished ? abi::Notice::finish : abi::Notice::close);
}

}  // namespace tensorheap::detail
