#include "service/service.hpp"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <thread>

#include "error/fail.hpp"
#include "ledger/buffers.hpp"
#include "os/deadline.hpp"
#include "os/unix_socket.hpp"
#include "service/allowance.hpp"
#include "service/deliveries.hpp"
#include "service/log.hpp"
#include "streams/streams.hpp"

namespace tensorheap::daemon {

Service::Service(Ledger& ledger, Archive& archive)
    : ledger_(ledger),
      archive_(archive),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      expiry_timer_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) {
  epoll_event timer{.events = EPOLLIN, .data = {.u64 = 0}};
  epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, expiry_timer_.get(), &timer);
  for (auto& [id, client] : ledger_.clients) {
    watch(client, EPOLL_CTL_ADD);
    // The last daemon left some unread, and we cannot tell how many.
    if (!all_read(client.socket.get())) count_unread(ledger_, client, max_unread_fds / 2);
    // The last daemon may have died between sending an update and saying so.
    ledger_.changes.to_update.insert(id);
  }
}

void Service::run(Id client, Attempt attempt, std::function<void(Result<>)> done) {
  advance({client, std::move(attempt), std::move(done),
           std::make_unique<Stock>(ledger_, [this] { archive_.store().catch_up(); })});
}

void Service::advance(Job job) {
  constexpr int max_slow_calls = 4;
  Client* client = find(ledger_.clients, job.client);
  Result<> outcome = client != nullptr ? job.attempt(*client, *job.stock)
                                       : fail(Code::state_lost, "the client has ended");
  if (client != nullptr && job.stock->waiting()) {
    if (client->slow_calls < max_slow_calls) {
      ++client->slow_calls;
      // A thread for each, so that no allocation queues behind another client's.
      std::thread([this, job = std::move(job)]() mutable {
        job.stock->fill();
        const Turn turn(*this);
        if (Client* same = find(ledger_.clients, job.client)) --same->slow_calls;
        advance(std::move(job));
      }).detach();
      return;
    }
    outcome = fail(Code::busy, "this client has ", max_slow_calls, " allocations under way");
  }
  job.stock.reset();
  if (client != nullptr && !outcome) ask_for_caches(*client, outcome.error().code);
  flush();
  job.done(std::move(outcome));
}

void Service::ask_for_caches(const Client& needy, Code shortage) {
  const bool everyone = shortage == Code::exhausted || shortage == Code::out_of_fds;
  if (!everyone && shortage != Code::quota_exceeded) return;
  for (auto& [id, client] : ledger_.clients) {
    if (id != needy.id() && (everyone || client.uid() == needy.uid())) ++client.page().trim;
  }
}

void Service::undo_last_call(Client& client) {
  state::LastCall& last = *ledger_.edit(client).mutable_last_call();
  release(ledger_, client, last.made());
  close_endpoint(ledger_, client, last.made());
  last.Clear();
}

void Service::retry_later(Client& client) {
  if (!std::exchange(client.wants_retry, true)) waiting_for_retry_.push_back(client.id());
}

void Service::save() {
  const auto saved = archive_.save(ledger_);
  if (!saved && !save_failed_) {
    log(Level::error, saved.error().message + ". A crash now would lose the latest changes");
  }
  save_failed_ = !saved;
}

void Service::flush() {
  Changes& changes = ledger_.changes;
  save();
  for (const Id id : std::exchange(changes.to_update, {})) {
    if (Client* client = find(ledger_.clients, id)) send_updates(ledger_, *client);
  }
  save();
  if (std::exchange(changes.worth_retrying, false)) {
    for (const Id id : std::exchange(waiting_for_retry_, {})) {
      if (Client* client = find(ledger_.clients, id)) send_retry(ledger_, *client);
    }
  }
  for (const v1::Event& event : std::exchange(changes.events, {})) report(event);
  set_expiry_timer();
}

void Service::report(const v1::Event& event) {
  if (on_event) on_event(event);
  // A client at its limit can be refused thousands of times a second, so only the first is news.
  Client* client = find(ledger_.clients, event.process().client_id());
  const bool news = event.kind() == v1::Event::REFUSED && client != nullptr &&
                    !std::exchange(client->refusal_logged, true);
  const Level level = news ? Level::warning : Level::debug;
  if (!logs(level)) return;
  const v1::Process& who = event.process();
  const std::string kind = to_lower(v1::Event::Kind_Name(event.kind()));
  log(level,
      concat(who.name(), " (pid ", who.pid(), "): ", kind,
             event.name().empty() ? "" : ' ' + quote(event.name()),
             event.has_error() ? ": " + event.error().message() : ""),
      {{"TENSORHEAP_EVENT", kind},
       {"TENSORHEAP_CLIENT", who.name()},
       {"TENSORHEAP_PID", concat(who.pid())},
       {"TENSORHEAP_UID", concat(who.uid())},
       {"TENSORHEAP_CODE", std::string(to_string(static_cast<Code>(event.error().code())))}});
}

void Service::set_expiry_timer() {
  std::int64_t next = ledger_.expiries.empty() ? 0 : ledger_.expiries.begin()->first;
  if (lingering_check_ns_ != 0 && (next == 0 || lingering_check_ns_ < next))
    next = lingering_check_ns_;
  if (next == std::exchange(expiry_ns_, next)) return;
  const itimerspec time{.it_value = to_timespec(Timeout(next))};
  timerfd_settime(expiry_timer_.get(), TFD_TIMER_ABSTIME, &time, nullptr);
}

}  // namespace tensorheap::daemon
