#pragma once

#include <functional>
#include <mutex>

#include "allocation/task.hpp"
#include "persistence/archive.hpp"
#include "transport/deliveries.hpp"

namespace tensorheap::daemon {

/// The ledger, with the sockets, the timers and the saving around it. One mutex owns it all, so
/// that a call is served on the thread that read it: a hop to another would cost as much as the
/// call.
class Service {
 public:
  /// The right to use the ledger. It begins by hearing what clients have said on fd.sock and who
  /// has died, so that no call sees a state older than its caller's last act. It ends with flush().
  class Turn {
   public:
    explicit Turn(Service& service) : service_(service), lock_(service.mutex_) {
      service_.hear_clients();
    }
    ~Turn() { service_.flush(); }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

   private:
    Service& service_;
    std::lock_guard<std::mutex> lock_;
  };

  using Done = std::function<void(Result<>)>;

  /// `archive` has been started. Both are borrowed.
  Service(Ledger& ledger, Archive& archive);

  /// Readable when a Turn would find something to do.
  [[nodiscard]] int fd() const { return epoll_.get(); }

  // The rest needs a Turn.

  /// Set by each allocation of new memory that comes on fd.sock.
  bool allocated_by_note = false;

  [[nodiscard]] Ledger& ledger() { return ledger_; }
  [[nodiscard]] Archive& archive() { return archive_; }
  /// Makes a client of a new connection to fd.sock, or tells it why not.
  void admit(UniqueFd socket, const state::Credentials& peer);
  /// Takes a client's task through its steps. `done` is called once, within some Turn, as soon as
  /// the task has committed or failed.
  void run(Client& client, TaskPtr<> task, Done done);
  /// The same, but it fails rather than wait for a slow heap, and is not counted as a failure.
  [[nodiscard]] Result<> run_at_once(Task<>& task);
  /// Calls `reply` once what has happened is saved, and the updates for it have been sent.
  void after_flush(std::function<void()> reply) { replies_.push_back(std::move(reply)); }
  /// Has a `retry` sent to the client once a call that failed may succeed.
  void send_retry_later(Client& client);
  /// Saves the ledger's changes.
  void save();
  /// Saves, and then tells clients and watchers.
  void flush();
  /// Whether a stream's wants are about to be tried, or are being tried, with no further cause.
  [[nodiscard]] bool is_retrying() const;

  std::function<void(const v1::Event&)> on_event;
  /// Serves the call in a Note. False if it went unanswered.
  std::function<bool(Client&, const v1::Note&)> on_call;

 private:
  struct Job {
    /// Whose call it is. 0 for the daemon's own work.
    Id client;
    TaskPtr<> task;
    Done done;
    std::unique_ptr<Reservation> reservation;
  };
  /// The socket of a client that has ended with descriptors unread, which still count against us.
  struct Lingering {
    UniqueFd socket;
    Charge charge;
    Charge unread;
  };

  // connections.cpp
  [[nodiscard]] Result<> try_admit(UniqueFd& socket, const state::Credentials& peer);
  void watch(const Client& client, int operation) const;
  void disconnect(Client& client);
  void hear_clients();
  /// Hears those who have said something, or died. With `may_call`, a lone caller is served.
  void hear_ready(bool may_call);
  /// False once the client must end. It stops at a call, and notes that in `callers_`; unless
  /// `may_call`, and the call is the first thing that the client has to say.
  [[nodiscard]] bool hear(Client& client, bool dead = false, bool may_call = false);
  [[nodiscard]] bool read_notices(Client& client);
  void try_guarded(Client& client, std::string_view work, const std::function<void()>& attempt);

  // tasks.cpp
  void start(Id client, TaskPtr<> task, Done done);
  void advance(Job job);
  void retry_streams();
  void retry_stream(Endpoint& publisher, std::int64_t now_ns);

  // service.cpp
  void on_timer();
  /// Has on_timer() called no later than this.
  void wake_by(std::int64_t time_ns);
  void set_timer();
  void report(const v1::Event& event);

  std::mutex mutex_;
  Ledger& ledger_;
  Archive& archive_;
  UniqueFd epoll_;
  UniqueFd timer_;
  /// When the timer is set for, and what wake_by() has asked for. 0: never.
  std::int64_t timer_ns_ = 0;
  std::int64_t wake_ns_ = 0;
  std::vector<Lingering> lingering_;
  /// Clients whose next note is a call.
  std::set<Id> callers_;
  /// When to look at every lingering socket and unclaimed link. 0: a few at each Turn will do.
  std::int64_t sweep_ns_ = 0;
  Id last_claim_checked_ = 0;
  std::int64_t withheld_check_ns_ = 0;
  /// Clients whose updates could not be sent.
  std::set<Id> to_update_later_;
  std::vector<Id> waiting_for_retry_;
  bool retries_due_ = false;
  /// Until then, streams are tried again only for new wants.
  std::int64_t rest_until_ns_ = 0;
  /// The first publisher that has had to wait for that.
  Id first_rested_ = 0;
  std::vector<std::function<void()>> replies_;
  /// No Turn has ended yet, so work that is found waiting may be what killed the last daemon.
  bool starting_ = true;
  bool save_failed_ = false;
};

}  // namespace tensorheap::daemon
