// A gRPC server of serialised messages, so that handlers need none of gRPC's headers.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "error/fail.hpp"
#include "ledger/state.pb.h"
#include "tensorheap/unique_fd.hpp"

namespace tensorheap::daemon {

/// Ends a call. It must be called once, from any thread.
using Respond = std::function<void(Result<std::string>)>;

/// The sending end of a server-streaming call. For any thread; it never blocks.
class StreamWriter {
 public:
  virtual ~StreamWriter() = default;
  /// Beyond a bounded queue, messages are dropped and counted. False once the reader has gone.
  virtual bool send(std::string message) = 0;
};

struct Method {
  /// Like "/tensorheap.v1.Allocator/Allocate".
  std::string path;
  /// One of `unary` and `streaming` is set. They get the caller's user and groups, but no pid.
  std::function<void(const state::Credentials&, const std::string& request, Respond)> unary;
  std::function<void(const state::Credentials&, std::shared_ptr<StreamWriter>)> streaming;
  /// The message that stands for so many dropped ones.
  std::function<std::string(std::uint64_t)> gap;
  /// A call may bring any number of requests, and `unary` answers each in turn.
  bool repeats = false;
};

template <typename Request>
[[nodiscard]] Result<Request> parse_request(const std::string& bytes) {
  Request request;
  if (request.ParseFromString(bytes)) return request;
  return fail(Code::invalid_argument, "the request is malformed, or has text that is not UTF-8");
}

/// Serves `methods`, reflection and the health service, for as long as the process lives. Each
/// user's calls are handled on a thread of their own.
class RpcServer {
 public:
  explicit RpcServer(std::vector<Method> methods);
  RpcServer(const RpcServer&) = delete;
  RpcServer& operator=(const RpcServer&) = delete;
  ~RpcServer();

  /// Takes a connection to api.sock, unless its user has `max_per_user` open already.
  void adopt(UniqueFd socket, const state::Credentials& peer, std::uint64_t max_per_user);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace tensorheap::daemon
