// All the endpoints of this process, of whatever client. They share one table of descriptors, so
// one that is short of them may have to tidy up after the others.
#pragma once

#include <memory>
#include <vector>

namespace tensorheap::detail {

class Endpoint;

void add_process_endpoint(std::weak_ptr<Endpoint> endpoint);
[[nodiscard]] std::vector<std::weak_ptr<Endpoint>> process_endpoints();

}  // namespace tensorheap::detail
