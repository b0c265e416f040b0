#include "rpc/user_server.hpp"

#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>
#include <sys/stat.h>

#include <climits>
#include <csignal>
#include <future>

namespace tensorheap::daemon {
namespace {

constexpr int max_calls_per_connection = 8;

ino_t inode_of_socket(int fd) {
  struct stat status{};
  return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

/// Signals are for the main thread.
void block_signals() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, nullptr);
}

void configure(grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(max_request_bytes);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, max_calls_per_connection);
  // Bandwidth probes would cost a wake-up on each side, for nothing on a local socket.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, INT_MAX);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  builder.AddChannelArgument(GRPC_ARG_MINIMAL_STACK, 1);
}

}  // namespace

UserServer::UserServer(const MethodsByPath& methods, const state::Credentials& caller)
    : source_{.methods = methods, .caller = caller} {
  // Many processes share this server.
  source_.caller.clear_pid();
}

Result<std::unique_ptr<UserServer>> UserServer::start(const MethodsByPath& methods,
                                                      const state::Credentials& caller,
                                                      const grpc::ResourceQuota& memory) {
  auto made = std::make_unique<UserServer>(methods, caller);
  CallSource& source = made->source_;
  // The thread comes first, because a server cannot be shut down unless its queue is read.
  std::promise<bool> built;
  try {
    made->thread_ = std::thread([&source, started = built.get_future()]() mutable {
      block_signals();
      if (started.get()) serve_calls(source);
    });
  } catch (const std::system_error& error) {
    return fail(Code::system, "cannot start a thread for uid ", caller.uid(), ": ", error.what());
  }
  grpc::ServerBuilder builder;
  configure(builder);
  builder.SetResourceQuota(memory);
  builder.RegisterAsyncGenericService(&source.service);
  source.queue = builder.AddCompletionQueue();
  made->server_ = builder.BuildAndStart();
  built.set_value(made->server_ != nullptr);
  if (!made->server_) return fail(Code::system, "cannot start a gRPC server");
  return made;
}

void UserServer::retire(std::unique_ptr<UserServer>& server) {
  try {
    std::thread([ending = server.get()] {
      block_signals();
      delete ending;
    }).detach();
  } catch (const std::system_error&) {
    return;
  }
  std::ignore = server.release();
}

UserServer::~UserServer() {
  if (server_) server_->Shutdown(std::chrono::system_clock::now());
  if (thread_.joinable()) thread_.join();
  if (!source_.queue) return;
  source_.queue->Shutdown();
  void* tag = nullptr;
  for (bool ok = false; source_.queue->Next(&tag, &ok);) {
  }
}

void UserServer::adopt(UniqueFd socket) {
  std::erase_if(connections_, [&](const Connection& one) { return one.fd == socket.get(); });
  connections_.push_back({socket.get(), inode_of_socket(socket.get())});
  grpc::AddInsecureChannelFromFd(server_.get(), socket.release());
}

void UserServer::forget_closed() {
  std::erase_if(connections_,
                [](const Connection& one) { return inode_of_socket(one.fd) != one.inode; });
}

}  // namespace tensorheap::daemon
