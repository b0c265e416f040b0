#include "rpc/standard_methods.hpp"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>
#include <grpcpp/support/status.h>

#include <set>

#include "rpc/health.pb.h"
#include "rpc/reflection.pb.h"

namespace tensorheap::daemon {
namespace {

using google::protobuf::FileDescriptor;
using grpc::reflection::v1::ServerReflectionRequest;
using grpc::reflection::v1::ServerReflectionResponse;

void add_with_imports(const FileDescriptor& file, std::set<const FileDescriptor*>& added,
                      ServerReflectionResponse& response) {
  if (!added.insert(&file).second) return;
  google::protobuf::FileDescriptorProto proto;
  file.CopyTo(&proto);
  response.mutable_file_descriptor_response()->add_file_descriptor_proto(proto.SerializeAsString());
  for (int index = 0; index < file.dependency_count(); ++index) {
    add_with_imports(*file.dependency(index), added, response);
  }
}

std::string reflect(const std::set<std::string>& services, const ServerReflectionRequest& request) {
  const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
  ServerReflectionResponse response;
  response.set_valid_host(request.host());
  *response.mutable_original_request() = request;
  const FileDescriptor* file = nullptr;
  if (request.has_file_by_filename()) file = pool.FindFileByName(request.file_by_filename());
  if (request.has_file_containing_symbol()) {
    file = pool.FindFileContainingSymbol(request.file_containing_symbol());
  }
  // None of our messages has extensions.
  const std::string& extended = request.all_extension_numbers_of_type();
  if (file != nullptr) {
    std::set<const FileDescriptor*> added;
    add_with_imports(*file, added, response);
  } else if (request.has_list_services()) {
    for (const std::string& name : services) {
      response.mutable_list_services_response()->add_service()->set_name(name);
    }
  } else if (pool.FindMessageTypeByName(extended) != nullptr) {
    response.mutable_all_extension_numbers_response()->set_base_type_name(extended);
  } else {
    response.mutable_error_response()->set_error_code(grpc::NOT_FOUND);
    response.mutable_error_response()->set_error_message("there is no such file or symbol");
  }
  return response.SerializeAsString();
}

void add_health(std::vector<Method>& methods) {
  grpc::health::v1::HealthCheckResponse response;
  response.set_status(grpc::health::v1::HealthCheckResponse::SERVING);
  const std::string serving = response.SerializeAsString();
  methods.push_back({.path = "/grpc.health.v1.Health/Check",
                     .unary = [=](auto&, auto&, const Respond& respond) { respond(serving); }});
  methods.push_back({.path = "/grpc.health.v1.Health/Watch",
                     .streaming = [=](auto&, const auto& writer) { writer->send(serving); }});
}

void add_reflection(std::vector<Method>& methods) {
  std::set<std::string> services{"grpc.reflection.v1.ServerReflection"};
  for (const Method& method : methods) {
    services.insert(method.path.substr(1, method.path.rfind('/') - 1));
  }
  const auto answer = [services](auto&, const std::string& bytes, const Respond& respond) {
    respond(parse_request<ServerReflectionRequest>(bytes).map(
        [&](const auto& request) { return reflect(services, request); }));
  };
  // The two versions have the same messages.
  for (const char* version : {"v1", "v1alpha"}) {
    methods.push_back(
        {.path = concat("/grpc.reflection.", version, ".ServerReflection/ServerReflectionInfo"),
         .unary = answer,
         .repeats = true});
  }
}

}  // namespace

std::vector<Method> with_standard_methods(std::vector<Method> methods) {
  add_health(methods);
  add_reflection(methods);
  return methods;
}

}  // namespace tensorheap::daemon
