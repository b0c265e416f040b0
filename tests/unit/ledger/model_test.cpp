// The daemon beside the model, through seeded sequences of calls, deaths and restarts. The model
// says beforehand what each call must answer, and afterwards who must hold and pay for what.
#include "unit/ledger/model.hpp"

#include <gmock/gmock.h>

#include <random>

#include "ledger/sharing.hpp"
#include "unit/ledger/walk.hpp"

namespace tensorheap::testing {
namespace {

daemon::Config model_config() {
  daemon::Config config;
  config.heaps["host"].limit = Model::heap_limit * page_size();
  config.heaps["host"].guarantees[Model::favoured_user] = Model::guarantee * page_size();
  config.per_client = {.bytes = Model::client_pages * page_size(),
                       .buffers = Model::client_buffers};
  config.per_user = {.bytes = Model::user_pages * page_size()};
  config.names.push_back({.pattern = "*", .subscribe = {.everyone = true}});
  return config;
}

class Comparison {
 public:
  explicit Comparison(unsigned seed) : rig_(model_config()), chance_(seed) {
    for (const uid_t uid : {0U, 1001U, 1001U, 1002U, 1002U}) clients_.push_back(connect(uid));
  }

  void step() {
    RigClient& client = clients_[roll(clients_.size())];
    rig_.read_all(client);
    const std::array actions = {
        &Comparison::allocate, &Comparison::allocate, &Comparison::keep,    &Comparison::commit,
        &Comparison::remove,   &Comparison::share,    &Comparison::open,    &Comparison::open,
        &Comparison::release,  &Comparison::release,  &Comparison::publish, &Comparison::subscribe,
        &Comparison::close,    &Comparison::upset};
    (this->*actions[roll(actions.size())])(client);
    rig_.settle();
    model_.serve_those_who_wait();
    compare();
  }

  /// Each method, with each answer that it has given.
  [[nodiscard]] const std::set<std::string>& answers() const { return answers_; }

 private:
  std::uint32_t roll(std::size_t sides) { return static_cast<std::uint32_t>(chance_() % sides); }
  std::string any_name() { return concat("name", roll(3)); }

  RigClient connect(uid_t uid) {
    RigClient client = rig_.connect(uid).value();
    model_.clients[client.id] = uid;
    return client;
  }

  /// Usually one that the client holds.
  Id any_buffer(const RigClient& client) {
    std::vector<Id> ids;
    const bool any = roll(8) == 0;
    for (const auto& entry : model_.buffers) {
      if (any || model_.holds(client.id, entry.first)) ids.push_back(entry.first);
    }
    return ids.empty() ? 1 : ids[roll(ids.size())];
  }

  /// Nothing unless it succeeded, as it had to.
  template <typename Reply = v1::Empty, typename Request>
  std::optional<Reply> expect(Code code, RigClient& client, const char* method,
                              const Request& request) {
    const auto reply = rig_.call<Reply>(client, method, request);
    EXPECT_EQ(to_string(reply ? Code::ok : reply.error().code), to_string(code))
        << method << ' ' << request.ShortDebugString() << (reply ? "" : reply.error().message);
    answers_.insert(concat(method, ": ", to_string(code)));
    if (!reply || code != Code::ok) return std::nullopt;
    return *reply;
  }

  void create(RigClient& client, std::uint64_t pages, const std::string& kept_name) {
    v1::AllocateRequest request;
    request.mutable_layout()->mutable_blob()->set_size(pages * page_size() - 100);
    request.set_name(kept_name);
    request.set_keep(!kept_name.empty());
    const uid_t uid = client.credentials.uid();
    const Id known = request.keep() ? model_.kept(kept_name) : 0;
    Code code = model_.room_for(client.id, pages, 1);
    if (known != 0) {
      const Model::Buffer& there = model_.buffers.at(known);
      code = there.filling ? Code::busy : there.pages != pages ? Code::layout_mismatch : Code::ok;
    }
    const auto reply = expect<v1::BufferReply>(code, client, "Allocate", request);
    if (!reply) return;
    const Id id = std::stoull(reply->buffer().id());
    EXPECT_EQ(reply->created(), known == 0);
    EXPECT_TRUE(known != 0 ? id == known : id > std::exchange(last_id_, id));
    if (known == 0) {
      model_.buffers[id] = {.pages = pages,
                            .payer = client.id,
                            .user = uid,
                            .name = kept_name,
                            .keeper = uid,
                            .filling = request.keep()};
    }
    const Model::Buffer& buffer = model_.buffers.at(id);
    EXPECT_EQ(reply->writable(), buffer.keeper == uid && !buffer.sealed);
    model_.hold(client.id, id, reply->writable());
  }

  void allocate(RigClient& client) { create(client, 1 + roll(6), ""); }
  void keep(RigClient& client) {
    const std::uint64_t pages = roll(8) == 0 ? 1 : 2;
    create(client, pages, any_name());
  }

  void commit(RigClient& client) {
    const Id id = roll(4) == 0 ? any_buffer(client) : model_.kept(any_name());
    v1::CommitRequest request;
    request.set_id(concat(id));
    request.set_seal(roll(2) == 0);
    Code code = Code::not_found;
    if (model_.holds(client.id, id)) {
      const Model::Buffer& buffer = model_.buffers.at(id);
      code = buffer.filling && buffer.payer == client.id ? Code::ok : Code::invalid_argument;
    }
    if (!expect(code, client, "Commit", request)) return;
    model_.buffers.at(id).filling = false;
    model_.buffers.at(id).sealed = request.seal();
  }

  void remove(RigClient& client) {
    if (roll(3) != 0) return;
    v1::RemoveRequest request;
    request.set_name(any_name());
    const Id id = model_.kept(request.name());
    const uid_t uid = client.credentials.uid();
    Code code = Code::not_found;
    if (id != 0)
      code = uid == 0 || uid == model_.buffers.at(id).keeper ? Code::ok : Code::permission_denied;
    if (!expect(code, client, "Remove", request)) return;
    model_.buffers.at(id).name.clear();
    model_.buffers.at(id).filling = false;
    model_.settle(id);
  }

  void share(RigClient& client) {
    const Id id = any_buffer(client);
    v1::ShareRequest request;
    request.set_id(concat(id));
    request.set_writable(roll(2) == 0);
    request.set_keep_ns(roll(4) == 0 ? 3'600'000'000'000 : 0);
    Code code = Code::not_found;
    if (model_.holds(client.id, id)) {
      const Model::Buffer& buffer = model_.buffers.at(id);
      const bool may_write = buffer.writers.contains(client.id) && !buffer.sealed;
      code = request.writable() && !may_write ? Code::read_only : Code::ok;
    }
    const auto reply = expect<v1::ShareReply>(code, client, "Share", request);
    if (!reply) return;
    model_.tokens[reply->token()] = {id, request.writable()};
    recent_tokens_[roll(recent_tokens_.size())] = reply->token();
    if (request.keep_ns() != 0) model_.buffers.at(id).keeping_tokens.insert(reply->token());
  }

  void open(RigClient& client) {
    v1::OpenRequest request;
    request.set_token(recent_tokens_[roll(recent_tokens_.size())]);
    const auto [id, writable] = model_.tokens[request.token()];
    const Code code = model_.buffers.contains(id) ? Code::ok : Code::unknown_token;
    const auto reply = expect<v1::BufferReply>(code, client, "Open", request);
    if (!reply) return;
    EXPECT_EQ(reply->buffer().id(), concat(id));
    EXPECT_EQ(reply->writable(), writable && !model_.buffers.at(id).sealed);
    model_.buffers.at(id).keeping_tokens.erase(request.token());
    model_.hold(client.id, id, reply->writable());
  }

  void release(RigClient& client) {
    const Id id = any_buffer(client);
    v1::BufferRequest request;
    request.set_id(concat(id));
    expect(model_.holds(client.id, id) ? Code::ok : Code::not_found, client, "Release", request);
    model_.release(client.id, id);
  }

  void publish(RigClient& client) {
    v1::PublishRequest request;
    request.set_name(any_name());
    request.mutable_layout()->mutable_blob()->set_size(64);
    request.set_hold(1 + roll(2));
    const Code code = model_.published(request.name())
                          ? Code::already_published
                          : model_.room_for(client.id, request.hold(), request.hold());
    if (const auto reply = expect<v1::EndpointReply>(code, client, "Publish", request)) {
      model_.add_endpoint(reply->id(), {client.id, request.name(), true, request.hold()});
    }
  }

  void subscribe(RigClient& client) {
    if (model_.endpoints.size() >= 8) return;
    v1::SubscribeRequest request;
    request.set_name(any_name());
    request.set_depth(1 + roll(3));
    request.set_hold(1);
    const std::uint64_t share = request.depth() + request.hold();
    const Code code =
        model_.published(request.name()) ? model_.room_for(client.id, share, share) : Code::ok;
    if (const auto reply = expect<v1::EndpointReply>(code, client, "Subscribe", request)) {
      model_.add_endpoint(reply->id(), {client.id, request.name(), false, share});
    }
  }

  void close(RigClient& client) {
    if (model_.endpoints.empty()) return;
    const auto [id, endpoint] = *std::next(model_.endpoints.begin(), roll(model_.endpoints.size()));
    v1::CloseRequest request;
    request.set_id(id);
    if (expect(endpoint.client == client.id ? Code::ok : Code::not_found, client, "Close",
               request)) {
      model_.close(id);
    }
  }

  void upset(RigClient& client) {
    const std::size_t what = roll(8);
    if (what < 2) {
      model_.disconnect(client.id);
      client.socket.reset();
      // The second kind of death comes while the daemon is down.
      ASSERT_TRUE(what == 0 || rig_.restart());
      client = connect(client.credentials.uid());
    } else if (what == 2) {
      ASSERT_TRUE(rig_.restart());
    } else if (what == 3) {
      daemon::expire_tokens(rig_.ledger(), INT64_MAX);
      for (const auto& entry : std::map(model_.buffers)) {
        model_.buffers.at(entry.first).keeping_tokens.clear();
        model_.settle(entry.first);
      }
    }
  }

  void compare() {
    const daemon::Ledger& ledger = rig_.ledger();
    const auto sound = check_invariants(rig_);
    ASSERT_TRUE(sound) << sound.error().message;
    for (const auto& [id, buffer] : ledger.buffers()) {
      ASSERT_TRUE(buffer.record.pool_of() != 0 || model_.buffers.contains(id)) << id << " leaked";
    }
    for (const auto& [id, expected] : model_.buffers) {
      ASSERT_TRUE(ledger.buffers().contains(id)) << id << " went too soon";
      const state::Buffer& record = ledger.buffer(id).record;
      EXPECT_TRUE(std::ranges::equal(record.holders(), expected.holders)) << id;
      EXPECT_EQ(record.owner(), expected.payer) << id;
    }
    for (const auto& [id, uid] : model_.clients) {
      EXPECT_EQ(ledger.accounts().of_client(id).total.bytes,
                model_.pages_of_client(id) * page_size());
      EXPECT_EQ(ledger.accounts().of_client(id).total.buffers, model_.buffers_of_client(id));
      EXPECT_EQ(ledger.accounts().of_user(uid).total.bytes,
                model_.pages_of_user(uid) * page_size());
    }
  }

  Rig rig_;
  Model model_;
  std::mt19937 chance_;
  std::vector<RigClient> clients_;
  std::array<std::string, 8> recent_tokens_;
  std::set<std::string> answers_;
  Id last_id_ = 0;
};

TEST(Ledger, AnswersAndChargesAsTheModelDoes) {
  std::set<std::string> answers;
  for (unsigned seed = 1; seed <= 4; ++seed) {
    Comparison comparison(seed);
    for (int step = 0; step < 1500; ++step) {
      comparison.step();
      ASSERT_FALSE(HasFailure()) << "seed " << seed << ", step " << step;
    }
    answers.insert(comparison.answers().begin(), comparison.answers().end());
  }
  // The sequences reach every answer that the model knows.
  EXPECT_EQ(answers.size(), 27U) << join({answers.begin(), answers.end()});
}

TEST(Ledger, KeepsItsInvariantsThroughForwardingNotesImportsAndRestarts) {
  std::map<std::string, int> successes;
  for (unsigned seed = 1; seed <= 8; ++seed) {
    Walk walk;
    const auto bytes = seeded_bytes(seed, 8000);
    const auto outcome =
        walk.run({bytes.data(), bytes.size()}).and_then([&] { return walk.finish(); });
    ASSERT_TRUE(outcome) << "seed " << seed << ": " << outcome.error().message;
    for (const auto& [method, count] : walk.successes()) successes[method] += count;
  }
  EXPECT_EQ(successes.size(), 15U) << "a method of the Allocator never succeeded";
}

TEST(Ledger, KeepsItsInvariantsThroughShortagesPausesAndLosses) {
  std::set<std::string> states;
  constexpr std::size_t all_states = 7;
  // Some states are rare, and any change to the daemon moves them to other seeds.
  for (unsigned seed = 1; seed <= 12 || (seed <= 100 && states.size() < all_states); ++seed) {
    Walk walk(true);
    const auto bytes = seeded_bytes(seed, 8000);
    const auto outcome =
        walk.run({bytes.data(), bytes.size()}).and_then([&] { return walk.finish(); });
    ASSERT_TRUE(outcome) << "seed " << seed << ": " << outcome.error().message;
    states.insert(walk.states().begin(), walk.states().end());
  }
  EXPECT_EQ(states.size(), all_states) << join({states.begin(), states.end()});
}

TEST(Ledger, KeepsItsInvariantsThroughSharedStreamsPatternsGroupsAndServices) {
  std::set<std::string> states;
  for (unsigned seed = 1; seed <= 12; ++seed) {
    Walk walk(true, true);
    const auto bytes = seeded_bytes(seed, 8000);
    const auto outcome =
        walk.run({bytes.data(), bytes.size()}).and_then([&] { return walk.finish(); });
    ASSERT_TRUE(outcome) << "seed " << seed << ": " << outcome.error().message;
    states.insert(walk.states().begin(), walk.states().end());
  }
  EXPECT_THAT(states, ::testing::IsSupersetOf({"several sources", "two members", "finished",
                                               "starts with retained", "calling", "caller refused",
                                               "half closed"}));
}

}  // namespace
}  // namespace tensorheap::testing
