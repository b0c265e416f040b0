#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "os/deadline.hpp"
#include "tensorheap/result.hpp"

namespace tensorheap::rpc {

/// gRPC over api.sock, on nghttp2: serialised messages in and out, no threads, one call at a time.
/// It dials on first use, and again after a failure.
class Channel {
 public:
  /// `dir` is the runtime directory.
  explicit Channel(std::string dir);
  Channel(Channel&&) noexcept;
  Channel& operator=(Channel&&) noexcept;
  ~Channel();

  /// `method` is like "/tensorheap.v1.Inspector/ListHeaps". The error is Code::no_daemon if nothing
  /// listens or the connection broke; the call may then have taken effect or not.
  Result<std::string> call(std::string_view method, std::string_view request,
                           const Deadline& deadline);

  /// A server-streaming call. It ends early, and well, when `on_message` returns false.
  Result<> stream(std::string_view method, std::string_view request, const Deadline& deadline,
                  const std::function<bool(std::string_view)>& on_message);

  /// Connects now, so that the daemon sets the connection up while the caller does other things.
  Result<> dial();

 private:
  class Connection;
  std::string dir_;
  std::unique_ptr<Connection> connection_;
};

}  // namespace tensorheap::rpc
