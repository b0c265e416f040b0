// This is what protoc's gRPC plugin would generate for a synchronous service with one method.
#include "grpc_peer.hpp"

#include <google/protobuf/wrappers.pb.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/codegen/client_unary_call.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/method_handler.h>

namespace {

using google::protobuf::BytesValue;
using grpc::internal::RpcMethod;

constexpr const char* infer_method = "/bench.Model/Infer";
constexpr std::size_t reply_size = 40;

class ModelService : public grpc::Service {
 public:
  ModelService() {
    const auto infer = [](ModelService*, grpc::ServerContext*, const BytesValue* request,
                          BytesValue* reply) {
      reply->set_value(request->value().substr(request->value().size() - reply_size));
      return grpc::Status::OK;
    };
    AddMethod(new grpc::internal::RpcServiceMethod(
        infer_method, RpcMethod::NORMAL_RPC,
        new grpc::internal::RpcMethodHandler<ModelService, BytesValue, BytesValue>(infer, this)));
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
  const auto channel = grpc::CreateChannel(address, grpc::InsecureChannelCredentials());
  BytesValue request;
  request.set_value(std::string(size, 'x'));
  return [channel, request, method = RpcMethod(infer_method, RpcMethod::NORMAL_RPC, channel)] {
    grpc::ClientContext context;
    context.set_wait_for_ready(true);
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(1));
    BytesValue reply;
    const grpc::Status status =
        grpc::internal::BlockingUnaryCall(channel.get(), method, &context, request, &reply);
    if (status.ok() && reply.value().size() == reply_size) return;
    std::fprintf(stderr, "the gRPC call failed: %s\n", status.error_message().c_str());
    std::exit(1);
  };
}
