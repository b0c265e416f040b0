// The part of Service that takes tasks through their steps (allocation/task.hpp), for clients'
// calls and for the wants of streams.
#include <thread>

#include "error/fail.hpp"
#include "ledger/limits.hpp"
#include "os/deadline.hpp"
#include "service/log.hpp"
#include "service/service.hpp"
#include "streams/retry.hpp"

namespace tensorheap::daemon {
namespace {

constexpr int max_slow_calls = 4;
/// Trying again what was refused takes at most a tenth of the daemon's time, after a first burst.
constexpr std::int64_t retry_time_factor = 10;
constexpr std::int64_t retry_burst_ns = 200'000'000;

/// Plans, reserves and allocates. False if a slow heap has to allocate next.
Result<bool> gather(Task<>& task, Reservation& reservation) {
  do {
    TH_TRY(task.plan(reservation));
    if (reservation.confirm()) return false;
  } while (!reservation.allocate());
  return true;
}

}  // namespace

void Service::run(Client& client, TaskPtr<> task, Done done) {
  start(client.id(), std::move(task), std::move(done));
}

Result<> Service::run_at_once(Task<>& task) {
  Reservation reservation(ledger_);
  TH_ASSIGN(const bool in_hand, gather(task, reservation));
  if (!in_hand) return fail(Code::busy, "the heap is slow");
  return task.commit(reservation);
}

void Service::start(Id client, TaskPtr<> task, Done done) {
  advance({client, std::move(task), std::move(done),
           std::make_unique<Reservation>(ledger_, [this] { archive_.store().catch_up(); })});
}

void Service::advance(Job job) {
  Client* client = ledger_.find_client(job.client);
  Result<bool> in_hand = client == nullptr && job.client != 0
                             ? fail(Code::state_lost, "the client has ended")
                             : gather(*job.task, *job.reservation);
  if (in_hand && !*in_hand && client != nullptr && client->slow_calls >= max_slow_calls) {
    in_hand = fail(Code::busy, "this client has ", max_slow_calls, " allocations under way");
  }
  if (in_hand && !*in_hand) {
    if (client != nullptr) ++client->slow_calls;
    // A thread for each, so that no allocation queues behind another client's.
    std::thread([this, job = std::move(job)]() mutable {
      job.reservation->allocate();
      const Turn turn(*this);
      if (Client* same = ledger_.find_client(job.client)) --same->slow_calls;
      retry_after_slow_task(ledger_);
      advance(std::move(job));
    }).detach();
    return;
  }
  Result<> outcome = in_hand ? job.task->commit(*job.reservation) : Failure(in_hand.error());
  if (!outcome && client != nullptr) {
    job.reservation->count_failure();
    ask_for_caches(ledger_, client->payer(), outcome.error().code);
  }
  job.task.reset();
  job.reservation.reset();
  job.done(std::move(outcome));
}

void Service::retry_streams() {
  std::set<Id>& wanting = ledger_.watchlists.wanting;
  // One try can free what another wants. A longer chain than this goes on in the next Turn.
  for (int pass = 0; pass < 4; ++pass) {
    const bool changed = std::exchange(ledger_.changes.worth_retrying, false);
    const bool freed = std::exchange(ledger_.changes.memory_freed, false);
    retries_due_ = retries_due_ || changed || freed;
    if (wanting.empty() || (pass > 0 && !changed && !freed)) return;
    // What was freed must leave the fd store before anyone allocates in its place.
    save();
    // Oldest first, but from where the last round had to rest, or the newest might never be tried.
    std::vector<Id> round(wanting.begin(), wanting.end());
    std::ranges::rotate(round, std::ranges::lower_bound(round, std::exchange(first_rested_, 0)));
    for (const Id id : round) {
      Endpoint* publisher = ledger_.find_endpoint(id);
      if (publisher == nullptr) {
        wanting.erase(id);
        continue;
      }
      RetryState& retry = publisher->retry;
      // One that is under way may yet find that it needed this memory.
      if (changed || (freed && (retry.needs_memory || retry.under_way))) retry.worthwhile = true;
      retry_stream(*publisher, monotonic_ns());
    }
  }
}

void Service::retry_stream(Endpoint& publisher, std::int64_t now_ns) {
  RetryState& retry = publisher.retry;
  if (retry.under_way) return;
  if (retry.poll_ns != 0 && now_ns >= retry.poll_ns) retry.worthwhile = true;
  if (!retry.fresh && !retry.worthwhile) return wake_by(retry.poll_ns);
  const std::int64_t earliest = std::max(retry.not_before_ns, retry.fresh ? 0 : rest_until_ns_);
  if (now_ns < earliest) {
    if (first_rested_ == 0 && earliest == rest_until_ns_) first_rested_ = publisher.id();
    return wake_by(earliest);
  }

  const Id id = publisher.id();
  retry = {.not_before_ns = retry.not_before_ns};
  if (!has_wants(ledger_, publisher)) {
    ledger_.watchlists.wanting.erase(id);
    return;
  }
  const auto attempt = [&] {
    retry.under_way = true;
    start(0, meet_wants(ledger_, publisher), [this, id](const Result<>& outcome) {
      if (!outcome) log(Level::debug, "cannot refill a pool: " + outcome.error().message);
      if (Endpoint* same = ledger_.find_endpoint(id)) same->retry.under_way = false;
    });
  };
  if (starting_) {
    try_guarded(ledger_.client_of(publisher), concat("wants of ", id), attempt);
  } else {
    attempt();
  }
  wake_by(retry.poll_ns);
  rest_until_ns_ = std::max(rest_until_ns_, now_ns - retry_burst_ns) +
                   retry_time_factor * (monotonic_ns() - now_ns);
}

bool Service::is_retrying() const {
  return std::ranges::any_of(ledger_.watchlists.wanting, [&](Id id) {
    const Endpoint* publisher = ledger_.find_endpoint(id);
    if (publisher == nullptr) return false;
    const RetryState& retry = publisher->retry;
    return retry.fresh || retry.worthwhile || retry.under_way || ledger_.changes.worth_retrying ||
           ledger_.changes.memory_freed;
  });
}

}  // namespace tensorheap::daemon
