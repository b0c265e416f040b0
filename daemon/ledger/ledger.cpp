#include "ledger/ledger.hpp"

#include <sys/random.h>

#include "error/fail.hpp"
#include "os/deadline.hpp"
#include "policy/access.hpp"
#include "proto/convert.hpp"

namespace tensorheap::daemon {
namespace {

std::string fd_roles(const Client& client) {
  std::string roles = {FdKey::socket, FdKey::shared};
  if (client.pidfd) roles.push_back(FdKey::pidfd);
  return roles;
}

std::string fd_roles(const Buffer& buffer) {
  return std::string("0123").substr(0, buffer.record.fd_count());
}

std::string fd_roles(const Link& link) {
  std::string roles = {FdKey::shared};
  if (link.publisher_end) roles.push_back(FdKey::publisher_end);
  if (link.subscriber_end) roles.push_back(FdKey::subscriber_end);
  return roles;
}

}  // namespace

Id Ledger::next_id() {
  totals.set_last_id(totals.last_id() + 1);
  return totals.last_id();
}

void Ledger::note_fds(Id id, const std::string& roles, bool added) {
  changes.touched.insert(id);
  for (const char role : roles) {
    if (added) {
      changes.new_fds.insert({id, role});
    } else if (changes.new_fds.erase({id, role}) == 0) {
      changes.dropped_fds.push_back({id, role});
    }
  }
}

Client& Ledger::add(Client client) {
  const Id id = client.id();
  // Its socket, pidfd and page, and its connection to api.sock.
  client.charge = accounts.charge(client.payer(), {.connections = 1, .fds = 4});
  by_cookie[client.record.cookie()] = id;
  note_fds(id, fd_roles(client), true);
  return clients.emplace(id, std::move(client)).first->second;
}

void Ledger::erase(Client& client) {
  by_cookie.erase(client.record.cookie());
  note_fds(client.id(), fd_roles(client), false);
  changes.worth_retrying = true;
  clients.erase(client.id());
}

Buffer& Ledger::add(Buffer buffer) {
  const Id id = buffer.id();
  const state::Buffer& record = buffer.record;
  recharge(buffer);
  for (const Id holder : record.holders()) clients.at(holder).holds.insert(id);
  if (record.keeping() != state::Buffer::NOT_KEPT) kept[record.name()] = id;
  for (const auto& keep : record.sharing().keeps()) expiries.emplace(keep.until_ns(), id);
  note_fds(id, fd_roles(buffer), true);
  return buffers.emplace(id, std::move(buffer)).first->second;
}

void Ledger::erase(Buffer& buffer) {
  heaps::Heap* heap = buffer.record.reserved() ? find_heap(buffer.record.heap()) : nullptr;
  if (heap != nullptr) heap->recycle(std::move(buffer.memory));
  note_fds(buffer.id(), fd_roles(buffer), false);
  changes.worth_retrying = true;
  buffers.erase(buffer.id());
}

void Ledger::recharge(Buffer& buffer) {
  const state::Buffer& record = buffer.record;
  constexpr std::size_t keep_bytes = 128;
  const Usage amount{.bytes = record.capacity(),
                     .buffers = 1,
                     .fds = record.fd_count(),
                     .record_bytes = record.layout().size() + record.regions().size() +
                                     record.sharing().keeps_size() * keep_bytes};
  buffer.charge = accounts.charge({record.owner(), record.owner_uid()}, amount, record.heap());
}

Endpoint& Ledger::add(Endpoint endpoint) {
  const Id id = endpoint.id();
  Client& client = client_of(endpoint);
  endpoint.charge = accounts.charge(
      client.payer(), {.streams = 1, .record_bytes = endpoint.record.layout().ByteSizeLong()});
  client.endpoints.insert(id);
  Stream& stream = streams[endpoint.record.stream()];
  if (endpoint.record.has_publisher()) {
    stream.publisher = id;
    stream.generation = std::max(stream.generation, endpoint.record.publisher().generation());
  } else {
    stream.subscribers.insert(id);
  }
  changes.touched.insert(id);
  return endpoints.emplace(id, std::move(endpoint)).first->second;
}

void Ledger::erase(Endpoint& endpoint) {
  const Id id = endpoint.id();
  Stream& stream = streams.at(endpoint.record.stream());
  if (stream.publisher == id) stream.publisher = 0;
  stream.subscribers.erase(id);
  if (stream.publisher == 0 && stream.subscribers.empty()) streams.erase(endpoint.record.stream());
  client_of(endpoint).endpoints.erase(id);
  client_of(endpoint).due.erase(id);
  changes.touched.insert(id);
  endpoints.erase(id);
}

Link& Ledger::add(Link link) {
  const Id id = link.id();
  Endpoint& subscriber = endpoints.at(link.record.subscriber());
  subscriber.links.insert(id);
  if (Endpoint* publisher = find(endpoints, link.record.publisher())) publisher->links.insert(id);
  link.charge = accounts.charge(client_of(subscriber).payer(), {.fds = 3});
  note_fds(id, fd_roles(link), true);
  return links.emplace(id, std::move(link)).first->second;
}

void Ledger::erase(Link& link) {
  for (const Id end : {link.record.publisher(), link.record.subscriber()}) {
    if (Endpoint* endpoint = find(endpoints, end)) endpoint->links.erase(link.id());
  }
  note_fds(link.id(), fd_roles(link), false);
  links.erase(link.id());
}

void Ledger::close_end(Link& link, FdKey::Role role) {
  const bool publishers = role == FdKey::publisher_end;
  UniqueFd& end = publishers ? link.publisher_end : link.subscriber_end;
  if (end) note_fds(link.id(), {role}, false);
  end.reset();
  if (publishers) {
    edit(link).set_publisher_unsent(false);
  } else {
    edit(link).set_subscriber_unsent(false);
  }
}

void Ledger::mark_due(const Endpoint& endpoint) {
  client_of(endpoint).due.insert(endpoint.id());
  changes.to_update.insert(endpoint.record.client());
}

heaps::Heap* Ledger::find_heap(std::string_view name) const {
  for (const auto& heap : heaps) {
    if (heap->info().name == name) return heap.get();
  }
  return nullptr;
}

std::uint64_t Ledger::limit_of(const heaps::Heap& heap) const {
  const auto found = config.heaps.find(heap.info().name);
  return found == config.heaps.end() ? heap.info().limit
                                     : found->second.limit.value_or(heap.info().limit);
}

state::HeapTotals& Ledger::totals_of(const std::string& heap) {
  for (state::HeapTotals& entry : *totals.mutable_heaps()) {
    if (entry.name() == heap) return entry;
  }
  state::HeapTotals& entry = *totals.add_heaps();
  entry.set_name(heap);
  return entry;
}

v1::Process Ledger::process(Id client, uid_t uid) const {
  v1::Process process;
  process.set_uid(uid);
  if (const auto found = clients.find(client); found != clients.end()) {
    process.set_pid(found->second.record.credentials().pid());
    process.set_name(found->second.record.name());
    process.set_client_id(client);
  }
  return process;
}

v1::Event* Ledger::announce(v1::Event::Kind kind, Id client, uid_t uid) {
  if (!watched && kind != v1::Event::REFUSED) return nullptr;
  v1::Event& event = changes.events.emplace_back();
  event.set_kind(kind);
  event.set_time_ns(read_clock(CLOCK_REALTIME));
  *event.mutable_process() = process(client, uid);
  return &event;
}

std::string label(const Client& client) {
  return concat(printable(client.record.name()), " (pid ", client.record.credentials().pid(), ')');
}

std::string label_for(const Ledger& ledger, const Client& viewer, const Client& client) {
  if (may_inspect(ledger.config, viewer.record.credentials(), client.uid())) return label(client);
  return concat("a process of uid ", client.uid());
}

std::string random_hex(std::size_t bytes) {
  std::string raw(bytes, '\0');
  // A guessable secret would be worse than no daemon.
  if (std::cmp_not_equal(getrandom(raw.data(), bytes, 0), bytes)) std::abort();
  constexpr std::string_view digits = "0123456789abcdef";
  std::string hex;
  for (const unsigned char byte : raw) hex += {digits[byte / 16], digits[byte % 16]};
  return hex;
}

Result<> check_name(const std::string& name, std::string_view what) {
  if (name.size() > max_name_bytes) {
    return fail(Code::too_large, what, " has ", name.size(), " bytes; the limit is ",
                max_name_bytes);
  }
  if (name.find('\0') != std::string::npos) {
    return fail(Code::invalid_argument, what, " cannot contain a zero byte");
  }
  return {};
}

Result<> check_public_name(const std::string& name, std::string_view what) {
  TH_TRY(check_name(name, what));
  if (name.empty()) return fail(Code::invalid_argument, what, " cannot be empty");
  if (name.find_first_not_of("0123456789.") == std::string::npos) {
    return fail(Code::invalid_argument, what, " cannot look like a buffer's id, as ", quote(name),
                " does. Put a letter in it");
  }
  return {};
}

Result<std::vector<Party>> parties_of(const Ledger& ledger, const std::string& who,
                                      const v1::Requirements& requirements) {
  constexpr int max_devices = 32;
  if (requirements.devices_size() > max_devices) {
    return fail(Code::too_large, "a request can name at most ", max_devices, " devices");
  }
  std::vector<Party> parties = {{who, from_proto(requirements.needs())}};
  TH_TRY(check_needs(parties[0].needs));
  for (const std::string& name : parties[0].needs.heaps) {
    if (ledger.find_heap(name) != nullptr) continue;
    std::vector<std::string> known;
    known.reserve(ledger.heaps.size());
    for (const auto& heap : ledger.heaps) known.push_back(heap->info().name);
    // Where several heaps will do, the list may well be written for other machines too.
    if (std::ranges::find_first_of(parties[0].needs.heaps, known) != parties[0].needs.heaps.end()) {
      break;
    }
    return fail(Code::unknown_heap, "there is no heap ", quote(name),
                ". This machine has: ", join(known), ". See `tensorheap heaps`");
  }
  for (const std::string& name : requirements.devices()) {
    TH_TRY(check_name(name, "a device's name"));
    const auto found = ledger.config.devices.find(name);
    if (found == ledger.config.devices.end()) {
      std::vector<std::string> known;
      known.reserve(ledger.config.devices.size());
      for (const auto& device : ledger.config.devices) known.push_back(quote(device.first));
      return fail(Code::unknown_device, "the daemon's configuration has no device ", quote(name),
                  ". It has ", known.empty() ? "none" : join(known),
                  "; add a [devices.NAME] table");
    }
    parties.push_back({concat("device ", quote(name)), found->second});
  }
  return parties;
}

}  // namespace tensorheap::daemon
