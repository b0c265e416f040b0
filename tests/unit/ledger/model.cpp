#include "unit/ledger/model.hpp"

#include <algorithm>

namespace tensorheap::testing {

std::uint64_t Model::pages_of_client(Id client) const {
  std::uint64_t pages = 0;
  for (const auto& [id, buffer] : buffers) pages += buffer.payer == client ? buffer.pages : 0;
  for (const auto& [id, end] : endpoints) pages += end.client == client ? end.pages() : 0;
  return pages;
}

std::uint64_t Model::pages_of_user(uid_t user) const {
  std::uint64_t pages = 0;
  for (const auto& [id, buffer] : buffers) pages += buffer.user == user ? buffer.pages : 0;
  for (const auto& [id, end] : endpoints) pages += clients.at(end.client) == user ? end.pages() : 0;
  return pages;
}

std::uint64_t Model::buffers_of_client(Id client) const {
  std::uint64_t count = 0;
  for (const auto& [id, buffer] : buffers) count += buffer.payer == client ? 1 : 0;
  for (const auto& [id, end] : endpoints) count += end.client == client ? end.pages() : 0;
  return count;
}

Code Model::room_for(Id client, std::uint64_t pages, std::uint64_t count) const {
  const uid_t user = clients.at(client);
  std::uint64_t taken = pages_of_user(0) + pages_of_user(1001) + pages_of_user(favoured_user);
  if (user != favoured_user) taken += guarantee - std::min(guarantee, pages_of_user(favoured_user));
  if (taken + pages > heap_limit) return Code::exhausted;
  const bool within = pages_of_client(client) + pages <= client_pages &&
                      buffers_of_client(client) + count <= client_buffers &&
                      pages_of_user(user) + pages <= user_pages;
  return within ? Code::ok : Code::quota_exceeded;
}

Model::Id Model::kept(const std::string& name) const {
  for (const auto& [id, buffer] : buffers) {
    if (buffer.name == name) return id;
  }
  return 0;
}

bool Model::published(const std::string& stream) const {
  return std::ranges::any_of(endpoints, [&](const auto& entry) {
    return entry.second.publishes && entry.second.stream == stream;
  });
}

bool Model::holds(Id client, Id buffer) const {
  return buffers.contains(buffer) && std::ranges::count(buffers.at(buffer).holders, client) > 0;
}

void Model::hold(Id client, Id buffer, bool writable) {
  if (!holds(client, buffer)) buffers.at(buffer).holders.push_back(client);
  if (writable) buffers.at(buffer).writers.insert(client);
  settle(buffer);
}

void Model::release(Id client, Id id) {
  if (!holds(client, id)) return;
  Buffer& buffer = buffers.at(id);
  std::erase(buffer.holders, client);
  buffer.writers.erase(client);
  if (buffer.filling && buffer.payer == client) {
    buffer.filling = false;
    buffer.name.clear();
  }
  settle(id);
}

void Model::settle(Id id) {
  Buffer& buffer = buffers.at(id);
  if (buffer.holders.empty() && buffer.name.empty() && buffer.keeping_tokens.empty()) {
    buffers.erase(id);
    return;
  }
  if (holds(buffer.payer, id)) return;
  const auto heir = std::ranges::find_if(buffer.holders, [&](Id holder) {
    return buffer.name.empty() || clients.at(holder) == buffer.keeper;
  });
  buffer.payer = heir == buffer.holders.end() ? 0 : *heir;
  if (buffer.payer != 0) buffer.user = clients.at(buffer.payer);
}

void Model::add_endpoint(Id id, const Endpoint& endpoint) {
  endpoints[id] = endpoint;
  endpoints[id].in_pool = published(endpoint.stream);
}

void Model::serve_those_who_wait() {
  // Stream by stream, and in the order in which they came, as far as they can pay.
  for (const auto& [id, publisher] : endpoints) {
    if (!publisher.publishes) continue;
    for (auto& [other, waiting] : endpoints) {
      if (waiting.stream != publisher.stream || waiting.in_pool) continue;
      waiting.in_pool = room_for(waiting.client, waiting.share, waiting.share) == Code::ok;
    }
  }
}

void Model::close(Id id) {
  const Endpoint closed = endpoints.extract(id).mapped();
  for (auto& [other, endpoint] : endpoints) {
    if (closed.publishes && endpoint.stream == closed.stream) endpoint.in_pool = false;
  }
}

void Model::disconnect(Id client) {
  for (const auto& [id, endpoint] : std::map(endpoints)) {
    if (endpoint.client == client) close(id);
  }
  for (const auto& [id, buffer] : std::map(buffers)) release(client, id);
  clients.erase(client);
}

}  // namespace tensorheap::testing
