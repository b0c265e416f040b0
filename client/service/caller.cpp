// CallerState: making calls, and taking their results.
#include "service/caller_state.hpp"

namespace tensorheap::detail {
namespace {

constexpr std::uint32_t max_in_flight = abi::max_hold / 2;

}  // namespace

Result<std::shared_ptr<CallerState>> CallerState::open(const std::shared_ptr<Session>& session,
                                                       std::string_view name,
                                                       const CallerOptions& options) {
  TH_TRY(session->check_daemon_knows("services"));
  if (options.in_flight < 1 || options.in_flight > max_in_flight) {
    return fail(Code::invalid_argument, "in_flight must be from 1 to ", max_in_flight, ", not ",
                options.in_flight);
  }
  // Each worker may lend it `depth + hold` replies, and has_place() keeps it within that.
  TH_ASSIGN(auto replies, ReplyReceiver::open(session, name,
                                              {.policy = Policy::lossless,
                                               .depth = options.in_flight,
                                               .hold = options.in_flight,
                                               .heap = options.heap,
                                               .devices = options.devices,
                                               .needs = options.needs}));
  const PublishOptions requests{
      .hold = options.in_flight, .wait = options.wait, .forward_only = true, .shared = true};
  const auto place =
      enter_as({TENSORHEAP__V1__CHANNEL__REQUESTS, replies->id}, session, name, nullptr, requests);
  if (!place) {
    replies->close();
    return Failure(place.error());
  }
  auto state = std::make_shared<CallerState>(*place, requests, std::move(replies));
  TH_TRY(state->start());
  return state;
}

CallerState::CallerState(const Place& place, const PublishOptions& options,
                         std::shared_ptr<ReplyReceiver> replies)
    : PublisherState(place, Layout(), options), replies_(std::move(replies)) {
  in_flight_.reserve(hold_);
  lends_ = true;
  // It takes the locks of subscribers, as a forwarding publisher does.
  start_forwarding();
}

// Making a call.

Result<CallerState::Lent> CallerState::find_memory(CallArgument argument) {
  if (argument.frame_ != nullptr) {
    TH_TRY(check_handle(argument.frame_->block_, "the frame"));
    return Lent{&argument.frame_->loan_->buffer, argument.frame_->loan_};
  }
  TH_ASSIGN(const auto* const memory, lendable(*argument.buffer_));
  TH_TRY(mapped_of(*argument.buffer_)->finish_work());
  TH_TRY(mapped_of(*argument.buffer_)->end_all());
  return Lent{memory};
}

Result<bool> CallerState::has_place() {
  progress();
  if (closed_) return fail(Code::closed, "the caller is closed");
  if (in_flight_.size() >= hold_) return false;
  if (pool_.pending_fences() > 0 && must_wait_for_fences()) return false;
  if (replies_->kept_at_most() + in_flight_.size() < std::size_t{2} * hold_) return true;
  const auto [held, behind_fences] = replies_->kept();
  if (held + behind_fences + in_flight_.size() < std::size_t{2} * hold_) return true;
  // The replies of calls that were given up are discarded, and so make room by themselves.
  if (behind_fences > 0 || std::ranges::any_of(in_flight_, &Call::abandoned)) return false;
  return fail(Code::hold_limit, "the caller of ", quote(name), " holds ", held,
              " replies, and has ", in_flight_.size(), " calls in flight: together twice its ",
              "in_flight. Release a reply, or raise in_flight. A released reply is still held "
              "while any of its views or arrays is alive");
}

[[gnu::noinline]] Result<> CallerState::await_place(Lock& lock, Timeout timeout) {
  // Other threads release their replies by themselves, unless they all wait here as well.
  constexpr std::int64_t patience_ns = 5'000'000'000;
  std::uint64_t calls_seen = sequence_;
  std::int64_t stalled_since_ns = coarse_ns();
  const auto attempt = [&]() -> Result<bool> {
    Result<bool> found = has_place();
    if (found || found.error().code != Code::hold_limit || !used_by_threads_) return found;
    if (std::exchange(calls_seen, sequence_) != sequence_) stalled_since_ns = coarse_ns();
    return coarse_ns() - stalled_since_ns < patience_ns ? false : found;
  };
  Result<bool> found = attempt();
  if (found && !*found) {
    ++waiting_for_place_;
    meter_.block();
    found = wait(lock, timeout, attempt);
    --waiting_for_place_;
  }
  if (found) return {};
  if (found.error().code != Code::timeout) return Failure(found.error());
  return fail(Code::timeout, "no place for a call of ", quote(name), " came free in ",
              human_time(timeout), ": ",
              in_flight_.empty() ? "its replies are held, or fences have not signalled"
                                 : concat(in_flight_.size(), " are in flight, and of the oldest, ",
                                          whereabouts(*in_flight_.front())));
}

[[gnu::noinline]] Result<> CallerState::tie_to(SubscriberState& source) {
  if (!source.belongs_to(session_.get())) {
    return fail(Code::invalid_argument,
                "a frame can be lent only by a caller of the client that received it");
  }
  sources_.insert(source.id);
  // Its own waits serve it anyway, so only the source is tied.
  session_->ties.add(id, weak_from_this(), source.name, source.name);
  session_->waiters.wake_all();
  source.wake_sleepers();
  return {};
}

[[gnu::flatten, gnu::noinline]] Result<CallerState::Call*> CallerState::begin(
    const Lent& lent, const SendOptions& options) {
  Loan* const loan = lent.loan;
  const MappedBuffer& buffer = **lent.buffer;
  TH_TRY(check_sendable(buffer, options));
  if (links_.size() == 1) links_.front()->prefetch();
  if (loan != nullptr &&
      (!sources_.contains(loan->subscriber.id) || !loan->subscriber.belongs_to(session_.get()))) {
    TH_TRY(tie_to(loan->subscriber));
  }
  const int fence = options.fence < 0 && loan != nullptr ? loan->fence.get() : options.fence;
  Fence pending;
  if (fence >= 0) {
    TH_ASSIGN(pending, keep_fence(fence));
  }
  if (pool_.has_retired_buffers() || pool_.has_reports()) pass_on_returns();
  TH_ASSIGN(const std::uint32_t slot,
            pool_.enter_forwarded(*lent.buffer, loan != nullptr && loan->given));
  if (loan != nullptr) loan->link->mark_as_forwarding();

  if (free_calls_.empty()) free_calls_.push_back(&calls_.emplace_back(calls_.size()));
  Call& call = *free_calls_.back();
  free_calls_.pop_back();
  call.ended = call.abandoned = false;
  call.worker = nullptr;
  call.lends_frame = loan != nullptr;
  call.request.extras.clear();
  FrameHeader header = describe(buffer, options, loan, call.request.extras);
  header.slot = slot;
  header.fenced = bool(pending);
  call.request.assign_but_extras(header, options.metadata);
  if (pending) pool_.hold_until(slot, std::move(pending), header.sequence);
  in_flight_.push_back(&call);
  ++waiting_;
  ++sequence_;
  dispatch(call);

  // The rest is done while the worker is at work.
  if (call.ended) return take_refusal(call);
  if (loan != nullptr) {
    loan->retain(Loan::of_call);
    pool_.attach(slot, *loan, Loan::of_call);
  }
  wants_place_ = false;
  report_in_flight();
  meter_.unblock();
  meter_.count(sequence_, header, &call.request.extras, coarse_ns());
  if (has_waiters()) ++changes_;
  return &call;
}

[[gnu::flatten]] Result<Frame> CallerState::call(CallArgument argument, const SendOptions& options,
                                                 Timeout timeout) {
  TH_ASSIGN(const Lent lent, find_memory(argument));
  Lock lock(mutex_);
  note_thread();
  const auto make_call = [&]() -> Result<Frame> {
    Timeout left = timeout;
    if (!has_place().value_or(false)) {
      const Deadline deadline(timeout);
      TH_TRY(await_place(lock, timeout));
      left = deadline.remaining();
    }
    TH_ASSIGN(Call* const call, begin(lent, options));
    const Result<> ended = await_end(lock, *call, left, timeout);
    if (ended) return take_result(*call);
    give_up_on(*call);
    return Failure(ended.error());
  };
  Result<Frame> reply = make_call();
  end_call(lock);
  return reply;
}

Result<PendingCall> CallerState::submit(CallArgument argument, const SendOptions& options,
                                        std::optional<Timeout> timeout) {
  TH_ASSIGN(const Lent lent, find_memory(argument));
  Lock lock(mutex_);
  note_thread();
  const auto begin_call = [&]() -> Result<Call*> {
    if (timeout) TH_TRY(await_place(lock, *timeout));
    TH_ASSIGN(const bool found, timeout ? Result<bool>(true) : has_place());
    wants_place_ = !found;
    if (!found) meter_.block();
    return found ? begin(lent, options) : nullptr;
  };
  TH_ASSIGN(const Call* const call, try_once(lock, sequence_, begin_call));
  if (call == nullptr) return PendingCall();
  return PendingCall(std::static_pointer_cast<CallerState>(shared_from_this()), call->place);
}

// Its result.

Result<> CallerState::await_end(Lock& lock, Call& call, Timeout timeout, Timeout stated) {
  if (!call.ended && awaits_only_a_reply() && may_spin_first(timeout)) {
    replies_->spin_briefly(mutex_);
    take_answers();
  }
  return call.ended ? Result<>() : await_end_in_full(lock, call, timeout, stated);
}

[[gnu::noinline]] Result<> CallerState::await_end_in_full(Lock& lock, Call& call, Timeout timeout,
                                                          Timeout stated) {
  if (!closed_) meter_.block();
  const Result<bool> ended = wait(lock, timeout, [&]() -> Result<bool> {
    progress();
    return call.ended;
  });
  // The page goes with the last endpoint.
  if (!closed_) meter_.unblock();
  if (ended) return {};
  if (ended.error().code != Code::timeout) return Failure(ended.error());
  return fail(Code::timeout, "no reply came from the service ", quote(name), " in ",
              human_time(stated), ": ", whereabouts(call));
}

Result<Frame> CallerState::take_result(Call& call) {
  if (std::exchange(call.unseen, false)) --unseen_;
  free_calls_.push_back(&call);
  return std::move(call.outcome);
}

[[gnu::noinline]] Failure CallerState::take_refusal(Call& call) {
  return Failure(take_result(call).error());
}

[[gnu::noinline]] void CallerState::give_up_on(Call& call) {
  if (call.ended) {
    std::ignore = take_result(call);
    return;
  }
  call.abandoned = true;
  if (call.worker == nullptr) end_call_with(call, Frame());
}

Result<Frame> CallerState::result(std::uint32_t place, std::optional<Timeout> timeout,
                                  bool& taken) {
  Lock lock(mutex_);
  Call& call = calls_[place];
  return try_once(lock, sequence_ - in_flight_.size(), [&]() -> Result<Frame> {
    if (!call.ended) progress();
    if (timeout) TH_TRY(await_end(lock, call, *timeout, *timeout));
    taken = call.ended;
    return taken ? take_result(call) : Frame();
  });
}

bool CallerState::done(std::uint32_t place) {
  const Lock lock(mutex_);
  return calls_[place].ended;
}

void CallerState::abandon(std::uint32_t place) {
  Lock lock(mutex_);
  give_up_on(calls_[place]);
  end_call(lock);
}

Result<> CallerState::poll() {
  Lock lock(mutex_);
  // As a try_ call that finds nothing, so that it does all that an event loop was woken for.
  const auto outcome = try_once(lock, sequence_ - in_flight_.size(), [&]() -> Result<bool> {
    progress();
    if (closed_) return fail(Code::closed, "the caller is closed");
    for (Call& call : calls_) call.unseen = false;
    unseen_ = 0;
    if (wants_place_ && has_place().value_or(true)) wants_place_ = false;
    return false;
  });
  TH_TRY(outcome);
  return {};
}

std::size_t CallerState::workers() {
  Lock lock(mutex_);
  std::ignore = try_once(lock, sequence_ - in_flight_.size(), [this]() -> Result<bool> {
    progress();
    return false;
  });
  return std::ranges::count_if(workers_.all(), &LinkSender::served, &Members::Member::link);
}

}  // namespace tensorheap::detail
