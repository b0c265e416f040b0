#pragma once

namespace tensorheap {

/// Keeps protobuf from logging each malformed message, which any peer can send.
void silence_protobuf();

}  // namespace tensorheap
