// Between base's types and C++ protobuf messages, for the daemon and the CLI.
#pragma once

#include "tensorheap/layout.hpp"
#include "tensorheap/needs.hpp"
#include "tensorheap/v1/types.pb.h"

namespace tensorheap {

[[nodiscard]] v1::Layout to_proto(const Layout& layout);
[[nodiscard]] v1::Needs to_proto(const Needs& needs);
[[nodiscard]] v1::Traits to_proto(const Traits& traits);
[[nodiscard]] v1::Error to_proto(const Error& error);

/// These check nothing: pass what a peer sent through complete() or check_needs().
[[nodiscard]] Layout from_proto(const v1::Layout& layout);
[[nodiscard]] Needs from_proto(const v1::Needs& needs);
[[nodiscard]] Traits from_proto(const v1::Traits& traits);

}  // namespace tensorheap
