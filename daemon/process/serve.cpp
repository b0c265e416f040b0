// The serving process's main thread: listening sockets, signals and the watchdog.
#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <sys/socket.h>

// Boost 1.74 uses std::exchange without including it.
#include <utility>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>

#include "inspect/inspector.hpp"
#include "layout/checked.hpp"
#include "ledger/limits.hpp"
#include "os/deadline.hpp"
#include "os/unix_socket.hpp"
#include "process/home.hpp"
#include "process/startup.hpp"
#include "process/surroundings.hpp"
#include "proto/logging.hpp"
#include "rpc/allocator.hpp"
#include "service/log.hpp"
#include "streams/retry.hpp"
#include "transport/peer.hpp"

namespace tensorheap::daemon {
namespace {

namespace asio = boost::asio;
using Descriptor = asio::posix::stream_descriptor;

std::vector<Method> all_methods(Service& service, Inspector& inspector) {
  std::vector<Method> methods = allocator_methods(service);
  std::ranges::move(inspector.methods(), std::back_inserter(methods));
  return methods;
}

/// Counts each user's new connections, a second at a time.
class Arrivals {
 public:
  static constexpr int per_second = 2048;

  bool admit(uid_t uid) {
    if (const std::int64_t now = coarse_ns(); now - since_ns_ > 1'000'000'000) {
      since_ns_ = now;
      counts_.clear();
    }
    return ++counts_[uid] <= per_second;
  }

 private:
  std::int64_t since_ns_ = 0;
  std::map<uid_t, int> counts_;
};

class Server {
 public:
  Server(Options options, Started started, UniqueFd api, UniqueFd fd)
      : options_(std::move(options)),
        started_(std::move(started)),
        api_listener_(io_, api.release()),
        fd_listener_(io_, fd.release()) {
    inspector_.set_config_error(started_.config_error);
    api_listener_.native_non_blocking(true);
    fd_listener_.native_non_blocking(true);
    signals_.add(SIGUSR2);
  }

  [[noreturn]] void run() {
    store().on_stall([this](const Error& error) {
      log(Level::warning, error.message + ". Clients are served on, and saving waits for it");
      asio::post(io_, [this] { await_store(); });
    });
    take_turn();
    when_readable(api_listener_, [this] { accept_some(api_listener_); });
    when_readable(fd_listener_, [this] { accept_some(fd_listener_); });
    when_readable(clients_, [this] { hear_clients(); });
    await_signal();
    if (const auto period = systemd::watchdog_period(); period.count() > 0 && !has_parent()) {
      feed_watchdog(period / 2);
    }
    serve_metrics();
    // The parent blocks these, so that one which comes early waits for its handler.
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, nullptr);

    for (const std::string& warning : limit_warnings()) log(Level::warning, warning);
    malloc_trim(0);
    store().notify("READY=1");
    if (const auto written = write_pid_file(options_.dir, api_listener_.native_handle());
        !written) {
      log(Level::warning, written.error().message);
    }
    log(Level::info, concat("tensorheapd " TENSORHEAP_VERSION " serves in ", options_.dir));
    io_.run();
    std::abort();
  }

 private:
  [[nodiscard]] const FdStore& store() const { return started_.archive->store(); }
  [[nodiscard]] bool has_parent() const { return store().kind() == "parent"; }
  void take_turn() { const Service::Turn turn(service_); }
  /// Allocations come in bursts, as when a model is loaded, and waking the daemon is a large part
  /// of each. So within a burst it stays awake a little while for the next.
  void hear_clients() {
    using namespace std::chrono_literals;
    constexpr std::int64_t burst_gap_ns = 500'000;
    {
      const Service::Turn turn(service_);
      if (!std::exchange(service_.allocated_by_note, false)) return;
    }
    const std::int64_t now = monotonic_ns();
    if (now - std::exchange(allocated_ns_, now) > burst_gap_ns) return;
    pollfd next{service_.fd(), POLLIN, 0};
    // The client may need this very core.
    for (const Deadline until(100us); poll(&next, 1, 0) == 0 && !until.passed();) sched_yield();
  }
  void serve_metrics() { inspector_.serve_metrics(started_.ledger->config.metrics_address); }

  void when_readable(Descriptor& source, const std::function<void()>& handle) {
    source.async_wait(Descriptor::wait_read, [this, &source, handle](auto /*error*/) {
      handle();
      when_readable(source, handle);
    });
  }

  UniqueFd accept_from(Descriptor& listener) {
    const auto accept_one = [&] {
      return UniqueFd(
          accept4(listener.native_handle(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    };
    UniqueFd socket = accept_one();
    if (socket || (errno != EMFILE && errno != ENFILE)) return socket;
    // Left in the backlog, the connection would keep us spinning and its client waiting.
    const Error error = fail_errno("the daemon cannot take another connection").value();
    spare_fd_.reset();
    socket = accept_one();
    if (&listener == &fd_listener_) refuse_connection(socket.get(), error);
    socket.reset();
    spare_fd_.reset(open("/", O_PATH | O_CLOEXEC));
    return socket;
  }

  /// Turning a connection away must cost less than making it, or a flood would fill the backlog.
  void accept_some(Descriptor& listener) {
    for (int count = 0; count < 64; ++count) {
      UniqueFd socket = accept_from(listener);
      if (!socket) return;
      if (hung_up(socket.get())) continue;
      auto peer = peer_credentials(socket.get());
      if (peer && !is_trusted(*started_.ledger, peer->uid()) && !arrivals_.admit(peer->uid())) {
        peer = fail(Code::busy, "uid ", peer->uid(), " has made ", Arrivals::per_second,
                    " connections within a second, which is the limit");
      }
      if (&listener == &api_listener_) {
        if (peer) accept_caller(std::move(socket), *peer);
      } else if (peer) {
        const Service::Turn turn(service_);
        service_.admit(std::move(socket), *peer);
      } else {
        refuse_connection(socket.get(), peer.error());
      }
    }
  }

  void accept_caller(UniqueFd socket, const state::Credentials& peer) {
    // Only this thread changes the configuration.
    const Ledger& ledger = *started_.ledger;
    const auto own = ledger.config.users.find(peer.uid());
    const Quota& quota = own == ledger.config.users.end() ? ledger.config.per_user : own->second;
    // Beyond one for each client, a few to look with.
    const std::uint64_t most = saturating_add(std::min(quota.connections, ledger.fd_limit / 4), 16);
    rpc_.adopt(std::move(socket), peer, most);
  }

  void await_signal() {
    signals_.async_wait([this](auto /*error*/, int number) {
      if (number == SIGHUP) {
        reload();
        serve_metrics();
      } else {
        leave(number == SIGUSR2 ? exit_for_upgrade : 0);
      }
      await_signal();
    });
  }

  /// Returns only if an upgrade must wait: a stalled store lacks the latest changes, and a stopped
  /// parent would start no successor.
  void leave(int status) {
    // Everything is saved between turns, so there is nothing to wind down.
    const Service::Turn turn(service_);
    service_.flush();
    if (status == exit_for_upgrade) store().catch_up();
    if (status != exit_for_upgrade || !store().stalled()) std::_Exit(status);
    upgrade_due_ = true;
    log(Level::warning, concat("the upgrade waits for ", store().keeper()));
  }

  /// Saves what a stalled store has missed, even if no client makes a call.
  void await_store() {
    store_timer_.expires_after(std::chrono::milliseconds(20));
    store_timer_.async_wait([this](auto cancelled) {
      if (cancelled) return;
      store().resume();
      take_turn();
      if (store().stalled()) return await_store();
      log(Level::info, concat(store().keeper(), " has caught up"));
      if (upgrade_due_) leave(exit_for_upgrade);
    });
  }

  void reload() {
    const auto settings = read_settings(options_.config_file);
    const Service::Turn turn(service_);
    inspector_.set_config_error(settings ? "" : settings.error().message);
    if (!settings) {
      return log(Level::error,
                 settings.error().message + ". The previous configuration stays in force");
    }
    Ledger& ledger = service_.ledger();
    ledger.config = settings->config;
    if (options_.log_level.empty()) set_log_level(ledger.config.log_level);
    ledger.watched = ledger.watched || logs(Level::debug);
    ledger.changes.worth_retrying = true;
    retry_all(ledger);
    service_.archive().set_config_text(settings->text);
    service_.flush();
    log(Level::info, "reloaded the configuration");
  }

  void feed_watchdog(std::chrono::microseconds period) {
    // A turn, so that a daemon whose other thread is stuck with the ledger is restarted.
    take_turn();
    store().notify("WATCHDOG=1");
    watchdog_.expires_after(
        std::max<std::chrono::microseconds>(period, std::chrono::milliseconds(10)));
    watchdog_.async_wait([this, period](auto /*error*/) { feed_watchdog(period); });
  }

  Options options_;
  Started started_;
  Service service_{*started_.ledger, *started_.archive};
  Inspector inspector_{service_, options_.config_file};
  RpcServer rpc_{all_methods(service_, inspector_)};
  asio::io_context io_{1};
  Descriptor api_listener_;
  Descriptor fd_listener_;
  std::int64_t allocated_ns_ = 0;
  Descriptor clients_{io_, fcntl(service_.fd(), F_DUPFD_CLOEXEC, 0)};
  asio::signal_set signals_{io_, SIGTERM, SIGINT, SIGHUP};
  asio::steady_timer watchdog_{io_};
  asio::steady_timer store_timer_{io_};
  bool upgrade_due_ = false;
  Arrivals arrivals_;
  UniqueFd spare_fd_{open("/", O_PATH | O_CLOEXEC)};
};

Result<> start_serving(const Options& options) {
  NamedFds inherited = take_inherited_fds();
  RuntimeDirClaim claim;
  if (!inherited.contains(api_fd_name) || !inherited.contains(fd_fd_name)) {
    TH_ASSIGN(claim, RuntimeDirClaim::make(options.dir, inherited));
  }
  UniqueFd api = std::move(inherited.extract(api_fd_name).mapped());
  UniqueFd fd = std::move(inherited.extract(fd_fd_name).mapped());
  TH_ASSIGN(Started started, start_up(options, std::move(inherited)));
  Server(options, std::move(started), std::move(api), std::move(fd)).run();
}

}  // namespace

int serve(const Options& options) {
  // A peer's malformed message is answered with an error, and is no matter for our log.
  silence_protobuf();
  log(Level::error, start_serving(options).error().message);
  return 1;
}

}  // namespace tensorheap::daemon
