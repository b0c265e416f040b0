#include "rpc/server.hpp"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>
#include <grpcpp/server_posix.h>
#include <grpcpp/support/async_stream.h>
#include <grpcpp/support/async_unary_call.h>
#include <sys/stat.h>

#include <climits>
#include <deque>
#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "grpc/health/v1/health.pb.h"
#include "rpc/tuning.hpp"

namespace tensorheap::daemon {
namespace {

constexpr int max_request_bytes = 2 << 20;
constexpr std::size_t max_buffered_bytes = 128 << 20;
constexpr int max_calls_per_connection = 8;
constexpr std::size_t max_queued_messages = 1024;
/// gRPC's own clients refuse more than 8 KiB of trailers, and escaping can triple the text.
constexpr std::size_t max_error_bytes = 2500;

grpc::StatusCode status_of(Code code) {
  switch (code) {
    case Code::unknown_heap:
    case Code::unknown_device:
    case Code::unknown_token:
    case Code::not_found:
      return grpc::NOT_FOUND;
    case Code::already_published:
      return grpc::ALREADY_EXISTS;
    case Code::exhausted:
    case Code::quota_exceeded:
    case Code::out_of_fds:
      return grpc::RESOURCE_EXHAUSTED;
    case Code::permission_denied:
    case Code::read_only:
      return grpc::PERMISSION_DENIED;
    case Code::state_lost:
      return grpc::UNAUTHENTICATED;
    case Code::invalid_argument:
    case Code::too_large:
    case Code::unknown_format:
    case Code::protocol:
      return grpc::INVALID_ARGUMENT;
    case Code::system:
      return grpc::INTERNAL;
    default:
      return grpc::FAILED_PRECONDITION;
  }
}

grpc::ByteBuffer to_buffer(const std::string& bytes) {
  const grpc::Slice slice(bytes);
  return {&slice, 1};
}

std::vector<Method> with_health(std::vector<Method> methods) {
  grpc::health::v1::HealthCheckResponse response;
  response.set_status(grpc::health::v1::HealthCheckResponse::SERVING);
  const std::string serving = response.SerializeAsString();
  // gRPC's own health service has a thread that wakes when there is nothing to do.
  methods.push_back({.path = "/grpc.health.v1.Health/Check",
                     .unary = [=](auto&, auto&, const Respond& respond) { respond(serving); }});
  methods.push_back({.path = "/grpc.health.v1.Health/Watch",
                     .streaming = [=](auto&, const auto& writer) { writer->send(serving); }});
  return methods;
}

/// What comes out of the completion queue.
using Tag = std::function<void(bool ok)>;

/// gRPC names a call's connection "fd:N". N is not reused while a call on it lives.
class Peers {
 public:
  bool add(int fd, const state::Credentials& peer, std::uint64_t max_per_user) {
    const std::lock_guard lock(mutex_);
    const auto of_user = [&] {
      return static_cast<std::uint64_t>(std::ranges::count_if(
          peers_, [&](const auto& one) { return one.second.credentials.uid() == peer.uid(); }));
    };
    // gRPC does not say when it closes one.
    if (peers_.size() >= max_per_user && of_user() >= max_per_user) {
      std::erase_if(peers_, [](const auto& one) { return inode(one.first) != one.second.inode; });
      if (of_user() >= max_per_user) return false;
    }
    peers_[fd] = {peer, inode(fd)};
    return true;
  }

  std::optional<state::Credentials> of(const grpc::ServerContext& context) {
    const std::string name = context.peer();
    const std::lock_guard lock(mutex_);
    const auto found = name.starts_with("fd:") ? peers_.find(std::atoi(&name[3])) : peers_.end();
    if (found == peers_.end()) return std::nullopt;
    return found->second.credentials;
  }

 private:
  static ino_t inode(int fd) {
    struct stat status{};
    return fstat(fd, &status) == 0 ? status.st_ino : 0;
  }
  struct Peer {
    state::Credentials credentials;
    ino_t inode;
  };
  std::mutex mutex_;
  std::map<int, Peer> peers_;
};

/// One method, as a service of its own. Reflection finds its description by its path.
class Route : public grpc::Service {
 public:
  Route(Method served, Peers& known) : method(std::move(served)), peers(known) {
    using grpc::internal::RpcMethod;
    AddMethod(new grpc::internal::RpcServiceMethod(
        method.path.c_str(), method.unary ? RpcMethod::NORMAL_RPC : RpcMethod::SERVER_STREAMING,
        nullptr));
    MarkMethodRaw(0);
  }
  using Service::RequestAsyncServerStreaming;
  using Service::RequestAsyncUnary;

  const Method method;
  Peers& peers;
  grpc::ServerCompletionQueue* queue = nullptr;
};

/// Waits for a call, serves it, and deletes itself.
class UnaryCall {
 public:
  explicit UnaryCall(Route& route) : route_(route) {
    route.RequestAsyncUnary(0, &context_, &request_, &writer_, route.queue, route.queue, &arrived_);
  }

 private:
  void serve() {
    Route& route = route_;
    grpc::Slice bytes;
    auto peer = route.peers.of(context_);
    if (peer) peer->set_anonymous(!context_.client_metadata().contains("user-agent"));
    if (request_.Length() > max_request_bytes) {
      respond(fail(Code::too_large, "the request has ", human_size(request_.Length()),
                   "; the limit is ", human_size(max_request_bytes)));
    } else if (!peer || !request_.DumpToSingleSlice(&bytes).ok()) {
      respond(fail(Code::protocol, "the call has no request"));
    } else {
      route.method.unary(*peer, std::string(bytes.begin(), bytes.end()),
                         [this](const Result<std::string>& reply) { respond(reply); });
    }
    // After the reply, which is then on its way sooner. gRPC queues calls meanwhile.
    new UnaryCall(route);
  }

  void respond(const Result<std::string>& reply) {
    if (reply) return writer_.Finish(to_buffer(*reply), grpc::Status::OK, &ended_);
    const auto& [code, message] = reply.error();
    context_.AddTrailingMetadata("tensorheap-code", concat(static_cast<std::uint32_t>(code)));
    writer_.FinishWithError({status_of(code), message.size() <= max_error_bytes
                                                  ? message
                                                  : printable(message.substr(0, max_error_bytes))},
                            &ended_);
  }

  Route& route_;
  grpc::ServerContext context_;
  grpc::ByteBuffer request_;
  grpc::ServerAsyncResponseWriter<grpc::ByteBuffer> writer_{&context_};
  Tag arrived_ = [this](bool ok) { ok ? serve() : delete this; };
  Tag ended_ = [this](bool /*ok*/) { delete this; };
};

/// Owns itself until its reader has gone and no write is under way.
class StreamingCall : public StreamWriter {
 public:
  static void await(Route& route) {
    const auto call = std::make_shared<StreamingCall>(route);
    call->self_ = call;
    call->context_.AsyncNotifyWhenDone(&call->ended_);
    route.RequestAsyncServerStreaming(0, &call->context_, &call->request_, &call->writer_,
                                      route.queue, route.queue, &call->arrived_);
  }
  explicit StreamingCall(Route& route) : route_(route) {}

  bool send(std::string message) override {
    const std::lock_guard lock(mutex_);
    if (gone_) return false;
    if (lost_ > 0 || queue_.size() >= max_queued_messages) {
      ++lost_;
    } else {
      queue_.push_back(std::move(message));
    }
    if (!busy_) write_next();
    return true;
  }

 private:
  void serve() {
    await(route_);
    if (const auto peer = route_.peers.of(context_)) route_.method.streaming(*peer, self_);
    advance([&] { busy_ = false; });
  }

  void write_next() {
    if (queue_.empty() && lost_ > 0) queue_.push_back(route_.method.gap(std::exchange(lost_, 0)));
    if (queue_.empty()) return;
    busy_ = true;
    writer_.Write(to_buffer(queue_.front()), &written_);
    queue_.pop_front();
  }

  template <typename Change>
  void advance(Change change) {
    std::shared_ptr<StreamingCall> last;
    const std::lock_guard lock(mutex_);
    change();
    if (!busy_ && gone_) last = std::move(self_);
    if (!busy_ && !gone_) write_next();
  }

  Route& route_;
  grpc::ServerContext context_;
  grpc::ByteBuffer request_;
  grpc::ServerAsyncWriter<grpc::ByteBuffer> writer_{&context_};
  std::shared_ptr<StreamingCall> self_;
  std::mutex mutex_;
  std::deque<std::string> queue_;
  std::uint64_t lost_ = 0;
  /// The queue still has a tag of ours, other than `ended_`.
  bool busy_ = true;
  bool gone_ = false;
  Tag arrived_ = [this](bool /*ok*/) { serve(); };
  Tag written_ = [this](bool /*ok*/) { advance([&] { busy_ = false; }); };
  Tag ended_ = [this](bool /*ok*/) { advance([&] { gone_ = true; }); };
};

}  // namespace

class RpcServer::State {
 public:
  Peers peers;
  std::list<Route> routes;
  std::unique_ptr<grpc::ServerCompletionQueue> queue;
  std::unique_ptr<grpc::Server> server;
};

RpcServer::RpcServer(std::vector<Method> methods) : state_(std::make_unique<State>()) {
  tune_grpc_before_start();
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.SetMaxReceiveMessageSize(max_request_bytes);
  // gRPC reads a message whole before anyone can refuse it. Beyond this, it cancels calls.
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(max_buffered_bytes));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, max_calls_per_connection);
  // Bandwidth probes would cost a wake-up on each side, for nothing on a local socket.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, INT_MAX);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  builder.AddChannelArgument(GRPC_ARG_MINIMAL_STACK, 1);
  // Reflection's thread would otherwise wake every ten seconds.
  builder.SetSyncServerOption(grpc::ServerBuilder::CQ_TIMEOUT_MSEC, INT_MAX);
  state_->queue = builder.AddCompletionQueue();
  for (Method& method : with_health(std::move(methods))) {
    Route& route = state_->routes.emplace_back(std::move(method), state_->peers);
    route.queue = state_->queue.get();
    builder.RegisterService(&route);
  }
  state_->server = builder.BuildAndStart();
  tune_grpc_after_start();
  for (Route& route : state_->routes) {
    if (route.method.unary) {
      new UnaryCall(route);
    } else {
      StreamingCall::await(route);
    }
  }
  std::thread([queue = state_->queue.get()] {
    void* tag = nullptr;
    bool ok = false;
    while (queue->Next(&tag, &ok)) {
      // A copy, because the call that owns the tag may delete itself.
      const Tag handler = *static_cast<Tag*>(tag);
      handler(ok);
    }
  }).detach();
}

RpcServer::~RpcServer() { std::ignore = state_.release(); }

void RpcServer::adopt(UniqueFd socket, const state::Credentials& peer, std::uint64_t max_per_user) {
  if (!state_->peers.add(socket.get(), peer, max_per_user)) return;
  grpc::AddInsecureChannelFromFd(state_->server.get(), socket.release());
}

}  // namespace tensorheap::daemon
