// Streams on the rig, seen from their clients' side: each helper makes a real call or sends a real
// note, and what a publisher or subscriber knows comes from the packets that it was sent.
#pragma once

#include <gmock/gmock.h>

#include <list>

#include "unit/ledger/rig.hpp"

namespace tensorheap::testing {

inline constexpr uid_t alice = 1001;
inline constexpr uid_t bob = 1002;

struct Publishing {
  std::uint32_t hold = 2;
  std::uint32_t revision = 1;
  bool forward_only = false;
  std::vector<Id> pool;
  std::uint32_t max_pool = 0;
  bool shared = false;
  std::uint32_t retain = 0;
  Layout layout = Blob{page_size()};
  v1::Channel channel = v1::FRAMES;
  Id partner = 0;
};

struct Subscribing {
  std::uint32_t depth = 4;
  std::uint32_t hold = 2;
  std::uint32_t revision = 1;
  v1::Policy policy = v1::LATEST;
  std::uint32_t size_alignment = 0;
  bool pattern = false;
  std::string group;
  std::optional<Layout> layout;
  v1::Channel channel = v1::FRAMES;
  Id partner = 0;
};

/// What has reached one endpoint.
struct Known {
  v1::PublisherUpdate latest;
  /// In the order in which they came.
  std::vector<Id> buffers;
  std::vector<v1::Link> links;
  /// Two for each link.
  std::vector<UniqueFd> link_fds;
  std::vector<UniqueFd> retained_fds;
  std::vector<v1::Error> refusals;
  std::uint64_t skipped_frames = 0;
};

/// Every name is open to every user, and each buffer is one page.
class Scene : public ::testing::Test {
 protected:
  void SetUp() override { start(); }
  /// Ends every client, after which nothing may be left.
  void TearDown() override;

  /// Starts afresh, with `config`, `make_heaps` and `daemon_uid`.
  void start();
  /// As a reload would. The next restart has the old one again.
  void reconfigure(const std::function<void(daemon::Config&)>& change);
  void limit_heap(std::uint64_t pages);

  daemon::Ledger& ledger() { return rig->ledger(); }
  abi::ClientPage& page(const RigClient& client) { return ledger().client(client.id).page(); }
  RigClient& connect(uid_t uid = alice, pid_t pid = 0);
  void kill(RigClient& client);
  void state_budget(const RigClient& client, std::uint32_t fds) {
    page(client).stream_fds = fds + 1;
  }

  Id allocate(RigClient& client, std::uint64_t pages = 1);
  std::vector<Id> allocate_pool(RigClient& client, std::size_t count);
  Result<Id> try_publish(RigClient& client, const std::string& name, const Publishing& how = {});
  Result<Id> try_subscribe(RigClient& client, const std::string& name, const Subscribing& how = {});
  Id publish(RigClient& client, const std::string& name, const Publishing& how = {});
  Id subscribe(RigClient& client, const std::string& name, const Subscribing& how = {});
  Result<v1::Empty> forward(RigClient& client, Id subscriber, Id publisher);
  void forward_by_note(RigClient& client, Id subscriber, Id publisher);
  /// Sends it in a note, and lets the daemon do all that follows.
  void notify(const RigClient& client, abi::Notice kind, Id id);

  /// After its client has read all that the daemon has for it.
  Known& known(Id endpoint);
  std::size_t pool_size(Id publisher) { return known(publisher).latest.pool_size(); }
  /// The live link of a subscriber; null if it has none.
  const daemon::Link* link_of(Id subscriber);
  /// What its publisher was last told of it. Nothing if it is not linked.
  std::optional<v1::PublisherUpdate::Subscriber> terms(Id subscriber);
  bool served(Id subscriber) { return terms(subscriber) && !terms(subscriber)->paused(); }
  std::uint32_t charged(const RigClient& client) {
    return ledger().accounts().of_client(client.id).total.buffers;
  }

  static v1::SubscribeRequest subscribe_request(const std::string& name, const Subscribing& how);

  daemon::Config config{.names = {{.pattern = "*", .subscribe = {.everyone = true}}}};
  std::function<Heaps()> make_heaps = host_heap;
  uid_t daemon_uid = 0;
  std::optional<Rig> rig;

 private:
  void take_in(Delivered delivered);

  std::list<RigClient> clients_;
  std::map<Id, Known> known_;
};

[[nodiscard]] inline Code code_of(const v1::Error& error) {
  return static_cast<Code>(error.code());
}

/// The outcome has this code, and its message has this text.
MATCHER_P2(is_refused, code, text, "") {
  if (arg) return false;
  *result_listener << to_string(arg.error().code) << ": " << arg.error().message;
  return arg.error().code == code && arg.error().message.find(text) != std::string::npos;
}

}  // namespace tensorheap::testing
