#include "rpc/server.hpp"

#include <absl/synchronization/mutex.h>
#include <sys/socket.h>

#include <array>

#include "rpc/standard_methods.hpp"
#include "rpc/user_server.hpp"
#include "service/log.hpp"
#include "transport/peer.hpp"

namespace tensorheap::daemon {
namespace {

/// For all users together. gRPC reads a message whole before anyone can refuse it. Beyond this, it
/// cancels calls.
constexpr std::size_t max_buffered_bytes = 128 << 20;
/// Beyond so many servers, those without a connection make way for a new one.
constexpr std::size_t servers_kept = 8;

/// All that the access rules ask about a caller: the uid and the groups.
using Identity = std::pair<std::uint32_t, std::vector<std::uint32_t>>;

Result<state::Credentials> own_credentials() {
  std::array<int, 2> ends{-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  const UniqueFd one(ends[0]);
  const UniqueFd other(ends[1]);
  return peer_credentials(one.get());
}

}  // namespace

class RpcServer::State {
 public:
  explicit State(std::vector<Method> methods) {
    for (Method& method : with_standard_methods(std::move(methods))) {
      const std::string path = method.path;
      methods_.emplace(path, std::move(method));
    }
    memory_.Resize(max_buffered_bytes);
  }

  [[nodiscard]] bool has_room(std::uint32_t uid, std::uint64_t max_connections) {
    const auto count = [&](bool exactly) {
      std::uint64_t connections = 0;
      auto at = servers_.lower_bound({uid, {}});
      for (; at != servers_.end() && at->first.first == uid; ++at) {
        if (exactly) at->second->forget_closed();
        connections += at->second->connections();
      }
      return connections;
    };
    return count(false) < max_connections || count(true) < max_connections;
  }

  /// Null if none can be started.
  [[nodiscard]] UserServer* server_for(const state::Credentials& peer) {
    Identity identity{peer.uid(), {peer.groups().begin(), peer.groups().end()}};
    if (const auto found = servers_.find(identity); found != servers_.end()) {
      return found->second.get();
    }
    auto started = UserServer::start(methods_, peer, memory_);
    // Once for a run of failures, since anyone can connect.
    if (!started && !failing_) log(Level::warning, started.error().message);
    failing_ = !started;
    if (failing_ || servers_.size() >= servers_kept) retire_unused();
    if (failing_) return nullptr;
    return servers_.emplace(std::move(identity), std::move(*started)).first->second.get();
  }

 private:
  void retire_unused() {
    for (auto& [identity, server] : servers_) {
      server->forget_closed();
      if (server->connections() == 0) UserServer::retire(server);
    }
    std::erase_if(servers_, [](const auto& entry) { return entry.second == nullptr; });
  }

  MethodsByPath methods_;
  grpc::ResourceQuota memory_;
  std::map<Identity, std::unique_ptr<UserServer>> servers_;
  bool failing_ = false;
};

RpcServer::RpcServer(std::vector<Method> methods) {
  // Debian builds abseil with this debugging aid on, at a cost on every lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  state_ = std::make_unique<State>(std::move(methods));
  // The first server has gRPC take its threads and descriptors, while there are some to be had.
  if (const auto own = own_credentials()) std::ignore = state_->server_for(*own);
}

RpcServer::~RpcServer() { std::ignore = state_.release(); }

void RpcServer::adopt(UniqueFd socket, const state::Credentials& peer, std::uint64_t max_per_user) {
  if (!state_->has_room(peer.uid(), max_per_user)) return;
  if (UserServer* server = state_->server_for(peer)) server->adopt(std::move(socket));
}

}  // namespace tensorheap::daemon
