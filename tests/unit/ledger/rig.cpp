#include "unit/ledger/rig.hpp"

#include <sys/mman.h>

#include "fuzz/input.hpp"
#include "os/deadline.hpp"
#include "os/unix_socket.hpp"
#include "proto/logging.hpp"
#include "service/log.hpp"

namespace tensorheap::testing {

using namespace daemon;

namespace {

bool is_journal(const std::string& name) { return name.ends_with(FdKey::journal); }

}  // namespace

Heaps host_heap() {
  auto all = heaps::discover({});
  all.resize(1);
  return all;
}

Rig::Rig(Config config, std::function<Heaps()> make_heaps)
    : config_(std::move(config)), make_heaps_(std::move(make_heaps)) {
  set_log_level("off");
  silence_protobuf();
  require(restart().has_value(), "the rig starts");
}

Result<> Rig::restart(const std::optional<std::string>& journal) {
  store_thread_ = {};
  if (store_socket_) keep_store();
  methods_.clear();
  inspector_.reset();
  service_.reset();
  NamedFds inherited;
  for (auto& [name, fd] : stored_) {
    if (journal && is_journal(name)) {
      fd.reset(memfd_create("journal", MFD_CLOEXEC));
      if (write(fd.get(), journal->data(), journal->size()) < 0) return fail_errno("journal");
    }
    TH_ASSIGN(inherited[name], duplicate(fd.get()));
  }
  ledger_ = std::make_unique<Ledger>(config_, make_heaps_());
  ledger_->fd_limit = fd_limit;
  ledger_->own_uid = daemon_uid;
  TH_ASSIGN(auto saved, find_saved_state(inherited));
  if (saved) restore(*ledger_, std::move(*saved), inherited);

  TH_ASSIGN(auto ends, packet_pair());
  store_socket_ = std::move(ends.first);
  archive_ = std::make_unique<Archive>(FdStore(std::move(ends.second), "parent", 1000));
  TH_TRY(archive_->start(*ledger_, inherited, ""));
  service_ = std::make_unique<Service>(*ledger_, *archive_);
  inspector_ = std::make_unique<Inspector>(*service_, "");
  methods_ = allocator_methods(*service_);
  std::ranges::move(inspector_->methods(), std::back_inserter(methods_));
  keep_store();
  take_turn();
  return {};
}

void Rig::keep_store_in_background() {
  store_thread_ = std::jthread([this](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (Deadline(std::chrono::milliseconds(10)).poll(store_socket_.get())) keep_store();
    }
  });
}

void Rig::keep_store() {
  const std::lock_guard lock(store_mutex_);
  while (auto packet = receive_packet(store_socket_.get(), 4096).value()) {
    const std::string name = packet->bytes.substr(packet->bytes.rfind('=') + 1);
    if (packet->bytes.starts_with("FDSTOREREMOVE=1")) stored_.erase(name);
    if (packet->bytes.starts_with("FDSTORE=1")) stored_[name] = std::move(packet->fds.at(0));
  }
}

std::string Rig::journal() const {
  const int fd =
      std::ranges::find_if(stored_, is_journal, &NamedFds::value_type::first)->second.get();
  std::string bytes(lseek(fd, 0, SEEK_END), '\0');
  bytes.resize(pread(fd, bytes.data(), bytes.size(), 0));
  return bytes;
}

void Rig::take_turn() {
  {
    const Service::Turn turn(*service_);
  }
  keep_store();
}

bool Rig::run_until(const std::function<bool()>& done) {
  for (const Deadline patience(std::chrono::seconds(10)); !patience.passed();) {
    bool reached = false;
    {
      const Service::Turn turn(*service_);
      service_->flush();
      reached = done();
    }
    keep_store();
    if (reached) return true;
    // Briefly, since a slow heap's thread takes its own turn.
    std::ignore = Deadline(std::chrono::milliseconds(5)).poll(service_->fd());
  }
  return false;
}

void Rig::settle() {
  require(run_until([&] { return !service_->is_retrying(); }), "the daemon comes to rest");
}

std::vector<std::string> Rig::unary_methods() const {
  std::vector<std::string> names;
  for (const Method& method : methods_) {
    if (method.unary) names.push_back(method.path.substr(method.path.rfind('/') + 1));
  }
  return names;
}

Result<RigClient> Rig::connect(uid_t uid, pid_t pid) {
  TH_ASSIGN(auto ends, packet_pair());
  RigClient made{.socket = std::move(ends.first)};
  {
    const Service::Turn turn(*service_);
    made.credentials.set_uid(uid);
    made.credentials.set_pid(pid);
    service_->admit(std::move(ends.second), made.credentials);
    v1::Delivery first;
    first.ParseFromString(receive_packet(made.socket.get(), 4096).value().value().bytes);
    if (!first.has_welcome()) return fail(Code::out_of_fds, first.refusal().message());
    made.id = first.welcome().client_id();
    made.cookie = first.welcome().cookie();
  }
  keep_store();
  return made;
}

void Rig::start_call(const RigClient& client, std::string_view method, const std::string& request,
                     const Respond& respond) {
  for (const Method& served : methods_) {
    if (served.path.ends_with(concat('/', method))) {
      served.unary(client.credentials, request, respond);
    }
  }
  keep_store();
}

Result<std::string> Rig::call(const RigClient& client, std::string_view method,
                              const std::string& request) {
  Result<std::string> reply;
  std::atomic<bool> answered = false;
  start_call(client, method, request, [&](Result<std::string> given) {
    reply = std::move(given);
    answered = true;
  });
  require(answered || run_until([&] { return answered.load(); }), "every call is answered");
  return reply;
}

void Rig::note(const RigClient& client, v1::Note note) {
  if (note.ByteSizeLong() == 0) note.add_notices(abi::pack_notice(abi::Notice::more, 0));
  std::ignore = send_packet(client.socket.get(), note.SerializeAsString());
  take_turn();
}

void Rig::append_notice(const RigClient& client, std::uint64_t word) {
  abi::NoticeRing& ring = *ledger_->client(client.id).notices;
  ring.notices[ring.written % abi::notice_capacity] = word;
  ++ring.written;
}

std::vector<Delivered> Rig::read(const RigClient& client) {
  std::vector<Delivered> all;
  while (auto packet =
             receive_packet(client.socket.get(), abi::max_packet_bytes).value_or(std::nullopt)) {
    all.push_back({.fds = std::move(packet->fds)});
    all.back().message.ParseFromString(packet->bytes);
  }
  return all;
}

std::vector<Delivered> Rig::read_all(const RigClient& client) {
  std::vector<Delivered> all;
  while (true) {
    std::ranges::move(read(client), std::back_inserter(all));
    const Client* known = ledger_->find_client(client.id);
    if (known == nullptr || known->due.empty()) return all;
    note(client, {});
  }
}

abi::DriverLoans& loans_of(const Link& link) {
  return *reinterpret_cast<abi::DriverLoans*>(link.mapping.data() +
                                              abi::link_size(link.record.queue_capacity()));
}

std::string records_of(const Ledger& ledger) {
  std::string text;
  const auto add = [&](const auto& table) {
    for (const auto& entry : table) text += entry.second.record.ShortDebugString() + '\n';
  };
  add(ledger.clients());
  add(ledger.buffers());
  add(ledger.endpoints());
  add(ledger.links());
  return text;
}

}  // namespace tensorheap::testing
