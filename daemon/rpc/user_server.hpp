// gRPC has no public way to tell which connection a call came on. So there is a gRPC server for
// each user and set of groups, and it is given only connections that the kernel says are theirs.
// A call's server is its identity.
#pragma once

#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <sys/types.h>

#include <thread>

#include "rpc/served_call.hpp"

namespace tensorheap::daemon {

class UserServer {
 public:
  /// `methods` is borrowed. It fails if the daemon can have no more threads.
  [[nodiscard]] static Result<std::unique_ptr<UserServer>> start(const MethodsByPath& methods,
                                                                 const state::Credentials& caller,
                                                                 const grpc::ResourceQuota& memory);
  /// Ends and deletes `server` on another thread, since a call may be waiting for a slow heap.
  /// If there is no thread to be had, it leaves `server` as it is.
  static void retire(std::unique_ptr<UserServer>& server);

  UserServer(const MethodsByPath& methods, const state::Credentials& caller);
  UserServer(const UserServer&) = delete;
  UserServer& operator=(const UserServer&) = delete;
  ~UserServer();

  void adopt(UniqueFd socket);
  /// At least as many as are open; exactly so after forget_closed().
  [[nodiscard]] std::size_t connections() const { return connections_.size(); }
  void forget_closed();

 private:
  /// gRPC does not say when it closes one. Then the number is free, or names another inode.
  struct Connection {
    int fd;
    ino_t inode;
  };

  CallSource source_;
  std::unique_ptr<grpc::Server> server_;
  std::thread thread_;
  std::vector<Connection> connections_;
};

}  // namespace tensorheap::daemon
