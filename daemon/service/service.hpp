#pragma once

#include <functional>
#include <mutex>

#include "ledger/stock.hpp"
#include "persistence/archive.hpp"
#include "tensorheap/v1/fd_socket.pb.h"

namespace tensorheap::daemon {

/// The ledger, with the sockets and the saving around it. One mutex owns it all, so that a call is
/// served on the thread that read it: a hop to another thread would cost as much as the call.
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

  /// Work for one client that may need memory. See Stock.
  using Attempt = std::function<Result<>(Client&, Stock&)>;

  /// `archive` has been started. Both are borrowed.
  Service(Ledger& ledger, Archive& archive);

  /// Readable when a Turn would find something to do.
  [[nodiscard]] int fd() const { return epoll_.get(); }

  // The rest needs a Turn.

  [[nodiscard]] Ledger& ledger() { return ledger_; }
  [[nodiscard]] Archive& archive() { return archive_; }
  /// Makes a client of a new connection to fd.sock, or tells it why not.
  void admit(UniqueFd socket, const state::Credentials& peer);
  /// `done` is called once, within some Turn, after flush().
  void run(Id client, Attempt attempt, std::function<void(Result<>)> done);
  /// Takes back the hold or the endpoint that the client's last call made.
  void undo_last_call(Client& client);
  /// Has a `retry` sent to the client once a call that failed may succeed.
  void retry_later(Client& client);
  /// Saves the ledger's changes.
  void save();
  /// Saves, and then tells clients and watchers.
  void flush();

  std::function<void(const v1::Event&)> on_event;
  /// Serves a Note's `allocate`. False if it went unanswered.
  std::function<bool(Client&, const std::string& request)> on_allocate;

 private:
  struct Job {
    Id client;
    Attempt attempt;
    std::function<void(Result<>)> done;
    std::unique_ptr<Stock> stock;
  };
  /// The socket of a client that has ended with descriptors unread, which still count against us.
  struct Lingering {
    UniqueFd socket;
    Charge charge;
    Charge unread;
  };

  void hear_clients();
  void on_timer();
  void hear(Client& client);
  void apply_note(Client& client, const v1::Note& note, std::vector<UniqueFd>& fds);
  void watch(const Client& client, int operation) const;
  void disconnect(Client& client);
  [[nodiscard]] Result<> try_admit(UniqueFd& socket, const state::Credentials& peer);
  void advance(Job job);
  void ask_for_caches(const Client& needy, Code shortage);
  void report(const v1::Event& event);
  void set_expiry_timer();

  std::mutex mutex_;
  Ledger& ledger_;
  Archive& archive_;
  UniqueFd epoll_;
  UniqueFd expiry_timer_;
  std::int64_t expiry_ns_ = 0;
  std::vector<Lingering> lingering_;
  /// When to look at them all again; 0 for not until there is other work.
  std::int64_t lingering_check_ns_ = 0;
  std::vector<Id> waiting_for_retry_;
  bool save_failed_ = false;
};

/// Tells a connection to fd.sock why it is turned away.
void refuse_connection(int socket, const Error& error);

}  // namespace tensorheap::daemon
