#include "stream/process_endpoints.hpp"

#include <atomic>
#include <mutex>

#include "os/fork_guard.hpp"

namespace tensorheap::detail {
namespace {

struct EndpointList {
  ForkGuard fork_guard;
  std::mutex mutex;
  std::vector<std::weak_ptr<Endpoint>> endpoints;
};

/// A forked child starts a list of its own, since its parent may have had this one locked.
EndpointList& endpoint_list() {
  static std::atomic<EndpointList*> current = nullptr;
  EndpointList* list = current;
  if (list != nullptr && !list->fork_guard.inherited()) return *list;
  auto fresh = std::make_unique<EndpointList>();
  return current.compare_exchange_strong(list, fresh.get()) ? *fresh.release() : *list;
}

}  // namespace

void add_process_endpoint(std::weak_ptr<Endpoint> endpoint) {
  EndpointList& list = endpoint_list();
  const std::lock_guard lock(list.mutex);
  std::erase_if(list.endpoints, [](const auto& one) { return one.expired(); });
  list.endpoints.push_back(std::move(endpoint));
}

std::vector<std::weak_ptr<Endpoint>> process_endpoints() {
  EndpointList& list = endpoint_list();
  const std::lock_guard lock(list.mutex);
  return list.endpoints;
}

}  // namespace tensorheap::detail
