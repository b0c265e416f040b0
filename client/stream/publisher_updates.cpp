// PublisherState: its start and end, the daemon's updates, and its part in waiting.
#include "stream/process_endpoints.hpp"
#include "stream/publisher_state.hpp"

namespace tensorheap::detail {

using namespace std::chrono_literals;

Result<std::shared_ptr<PublisherState>> PublisherState::open(
    const std::shared_ptr<Session>& session, std::string_view name, const Layout& layout,
    const PublishOptions& options, const std::vector<std::string>& pool) {
  if (options.shared) TH_TRY(session->check_daemon_knows("shared streams"));
  if (options.retain > 0) TH_TRY(session->check_daemon_knows("retained frames"));
  TH_ASSIGN(const Place place, enter_as({}, session, name, &layout, options, pool));
  auto state = std::make_shared<PublisherState>(place, layout, options);
  TH_TRY(state->start(options.retain));
  return state;
}

Result<Endpoint::Place> PublisherState::enter_as(const Role& role,
                                                 const std::shared_ptr<Session>& session,
                                                 std::string_view name, const Layout* layout,
                                                 const PublishOptions& options,
                                                 const std::vector<std::string>& pool) {
  wire::Draft draft;
  auto request = draft.publish_request(name, layout != nullptr ? *layout : Blob{1}, options);
  if (layout == nullptr) request.layout = nullptr;
  request.max_pool = largest_pool();
  draft.texts(request.n_pool, request.pool, pool);
  return enter(session, "Publish", draft, request, role);
}

Result<> PublisherState::start(std::uint32_t retain) {
  const auto prepare = [&]() -> Result<> {
    if (retain > 0) {
      TH_ASSIGN(auto sockets, packet_pair());
      retainer_.emplace(pool_, retain, std::move(sockets));
      TH_TRY(session_->note_retained(id, retainer_->reading_end()));
    }
    TH_TRY(fetch_first_updates());
    if (pending_error_) return Failure(*pending_error_);
    if (short_of_fds_) {
      return fail_with_errno(EMFILE, concat("cannot receive the pool of ", quote(name)));
    }
    for (std::uint32_t slot = 0; !pool_.is_given() && slot < pool_.size(); ++slot) {
      if (const auto& buffer = pool_[slot].buffer) TH_TRY(buffer->commit_pages());
    }
    return {};
  };
  Result<> prepared = prepare();
  if (prepared) {
    add_process_endpoint(weak_from_this());
  } else {
    close();
  }
  return prepared;
}

PublisherState::PublisherState(const Place& place, Layout layout, const PublishOptions& options)
    : Endpoint(place, options.wait),
      layout_(std::move(layout)),
      hold_(options.pool.empty() ? options.hold : static_cast<std::uint32_t>(options.pool.size())),
      forward_only_(options.forward_only),
      counters_(&session_->page().publishers[place.counter_slot]),
      meter_(*counters_, session_->times(place.counter_slot)),
      pool_(static_cast<std::uint32_t>(options.pool.size())) {}

[[gnu::noinline]] Result<> PublisherState::apply_updates() {
  if (closed_) return fail(Code::closed, "the publisher is closed");
  while (true) {
    // In this order: the daemon sends, says what it has held back, and then counts.
    mark_updates_seen();
    const std::uint64_t unsent = counters_->unsent_link;
    if (link_waits_for_fences_) collect_all();
    // Now, since applying the update closes those that have signalled.
    const bool borrowed = fences_have_borrowed_fds();
    EndpointUpdate update = take_update();
    const bool links_came = !update.links.empty();
    add_links(std::move(update.links));
    if (update.membership) apply(*update.membership, update.buffers);
    pool_.add_outdated(std::move(update.outdated));
    if (update.short_of_fds || update.more) pool_.drop_outdated();
    if (links_came || update.short_of_fds || update.more) close_retiring(!links_came);
    note_lost_links(update, links_came, borrowed);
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
    ++new_links_;
    if (late != late_links_.end() && link->gets_every_frame() &&
        !link->end().starts_with_retained) {
      link->count_missed(sequence_ - late->sequence);
    }
  }
}

void PublisherState::note_lost_links(EndpointUpdate& update, bool any_came, bool fences_borrowed) {
  if (update.lost_late_link && retainer_) retainer_->spoil_all();
  if (any_came || patience_for_links() == Timeout::zero()) link_lost_ns_ = 0;
  const bool waited = link_waits_for_fences_ && !any_came;
  if (any_came || !fences_borrowed) link_waits_for_fences_.reset();
  if (fences_borrowed && update.fds_of_lost_links > 0) {
    link_waits_for_fences_.emplace(update.fds_of_lost_links);
  }
  if (link_waits_for_fences_ && update.lost_lossless_link) update.error.reset();
  // A lossless subscriber is owed every frame, so the program gets a while to make room for it.
  if (update.lost_lossless_link || link_waits_for_fences_ || waited) link_lost_ns_ = monotonic_ns();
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
  std::uint32_t own_shares = 0;
  for (const auto& link : links_) {
    const auto terms = now.subscribers.find(link->end().id);
    if (terms == now.subscribers.end()) continue;
    link->set_terms(std::move(terms->second));
    own_shares += abi::unread_share(link->end().depth);
  }
  for (const auto& link : links_)
    link->set_unread_limit(session_->page().unread_shares, own_shares);
  // In this order, so that a group's new member can take over from one that has gone.
  for (const auto& link : std::span(links_).last(std::exchange(new_links_, 0))) link_joins(*link);
  drop_links([&](const LinkSender& link) { return !now.subscribers.contains(link.end().id); });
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
      if (const auto slot = link->queued_slot(age)) queued[*slot] = true;
    }
  }
  mark_needed(queued);
  pool_.close_retiring(queued);
}

void PublisherState::drop_links(const std::function<bool(const LinkSender&)>& gone) {
  for (std::size_t index = 0; index < links_.size();) {
    if (!gone(*links_[index])) {
      ++index;
      continue;
    }
    link_leaves(*links_[index]);
    links_[index]->dissolve();
    links_.erase(links_.begin() + static_cast<std::ptrdiff_t>(index));
  }
  serve_groups();
}

[[gnu::noinline]] void PublisherState::report() {
  if (pool_.has_surplus() && pool_.complete()) {
    // They stand in for what the pool is no longer sized for, but has yet to get back.
    std::size_t owed = 0;
    for (const auto& link : links_) owed += link->overdrawn() ? link->lent() : 0;
    pool_.keep_surplus(owed);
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
  const bool awaits_returns = forwards_ || lends_ || acquired_ < hold_ || !groups_.empty();
  if (awaits_returns) {
    for (const auto& link : links_) link->arm(reserved());
  }
  collect_all();
  if (!awaits_returns) return;
  serve_groups();
  for (Group& group : groups_) {
    group.arm(list, finishing_);
    group.serve();
  }
  for (const auto& link : links_) link->watch(list);
  pool_.watch_fences(list);
  // The daemon tries again once it is told of more room, which takes a look at the updates.
  if (short_of_fds_ || link_lost_ns_ != 0) list.look_again_in(descriptor_retry);
  // Nothing announces that another thread's send has pushed the buffer out of a queue.
  if (taking_back_ > 0) list.look_again_in(20ms);
  if (renewal_asked_ns_ != 0) list.look_again_in(500ms);
  Timeout patience = patience_for_links();
  if (patience == Timeout::zero()) patience = patience_for_buffers();
  if (patience > Timeout::zero()) list.look_again_in(patience);
}

bool PublisherState::ready() {
  if (!forward_only_) return can_acquire(true).value_or(true);
  // It has no try_ call. But an event loop needs to know when to repeat a forward() that failed.
  return !catch_up() || (forward_waits_ && full_group() == nullptr && full_link() == nullptr &&
                         !must_wait_for_fences() && patience_for_links() == Timeout::zero());
}

std::size_t PublisherState::count_subscribers() const {
  const auto is_one = [](const auto& link) { return link->gets_every_frame() && link->served(); };
  const std::size_t linked =
      std::ranges::count_if(links_, is_one) + std::ranges::count_if(groups_, &Group::served);
  // The next frame waits for those whose links are on their way.
  return links_late_since_ns_ != 0 ? std::max<std::size_t>(linked, counters_->subscribers) : linked;
}

std::size_t PublisherState::subscribers() {
  Lock lock(mutex_);
  const auto count = [this] { return catch_up().map([] { return false; }); };
  // As a try_ call that finds nothing, so that a caller who polls this learns of deaths too.
  std::ignore = try_once(lock, sequence_, count);
  if (!closed_) serve_groups();
  return closed_ ? 0 : count_subscribers();
}

Result<> PublisherState::wait_for_subscribers(std::size_t count, Timeout timeout) {
  Lock lock(mutex_);
  const auto attempt = [&]() -> Result<bool> {
    TH_TRY(catch_up());
    serve_groups();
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
  const bool had_finished = closed_;
  if (!closed_) {
    // A subscriber that has just joined is owed the end of the stream too.
    std::ignore = catch_up();
    if (!groups_.empty()) read_sockets();
    collect_all();
    ending();
    stop_waits();
    for (const auto& link : links_) link->tell(status);
    groups_.clear();
    links_.clear();
    if (retainer_ && status == abi::finished) session_->notify(abi::Notice::finished_retaining, id);
  }
  if (!session_ || (retainer_ && status == abi::finished)) return;
  retainer_.reset();
  pool_.close();
  if (acquired_ > 0) self_ = shared_from_this();
  leave(had_finished || status == abi::finished ? abi::Notice::finish : abi::Notice::close);
}

}  // namespace tensorheap::detail
