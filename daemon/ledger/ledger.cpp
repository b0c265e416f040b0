#include "ledger/ledger.hpp"

#include "error/fail.hpp"
#include "ledger/limits.hpp"
#include "ledger/reuse.hpp"
#include "os/deadline.hpp"
#include "policy/access.hpp"

namespace tensorheap::daemon {
namespace {

std::string fd_roles(const Client& client) {
  std::string roles = {FdKey::socket, FdKey::shared};
  if (client.pidfd) roles.push_back(FdKey::pidfd);
  for (const auto& entry : client.left_fences) roles.push_back(entry.first);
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

Usage usage_of(const Buffer& buffer) {
  const state::Buffer& record = buffer.record;
  constexpr std::size_t keep_bytes = 128;
  return {.bytes = record.capacity(),
          .buffers = 1,
          .fds = record.fd_count(),
          .record_bytes = record.layout().size() + record.regions().size() +
                          record.sharing().keeps_size() * keep_bytes};
}

Usage usage_of(const Link& link) {
  return {.fds = link_usage.fds, .record_bytes = link.record.layout().size()};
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

std::uint64_t Ledger::next_generation(const Endpoint& publisher) {
  return ++streams_.at(publisher.record.channel()).at(publisher.record.stream()).generation;
}

Client* Ledger::find_by_cookie(const std::string& cookie) {
  const auto found = by_cookie_.find(cookie);
  return found == by_cookie_.end() ? nullptr : &client(found->second);
}

const Stream& Ledger::stream(const std::string& name, v1::Channel channel) const {
  static const Stream unused;
  const auto found = streams(channel).find(name);
  return found == streams(channel).end() ? unused : found->second;
}

const std::set<Id>& Ledger::group(uid_t uid, const std::string& name) const {
  static const std::set<Id> nobody;
  const auto found = groups_.find({uid, name});
  return found == groups_.end() ? nobody : found->second;
}

Result<Charge> Ledger::charge(Payer payer, const Usage& amount, const std::string& heap) {
  const auto check = [&]() -> Result<> {
    if (const heaps::Heap* source = heap.empty() ? nullptr : find_heap(heap)) {
      TH_TRY(check_heap_limit(*this, client(payer.client), *source, amount.bytes));
    }
    return check_quotas(*this, payer, amount, heap);
  };
  Result<> fits = check();
  while (!fits && give_up_idle(*this, payer.uid, fits.error().code)) fits = check();
  TH_TRY(fits);
  return accounts_.book(payer, amount, heap);
}

Client& Ledger::add(Client client) {
  const Id id = client.id();
  client.charge = book(client.payer(), client_usage);
  by_cookie_[client.record.cookie()] = id;
  processes_[client.process()].insert(id);
  note_fds(id, fd_roles(client), true);
  return clients_.emplace(id, std::move(client)).first->second;
}

void Ledger::erase(Client& client) {
  by_cookie_.erase(client.record.cookie());
  const auto process = processes_.find(client.process());
  process->second.erase(client.id());
  if (process->second.empty()) processes_.erase(process);
  note_fds(client.id(), fd_roles(client), false);
  changes.worth_retrying = true;
  clients_.erase(client.id());
}

Buffer& Ledger::add(Buffer buffer) {
  const Id id = buffer.id();
  const state::Buffer& record = buffer.record;
  recharge(buffer);
  for (const Id holder : record.holders()) client(holder).holds.insert(id);
  for (const Id viewer : record.reuse().viewers()) client(viewer).seen.insert(id);
  for (const Id cacher : record.reuse().cachers()) client(cacher).seen.insert(id);
  if (record.keeping() != state::Buffer::NOT_KEPT) kept_[record.name()] = id;
  for (const auto& keep : record.sharing().keeps()) expiries_.emplace(keep.until_ns(), id);
  note_fds(id, fd_roles(buffer), true);
  return buffers_.emplace(id, std::move(buffer)).first->second;
}

void Ledger::erase(Buffer& buffer) {
  heaps::Heap* heap = buffer.record.reserved() ? find_heap(buffer.record.heap()) : nullptr;
  if (heap != nullptr) heap->recycle(std::move(buffer.memory));
  for (const Id viewer : buffer.record.reuse().viewers()) client(viewer).seen.erase(buffer.id());
  for (const Id cacher : buffer.record.reuse().cachers()) client(cacher).seen.erase(buffer.id());
  note_fds(buffer.id(), fd_roles(buffer), false);
  changes.memory_freed = true;
  buffers_.erase(buffer.id());
}

void Ledger::recharge(Buffer& buffer) {
  const state::Buffer& record = buffer.record;
  buffer.charge =
      accounts_.book({record.owner(), record.owner_uid()}, usage_of(buffer), record.heap());
}

bool Ledger::could_inherit(Buffer& buffer, const Client& heir) {
  // Without its present charge, which would count twice against a user that both belong to.
  buffer.charge = {};
  const bool fits =
      check_quotas(*this, heir.payer(), usage_of(buffer), buffer.record.heap()).has_value();
  recharge(buffer);
  return fits;
}

void Ledger::set_keeping(Buffer& buffer, state::Buffer::Keeping keeping) {
  edit(buffer).set_keeping(keeping);
  if (keeping == state::Buffer::NOT_KEPT) {
    kept_.erase(buffer.record.name());
  } else {
    kept_[buffer.record.name()] = buffer.id();
  }
  // Others may be waiting to open the name, or to take it.
  if (keeping != state::Buffer::FILLING) changes.worth_retrying = true;
}

void Ledger::add_keep(Buffer& buffer, const std::string& serial, std::int64_t until_ns) {
  while (!expiries_.emplace(until_ns, buffer.id()).second) ++until_ns;
  state::Sharing::Keep& keep = *edit(buffer).mutable_sharing()->add_keeps();
  keep.set_serial(serial);
  keep.set_until_ns(until_ns);
  recharge(buffer);
}

void Ledger::remove_keep(Buffer& buffer, int index) {
  auto& keeps = *edit(buffer).mutable_sharing()->mutable_keeps();
  expiries_.erase({keeps[index].until_ns(), buffer.id()});
  keeps.DeleteSubrange(index, 1);
}

Endpoint& Ledger::add(Endpoint endpoint) {
  const Id id = endpoint.id();
  Client& owner = client_of(endpoint);
  endpoint.charge = book(owner.payer(), endpoint_usage(endpoint.record));
  owner.endpoints.insert(id);
  const state::Endpoint& record = endpoint.record;
  if (record.has_publisher() && record.channel() == v1::REQUESTS) owner.callers.insert(id);
  if (record.subscriber().pattern()) {
    patterns_.add(record.stream(), id);
  } else {
    Stream& joined = streams_.at(record.channel())[record.stream()];
    (record.has_publisher() ? joined.publishers : joined.subscribers).insert(id);
    joined.generation = std::max(joined.generation, record.publisher().generation());
  }
  if (Endpoint* first = find_endpoint(record.partner())) edit(*first).set_partner(id);
  if (const std::string& name = record.subscriber().group(); !name.empty()) {
    groups_[{owner.uid(), name}].insert(id);
  }
  changes.touched.insert(id);
  return endpoints_.emplace(id, std::move(endpoint)).first->second;
}

void Ledger::erase(Endpoint& endpoint) {
  const Id id = endpoint.id();
  const state::Endpoint& record = endpoint.record;
  Client& owner = client_of(endpoint);
  if (record.subscriber().pattern()) {
    patterns_.erase(record.stream(), id);
  } else {
    auto& streams = streams_.at(record.channel());
    Stream& left = streams.at(record.stream());
    left.publishers.erase(id);
    left.subscribers.erase(id);
    if (left.publishers.empty() && left.subscribers.empty()) streams.erase(record.stream());
  }
  if (const auto found = groups_.find({owner.uid(), record.subscriber().group()});
      found != groups_.end()) {
    found->second.erase(id);
    if (found->second.empty()) groups_.erase(found);
  }
  if (record.partner() != 0) edit(this->endpoint(record.partner())).set_partner(0);
  owner.endpoints.erase(id);
  owner.callers.erase(id);
  owner.due.erase(id);
  if (endpoint.retained) note_fds(id, {FdKey::retained}, false);
  changes.touched.insert(id);
  changes.worth_retrying = true;
  for (const auto& [link, share] : endpoint.undrained) changes.new_shares.insert(share.first);
  endpoints_.erase(id);
}

void Ledger::set_retained(Endpoint& publisher, UniqueFd socket) {
  publisher.retained = std::move(socket);
  note_fds(publisher.id(), {FdKey::retained}, true);
}

void Ledger::add_left_fence(Client& client, const state::Client::LeftFence& record,
                            UniqueFd fence) {
  const auto role = static_cast<char>(record.role());
  client.left_fences.try_emplace(role, std::move(fence), book(client.payer(), {.fds = 1}));
  *client.record.add_left_fences() = record;
  note_fds(client.id(), {role}, true);
  watchlists.fenced.insert(client.id());
}

void Ledger::erase_left_fence(Client& client, char role) {
  auto& records = *client.record.mutable_left_fences();
  records.erase(std::ranges::find(records, static_cast<std::uint32_t>(role),
                                  &state::Client::LeftFence::role));
  client.left_fences.erase(role);
  note_fds(client.id(), {role}, false);
  changes.worth_retrying = true;
}

Link& Ledger::add(Link link) {
  const Id id = link.id();
  Endpoint& subscriber = endpoint(link.record.subscriber());
  subscriber.links.insert(id);
  link.charge = book(client_of(subscriber).payer(), usage_of(link));
  if (Endpoint* publisher = find_endpoint(link.record.publisher())) {
    publisher->links.insert(id);
    subscriber.sources[publisher->id()] = id;
    const uid_t uid = client_of(*publisher).uid();
    link.unread_share = book({0, uid}, {.unread_shares = abi::unread_share(link.record.depth())});
    changes.new_shares.insert(uid);
  }
  note_fds(id, fd_roles(link), true);
  return links_.emplace(id, std::move(link)).first->second;
}

void Ledger::detach(Link& link) {
  Endpoint* publisher = find_endpoint(link.record.publisher());
  if (publisher == nullptr) return;
  publisher->links.erase(link.id());
  Endpoint& subscriber = endpoint(link.record.subscriber());
  subscriber.sources.erase(publisher->id());
  link.charge = book(client_of(subscriber).payer(), usage_of(link));
  link.unread_share = {};
  changes.new_shares.insert(client_of(*publisher).uid());
  edit(link).set_publisher(0);
}

void Ledger::erase(Link& link) {
  detach(link);
  endpoint(link.record.subscriber()).links.erase(link.id());
  note_fds(link.id(), fd_roles(link), false);
  changes.worth_retrying = true;
  links_.erase(link.id());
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
  return found == config.heaps.end() ? heap.limit() : found->second.limit.value_or(heap.limit());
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
  if (const auto found = clients_.find(client); found != clients_.end()) {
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

Usage endpoint_usage(const state::Endpoint& record) {
  return {.streams = 1,
          .fds = record.publisher().retain() > 0 ? 1U : 0U,
          .record_bytes = record.layout().ByteSizeLong()};
}

std::string label(const Client& client) {
  return concat(printable(client.record.name()), " (pid ", client.record.credentials().pid(), ')');
}

std::string label_for(const Ledger& ledger, const Client& viewer, const Client& client) {
  if (may_inspect(ledger.config, viewer.record.credentials(), client.uid())) return label(client);
  return concat("a process of uid ", client.uid());
}

}  // namespace tensorheap::daemon
