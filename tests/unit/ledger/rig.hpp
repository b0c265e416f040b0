// The daemon without gRPC or a parent process: the real service, ledger, journal and host heap,
// with real sockets for its clients and for its fd store.
#pragma once

#include <map>
#include <memory>
#include <optional>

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

class Rig {
 public:
  explicit Rig(daemon::Config config);

  [[nodiscard]] daemon::Ledger& ledger() { return *ledger_; }
  /// What the fd store holds.
  [[nodiscard]] daemon::NamedFds& stored() { return stored_; }
  [[nodiscard]] std::string journal() const;

  /// The client is taken to be of this user.
  Result<RigClient> connect(uid_t uid);
  /// `method` is like "Allocate" or "ListBuffers".
  Result<std::string> call(const RigClient& client, std::string_view method,
                           const std::string& request);
  template <typename Reply, typename Request>
  Result<Reply> call(RigClient& client, std::string_view method, Request request) {
    request.mutable_caller()->set_cookie(client.cookie);
    request.mutable_caller()->set_request_id(++client.last_request);
    return call(client, method, request.SerializeAsString()).and_then(daemon::parse_request<Reply>);
  }
  /// Reads and drops all that the daemon has for the client, held back or not.
  void read_all(const RigClient& client);
  /// Lets the daemon hear notes and deaths.
  void take_turn();

  /// As after kill -9: all that is left is the fd store. `journal` replaces the one in there.
  Result<> restart(const std::optional<std::string>& journal = {});

 private:
  void keep_store();

  daemon::Config config_;
  UniqueFd store_socket_;
  daemon::NamedFds stored_;
  std::unique_ptr<daemon::Ledger> ledger_;
  std::unique_ptr<daemon::Archive> archive_;
  std::unique_ptr<daemon::Service> service_;
  std::unique_ptr<daemon::Inspector> inspector_;
  std::vector<daemon::Method> methods_;
};

/// Every record of the ledger, in a form that can be compared.
[[nodiscard]] std::string records_of(const daemon::Ledger& ledger);

/// An id that leads nowhere, an index that is out of step, or an account that does not add up.
[[nodiscard]] Result<> check_structure(daemon::Ledger& ledger);
/// check_structure(), and the rules: who pays, how large pools are, what the fd store holds.
[[nodiscard]] Result<> check_invariants(Rig& rig);

}  // namespace tensorheap::testing
