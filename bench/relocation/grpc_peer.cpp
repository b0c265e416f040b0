#include "grpc_peer.hpp"

#include <grpcpp/grpcpp.h>

#include "model.grpc.pb.h"

namespace {

constexpr std::size_t reply_size = 40;

class ModelService final : public bench::Model::Service {
  grpc::Status Infer(grpc::ServerContext* /*context*/, const bench::Bytes* request,
                     bench::Bytes* reply) override {
    reply->set_value(request->value().substr(request->value().size() - reply_size));
    return grpc::Status::OK;
  }
};

}  // namespace

void serve_grpc(const std::string& address) {
  ModelService service;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, grpc::InsecureServerCredentials());
  builder.SetMaxReceiveMessageSize(-1);
  builder.RegisterService(&service);
  if (const auto server = builder.BuildAndStart()) server->Wait();
  std::_Exit(1);
}

std::function<void()> grpc_caller(const std::string& address, std::size_t size) {
  const std::shared_ptr stub =
      bench::Model::NewStub(grpc::CreateChannel(address, grpc::InsecureChannelCredentials()));
  bench::Bytes request;
  request.set_value(std::string(size, 'x'));
  return [stub, request] {
    grpc::ClientContext context;
    context.set_wait_for_ready(true);
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(1));
    bench::Bytes reply;
    const grpc::Status status = stub->Infer(&context, request, &reply);
    if (status.ok() && reply.value().size() == reply_size) return;
    std::fprintf(stderr, "the gRPC call failed: %s\n", status.error_message().c_str());
    std::exit(1);
  };
}
