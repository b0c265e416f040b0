// The usual way to a model server: the input's bytes in a protobuf message, over gRPC.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

/// Parses each request, and replies with its last 40 bytes. It never returns.
[[noreturn]] void serve_grpc(const std::string& address);

/// A function that makes one call, with a message of `size` bytes that was filled in beforehand.
std::function<void()> grpc_caller(const std::string& address, std::size_t size);
