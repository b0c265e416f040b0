#include "service/service.hpp"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "ledger/sharing.hpp"
#include "os/deadline.hpp"
#include "os/unix_socket.hpp"
#include "service/log.hpp"
#include "streams/driver_loans.hpp"
#include "streams/links.hpp"
#include "streams/retry.hpp"
#include "text/text.hpp"
#include "transport/allowance.hpp"
#include "transport/unread_shares.hpp"

namespace tensorheap::daemon {
namespace {

/// A subscriber says nothing to the daemon when it lets go of a frame or claims a link.
constexpr std::int64_t withheld_poll_ns = 20'000'000;
constexpr std::int64_t claim_delay_ns = 250'000'000;
constexpr std::int64_t resend_delay_ns = 50'000'000;

}  // namespace

Service::Service(Ledger& ledger, Archive& archive)
    : ledger_(ledger),
      archive_(archive),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      timer_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) {
  epoll_event timer{.events = EPOLLIN, .data = {.u64 = 0}};
  epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, timer_.get(), &timer);
  for (const auto& entry : ledger_.clients()) {
    Client& client = ledger_.client(entry.first);
    watch(client, EPOLL_CTL_ADD);
    client.replaying = true;
    // The last daemon left some unread, and we cannot tell how many.
    if (!all_read(client.socket.get())) count_unread(ledger_, client, {0, 0, 16});
    // The last daemon may have died between sending an update and saying so.
    ledger_.changes.to_update.insert(client.id());
  }
  retry_all(ledger_);
}

void Service::send_retry_later(Client& client) {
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
  retry_streams();
  starting_ = false;
  save();
  for (const uid_t uid : std::exchange(changes.new_shares, {})) post_unread_shares(ledger_, uid);
  const std::size_t unclaimed = ledger_.watchlists.unclaimed.size();
  for (const Id id : changes.to_update) {
    if (Client* client = ledger_.find_client(id)) send_subscriber_updates(ledger_, *client);
  }
  for (const Id id : std::exchange(changes.to_update, {})) {
    Client* client = ledger_.find_client(id);
    if (client == nullptr || send_updates(ledger_, *client)) continue;
    to_update_later_.insert(id);
    wake_by(monotonic_ns() + resend_delay_ns);
  }
  if (ledger_.watchlists.unclaimed.size() > unclaimed && sweep_ns_ == 0) {
    sweep_ns_ = monotonic_ns() + claim_delay_ns;
  }
  save();
  // Sending can free a link that has ended.
  if ((changes.worth_retrying || changes.memory_freed) && !ledger_.watchlists.wanting.empty()) {
    wake_by(monotonic_ns());
  }
  if (std::exchange(retries_due_, false)) {
    for (const Id id : std::exchange(waiting_for_retry_, {})) {
      if (Client* client = ledger_.find_client(id)) send_retry(ledger_, *client);
    }
  }
  for (const v1::Event& event : std::exchange(changes.events, {})) report(event);
  for (const auto& reply : std::exchange(replies_, {})) reply();
  set_timer();
}

void Service::report(const v1::Event& event) {
  if (on_event) on_event(event);
  // A client at its limit can be refused thousands of times a second, so only the first is news.
  Client* client = ledger_.find_client(event.process().client_id());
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

void Service::on_timer() {
  const std::int64_t now = monotonic_ns();
  // Whoever still needs a wake-up asks again in this Turn. -1 has the timer set in any case.
  wake_ns_ = 0;
  timer_ns_ = -1;
  expire_tokens(ledger_, now);
  ledger_.changes.to_update.merge(std::exchange(to_update_later_, {}));
  if (withheld_check_ns_ != 0 && now >= withheld_check_ns_) {
    withheld_check_ns_ = 0;
    release_withheld(ledger_);
  }
  if (sweep_ns_ != 0 && now >= sweep_ns_) {
    sweep_ns_ = 0;
    std::erase_if(lingering_, [](const Lingering& one) { return all_read(one.socket.get()); });
    for (const Id id : std::set(ledger_.watchlists.unclaimed)) check_claim(ledger_, id);
  }
}

void Service::wake_by(std::int64_t time_ns) {
  if (time_ns != 0 && (wake_ns_ == 0 || time_ns < wake_ns_)) wake_ns_ = time_ns;
}

void Service::set_timer() {
  const Watchlists& watched = ledger_.watchlists;
  if (withheld_check_ns_ == 0 && !(watched.withholding.empty() && watched.fenced.empty())) {
    withheld_check_ns_ = monotonic_ns() + withheld_poll_ns;
  }
  const std::int64_t expiry_ns = ledger_.expiries().empty() ? 0 : ledger_.expiries().begin()->first;
  std::int64_t next = 0;
  for (const std::int64_t time_ns : {wake_ns_, sweep_ns_, withheld_check_ns_, expiry_ns}) {
    if (time_ns != 0 && (next == 0 || time_ns < next)) next = time_ns;
  }
  if (next == std::exchange(timer_ns_, next)) return;
  const itimerspec time{.it_value = to_timespec(Timeout(next))};
  timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &time, nullptr);
}

}  // namespace tensorheap::daemon
