// Takes out of gRPC the work that a local server without deadlines has no use for.
#pragma once

namespace tensorheap::daemon {

void tune_grpc_before_start();
void tune_grpc_after_start();

}  // namespace tensorheap::daemon
