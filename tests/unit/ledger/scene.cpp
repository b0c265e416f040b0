#include "unit/ledger/scene.hpp"

#include <sys/resource.h>

#include <span>

#include "fuzz/input.hpp"
#include "proto/convert.hpp"
#include "streams/retry.hpp"

namespace tensorheap::testing {
namespace {

template <typename T>
T granted(Result<T> outcome) {
  require(outcome.has_value(), outcome ? "" : outcome.error().message.c_str());
  return std::move(*outcome);
}

Result<Id> id_in(const Result<v1::EndpointReply>& reply) {
  return reply.map([](const v1::EndpointReply& endpoint) { return endpoint.id(); });
}

}  // namespace

void Scene::start() {
  // This one process is the daemon, its fd store and all its clients.
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  clients_.clear();
  known_.clear();
  rig.emplace(config, make_heaps);
  rig->fd_limit = 4096;
  rig->daemon_uid = daemon_uid;
  ASSERT_TRUE(rig->restart());
  rig->keep_store_in_background();
}

void Scene::TearDown() {
  rig->settle();
  const auto sound = check_invariants(*rig);
  EXPECT_TRUE(sound) << sound.error().message;
  clients_.clear();
  known_.clear();
  EXPECT_TRUE(rig->run_until([&] { return ledger().accounts().users().empty(); }));
  EXPECT_EQ(records_of(ledger()), "");
}

void Scene::reconfigure(const std::function<void(daemon::Config&)>& change) {
  change(ledger().config);
  daemon::retry_all(ledger());
  rig->settle();
}

void Scene::limit_heap(std::uint64_t pages) {
  reconfigure([&](daemon::Config& now) { now.heaps["host"].limit = pages * page_size(); });
}

RigClient& Scene::connect(uid_t uid, pid_t pid) {
  return clients_.emplace_back(granted(rig->connect(uid, pid)));
}

void Scene::kill(RigClient& client) {
  client.socket.reset();
  rig->settle();
}

Id Scene::allocate(RigClient& client, std::uint64_t pages) {
  v1::AllocateRequest request;
  request.mutable_layout()->mutable_blob()->set_size(pages * page_size());
  const auto reply = granted(rig->call<v1::BufferReply>(client, "Allocate", request));
  for (Delivered& delivered : Rig::read(client)) take_in(std::move(delivered));
  return std::stoull(reply.buffer().id());
}

std::vector<Id> Scene::allocate_pool(RigClient& client, std::size_t count) {
  std::vector<Id> pool(count);
  for (Id& id : pool) id = allocate(client);
  return pool;
}

Result<Id> Scene::try_publish(RigClient& client, const std::string& name, const Publishing& how) {
  v1::PublishRequest request;
  request.set_name(name);
  if (how.channel != v1::REQUESTS) *request.mutable_layout() = to_proto(how.layout);
  request.set_shared(how.shared);
  request.set_retain(how.retain);
  request.set_channel(how.channel);
  request.set_partner(how.partner);
  request.set_hold(how.hold);
  request.set_revision(how.revision);
  request.set_forward_only(how.forward_only);
  request.set_max_pool(how.max_pool);
  for (const Id id : how.pool) request.add_pool(concat(id));
  return id_in(rig->call<v1::EndpointReply>(client, "Publish", request));
}

v1::SubscribeRequest Scene::subscribe_request(const std::string& name, const Subscribing& how) {
  v1::SubscribeRequest request;
  request.set_name(name);
  request.set_depth(how.depth);
  request.set_hold(how.hold);
  request.set_revision(how.revision);
  request.set_policy(how.policy);
  request.set_pattern(how.pattern);
  request.set_group(how.group);
  if (how.layout) *request.mutable_layout() = to_proto(*how.layout);
  request.set_channel(how.channel);
  request.set_partner(how.partner);
  request.mutable_requirements()->mutable_needs()->set_size_alignment(how.size_alignment);
  return request;
}

Result<Id> Scene::try_subscribe(RigClient& client, const std::string& name,
                                const Subscribing& how) {
  return id_in(rig->call<v1::EndpointReply>(client, "Subscribe", subscribe_request(name, how)));
}

Id Scene::publish(RigClient& client, const std::string& name, const Publishing& how) {
  return granted(try_publish(client, name, how));
}

Id Scene::subscribe(RigClient& client, const std::string& name, const Subscribing& how) {
  return granted(try_subscribe(client, name, how));
}

Result<v1::Empty> Scene::forward(RigClient& client, Id subscriber, Id publisher) {
  v1::ForwardRequest request;
  request.set_subscriber(subscriber);
  request.set_publisher(publisher);
  return rig->call<v1::Empty>(client, "Forward", request);
}

void Scene::forward_by_note(RigClient& client, Id subscriber, Id publisher) {
  v1::Note note;
  note.set_forward_subscriber(subscriber);
  note.set_forward_publisher(publisher);
  rig->note(client, note);
  rig->settle();
}

void Scene::notify(const RigClient& client, abi::Notice kind, Id id) {
  v1::Note note;
  note.add_notices(abi::pack_notice(kind, id));
  rig->note(client, note);
  rig->settle();
}

void Scene::take_in(Delivered delivered) {
  const v1::Delivery& message = delivered.message;
  if (!message.has_publisher() && !message.has_subscriber()) return;
  const bool publishes = message.has_publisher();
  Known& state = known_[publishes ? message.publisher().id() : message.subscriber().id()];
  const auto& links =
      publishes ? message.publisher().new_links() : message.subscriber().new_links();
  state.links.insert(state.links.end(), links.begin(), links.end());
  std::span fds(delivered.fds);
  if (publishes) fds = fds.last(2 * links.size());
  for (const v1::Link& link : links) {
    std::ranges::move(fds.first(2), std::back_inserter(state.link_fds));
    std::ranges::move(fds.subspan(2, link.retained_fds()), std::back_inserter(state.retained_fds));
    fds = fds.subspan(2 + link.retained_fds());
  }
  if (publishes) state.latest = message.publisher();
  for (const v1::Buffer& buffer : message.publisher().new_buffers()) {
    state.buffers.push_back(std::stoull(buffer.id()));
  }
  if (message.subscriber().has_refusal()) state.refusals.push_back(message.subscriber().refusal());
  state.skipped_frames = message.subscriber().skipped_frames();
}

Known& Scene::known(Id endpoint) {
  const Id owner = ledger().endpoint(endpoint).record.client();
  for (Delivered& delivered : rig->read_all(*std::ranges::find(clients_, owner, &RigClient::id))) {
    take_in(std::move(delivered));
  }
  return known_[endpoint];
}

const daemon::Link* Scene::link_of(Id subscriber) {
  for (const Id id : ledger().endpoint(subscriber).links) {
    if (!ledger().link(id).ended()) return &ledger().link(id);
  }
  return nullptr;
}

std::optional<v1::PublisherUpdate::Subscriber> Scene::terms(Id subscriber) {
  const daemon::Link* link = link_of(subscriber);
  if (link == nullptr) return std::nullopt;
  for (const auto& entry : known(link->record.publisher()).latest.subscribers()) {
    if (entry.link() == link->id()) return entry;
  }
  ADD_FAILURE() << "a live link is missing from its publisher's terms";
  return std::nullopt;
}

}  // namespace tensorheap::testing
