#include "unit/ledger/rig.hpp"

#include <sys/mman.h>

#include "fuzz/input.hpp"
#include "os/unix_socket.hpp"
#include "service/log.hpp"

namespace tensorheap::testing {

using namespace daemon;

namespace {

bool is_journal(const std::string& name) { return name.ends_with(FdKey::journal); }

std::vector<std::unique_ptr<heaps::Heap>> host_heap() {
  auto all = heaps::discover({});
  all.resize(1);
  return all;
}

}  // namespace

Rig::Rig(Config config) : config_(std::move(config)) {
  set_log_level("off");
  google::protobuf::SetLogHandler(nullptr);
  require(restart().has_value(), "the rig starts");
}

Result<> Rig::restart(const std::optional<std::string>& journal) {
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
  ledger_ = std::make_unique<Ledger>(config_, host_heap());
  ledger_->fd_limit = 200;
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

void Rig::keep_store() {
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

Result<RigClient> Rig::connect(uid_t uid) {
  TH_ASSIGN(auto ends, packet_pair());
  RigClient made{.socket = std::move(ends.first)};
  {
    const Service::Turn turn(*service_);
    made.credentials.set_uid(uid);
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

Result<std::string> Rig::call(const RigClient& client, std::string_view method,
                              const std::string& request) {
  Result<std::string> reply = fail(Code::unsupported, "no answer to ", method);
  for (const Method& served : methods_) {
    if (!served.path.ends_with(concat('/', method))) continue;
    served.unary(client.credentials, request,
                 [&](Result<std::string> given) { reply = std::move(given); });
  }
  keep_store();
  return reply;
}

void Rig::read_all(const RigClient& client) {
  v1::Note more;
  more.set_more(true);
  while (true) {
    while (receive_packet(client.socket.get(), abi::max_packet_bytes).value_or(std::nullopt)) {
    }
    const Client* known = find(ledger_->clients, client.id);
    if (known == nullptr || known->due.empty()) return;
    std::ignore = send_packet(client.socket.get(), more.SerializeAsString());
    take_turn();
  }
}

std::string records_of(const Ledger& ledger) {
  std::string text;
  const auto add = [&](const auto& table) {
    for (const auto& entry : table) text += entry.second.record.ShortDebugString() + '\n';
  };
  add(ledger.clients);
  add(ledger.buffers);
  add(ledger.endpoints);
  add(ledger.links);
  return text;
}

}  // namespace tensorheap::testing
