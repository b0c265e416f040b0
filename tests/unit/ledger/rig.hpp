// The daemon without gRPC or a parent process: the real service, ledger, journal and host heap,
// with real sockets for its clients and for its fd store.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "inspect/inspector.hpp"
#include "rpc/allocator.hpp"

namespace tensorheap::testing {

using daemon::Id;

struct RigClient {
  Id id = 0;
  state::Credentials credentials;
  std::string cookie;
  UniqueFd socket;
  std::uint64_t last_request = 0;
};

/// A packet from the daemon.
struct Delivered {
  v1::Delivery message;
  std::vector<UniqueFd> fds;
};

using Heaps = std::vector<std::unique_ptr<heaps::Heap>>;
[[nodiscard]] Heaps host_heap();

class Rig {
 public:
  /// `make_heaps` is called at each start.
  explicit Rig(daemon::Config config, std::function<Heaps()> make_heaps = host_heap);

  /// These take effect at the next restart().
  std::uint64_t fd_limit = 200;
  uid_t daemon_uid = 0;
  /// Publishers that have reported a loss, and whose pools may therefore be short.
  std::set<Id> losers;

  [[nodiscard]] daemon::Ledger& ledger() { return *ledger_; }
  /// What the fd store holds.
  [[nodiscard]] daemon::NamedFds& stored() { return stored_; }
  [[nodiscard]] std::string journal() const;

  [[nodiscard]] daemon::Service& service() { return *service_; }
  /// Has a thread read the fd store's socket until the next restart(), for calls that would fill
  /// it.
  void keep_store_in_background();
  /// Their names.
  [[nodiscard]] std::vector<std::string> unary_methods() const;

  /// The client is taken to be of this user and process. Without a pid it is a process of its own.
  Result<RigClient> connect(uid_t uid, pid_t pid = 0);
  /// `respond` may be called later, by another thread.
  void start_call(const RigClient& client, std::string_view method, const std::string& request,
                  const daemon::Respond& respond);
  /// `method` is like "Allocate" or "ListBuffers".
  Result<std::string> call(const RigClient& client, std::string_view method,
                           const std::string& request);
  template <typename Reply, typename Request>
  Result<Reply> call(RigClient& client, std::string_view method, Request request) {
    request.mutable_caller()->set_cookie(client.cookie);
    request.mutable_caller()->set_request_id(++client.last_request);
    return call(client, method, request.SerializeAsString()).and_then(daemon::parse_request<Reply>);
  }
  /// Sends a note, and takes a turn. An empty one only asks the daemon to read the client's ring.
  void note(const RigClient& client, v1::Note note);
  void append_notice(const RigClient& client, std::uint64_t word);
  /// Reads what is in the client's socket.
  static std::vector<Delivered> read(const RigClient& client);
  /// Reads all that the daemon has for the client, held back or not.
  std::vector<Delivered> read_all(const RigClient& client);
  /// Lets the daemon hear notes and deaths.
  void take_turn();
  /// Takes turns until the daemon has tried all that it has put off.
  void settle();
  /// Takes a turn whenever the daemon has work, until `done`. False after ten seconds.
  [[nodiscard]] bool run_until(const std::function<bool()>& done);

  /// As after kill -9: all that is left is the fd store. `journal` replaces the one in there.
  Result<> restart(const std::optional<std::string>& journal = {});

 private:
  void keep_store();

  daemon::Config config_;
  std::function<Heaps()> make_heaps_;
  UniqueFd store_socket_;
  daemon::NamedFds stored_;
  std::unique_ptr<daemon::Ledger> ledger_;
  std::unique_ptr<daemon::Archive> archive_;
  std::unique_ptr<daemon::Service> service_;
  std::unique_ptr<daemon::Inspector> inspector_;
  std::vector<daemon::Method> methods_;
  std::mutex store_mutex_;
  std::jthread store_thread_;
};

/// Of a link of revision 1.
[[nodiscard]] abi::DriverLoans& loans_of(const daemon::Link& link);

/// Every record of the ledger, in a form that can be compared.
[[nodiscard]] std::string records_of(const daemon::Ledger& ledger);

/// An id that leads nowhere, an index that is out of step, or an account that does not add up.
[[nodiscard]] Result<> check_structure(daemon::Ledger& ledger);
/// check_structure(), and the rules: who pays, how large pools are, what the fd store holds.
[[nodiscard]] Result<> check_invariants(Rig& rig);

}  // namespace tensorheap::testing
