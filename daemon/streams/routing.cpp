#include "streams/routing.hpp"

#include "error/fail.hpp"
#include "ledger/buffers.hpp"
#include "policy/access.hpp"
#include "proto/convert.hpp"
#include "streams/services.hpp"

namespace tensorheap::daemon {
namespace {

Failure too_many_subscribers(const Endpoint& subscriber) {
  return fail(Code::too_large, subscriber.in_service() ? "a service" : "a stream",
              " can have at most ", max_subscribers, ' ', role_of(subscriber), 's');
}

Result<> check_place_for_publisher(const Ledger& ledger, const Endpoint& draft) {
  const std::set<Id>& others = ledger.stream_of(draft).publishers;
  // A caller has its place by its REPLIES endpoint.
  if (others.empty() || draft.record.channel() == v1::REQUESTS) return {};
  const Endpoint& other = ledger.endpoint(*others.begin());
  const std::string who = label_for(ledger, ledger.client_of(draft), ledger.client_of(other));
  const bool is_shared = other.record.publisher().shared();
  if (!is_shared || !draft.record.publisher().shared()) {
    return fail(Code::already_published, stream_label(draft), " already has a publisher, ", who,
                is_shared ? ", which shares it. Publish it as shared too, or use another name"
                : draft.record.publisher().shared()
                    ? ", which does not share it. Every publisher must say that it is shared"
                    : ". Close that one, or use another name");
  }
  TH_ASSIGN(const Layout theirs, complete(from_proto(other.record.layout())));
  TH_ASSIGN(const Layout ours, complete(from_proto(draft.record.layout())));
  if (!matches(theirs, from_proto(draft.record.layout())) ||
      !matches(ours, from_proto(other.record.layout()))) {
    return fail(
        Code::layout_mismatch, "the ", role_of(draft), "s of ", stream_label(draft),
        " must agree on its layout: ", who, " has ", to_string(theirs), ", and this one has ",
        to_string(ours),
        to_string(theirs) == to_string(ours) ? " with other strides, planes or quantization" : "");
  }
  if (others.size() < max_shared_publishers) return {};
  return fail(Code::too_large, stream_label(draft), " can have at most ", max_shared_publishers,
              ' ', role_of(draft), 's');
}

/// Whether `joiner` can be with these members of its group, who have the same stream.
Result<> check_fellow_members(const Ledger& ledger, const Endpoint& joiner,
                              const Endpoints& members) {
  const state::Subscriber& role = joiner.record.subscriber();
  std::size_t count = 0;
  for (const Endpoint* member : members) {
    const state::Subscriber& other = member->record.subscriber();
    const Client& client = ledger.client_of(*member);
    if (other.leaving() || other.group() != role.group() ||
        client.uid() != ledger.client_of(joiner).uid()) {
      continue;
    }
    if (other.policy() != role.policy()) {
      return fail(Code::conflict, "the members of the group ", quote(role.group()),
                  " must agree on the policy, and ", label(client), " has ",
                  to_lower(v1::Policy_Name(other.policy())), ". Use that, or another group");
    }
    ++count;
  }
  if (count < max_members) return {};
  return fail(Code::too_large, "the group ", quote(role.group()), " can have at most ", max_members,
              " members on one stream");
}

Result<> check_place_for_subscriber(const Ledger& ledger, const Endpoint& draft) {
  const state::Subscriber& role = draft.record.subscriber();
  const uid_t uid = ledger.client_of(draft).uid();
  // Those who wait count for each user, so that nobody can take the places of others.
  Endpoints of_user;
  for (const Id id : role.pattern() ? ledger.patterns().with(draft.record.stream())
                                    : ledger.stream_of(draft).subscribers) {
    const Endpoint& other = ledger.endpoint(id);
    if (ledger.client_of(other).uid() == uid) of_user.push_back(&other);
  }
  if (of_user.size() >= max_subscribers) return too_many_subscribers(draft);
  return role.group().empty() ? Result<>() : check_fellow_members(ledger, draft, of_user);
}

Result<> check_layout(const Ledger& ledger, const Endpoint& publisher, const Endpoint& subscriber) {
  if (!subscriber.record.has_layout()) return {};
  const Layout expected = from_proto(subscriber.record.layout());
  const state::Publisher& role = publisher.record.publisher();
  TH_ASSIGN(Layout actual, complete(from_proto(publisher.record.layout())));
  if (!role.pool().empty()) actual = layout_of(ledger.buffer(role.pool(0)));
  if (matches(actual, expected)) return {};
  const bool look_alike = to_string(actual) == to_string(expected);
  return fail(Code::layout_mismatch, stream_label(publisher), " carries ", to_string(actual),
              ", and the ", role_of(subscriber), " expects ", to_string(expected),
              look_alike ? " with other strides, planes or quantization" : "");
}

Result<> check_revisions(const Endpoint& publisher, const Endpoint& subscriber) {
  const state::Publisher& source = publisher.record.publisher();
  const state::Subscriber& role = subscriber.record.subscriber();
  if (role.revision() == 0 && source.shared()) {
    return fail(Code::unsupported, stream_label(publisher),
                " is shared by several publishers, and this subscriber's library can read only "
                "one at a time. Upgrade the client");
  }
  if (source.revision() == 0 && !role.group().empty()) {
    return fail(Code::unsupported, "the library of the publisher of ",
                quote(publisher.record.stream()),
                " is too old to serve a group. Upgrade that client, or subscribe without a group");
  }
  return {};
}

Result<> check_consent(const Ledger& ledger, const Endpoint& publisher,
                       const Endpoint& subscriber) {
  const std::uint32_t consent = publisher.record.publisher().lossless();
  const bool same_user = ledger.client_of(publisher).uid() == ledger.client_of(subscriber).uid();
  // A caller has replies of its own, and so stalls nobody else.
  if (subscriber.in_service() || subscriber.record.subscriber().policy() != v1::LOSSLESS ||
      consent == v1::PublishRequest::ANYONE ||
      (consent != v1::PublishRequest::NOBODY && same_user)) {
    return {};
  }
  return fail(Code::permission_denied, "the publisher of ", quote(publisher.record.stream()),
              " does not accept lossless subscribers",
              consent == v1::PublishRequest::NOBODY ? "" : " of other users",
              ", since they could stall it. Use the latest policy");
}

}  // namespace

Result<> check_place(const Ledger& ledger, const Endpoint& draft) {
  TH_TRY(check_partner(ledger, draft));
  return draft.record.has_publisher() ? check_place_for_publisher(ledger, draft)
                                      : check_place_for_subscriber(ledger, draft);
}

std::uint64_t group_number_for(const Ledger& ledger, const Endpoint& draft) {
  const state::Subscriber& role = draft.record.subscriber();
  if (draft.record.channel() == v1::REQUESTS) return workers_group;
  if (role.group().empty()) return 0;
  for (const Id id : ledger.group(ledger.client_of(draft).uid(), role.group())) {
    const state::Subscriber& member = ledger.endpoint(id).record.subscriber();
    if (member.policy() == role.policy()) return member.group_number();
  }
  return draft.id();
}

std::set<Id> subscribers_by_name(const Ledger& ledger, const Endpoint& publisher) {
  std::set<Id> named = ledger.stream_of(publisher).subscribers;
  if (!publisher.in_service()) named.merge(ledger.patterns().matching(publisher.record.stream()));
  return named;
}

bool is_named_by(const Endpoint& publisher, const Endpoint& subscriber) {
  if (publisher.record.channel() != subscriber.record.channel()) return false;
  return subscriber.record.subscriber().pattern()
             ? pattern_matches(subscriber.record.stream(), publisher.record.stream())
             : subscriber.record.stream() == publisher.record.stream();
}

bool may_read(const Ledger& ledger, const Endpoint& publisher, const Endpoint& subscriber) {
  return may_subscribe(ledger.config, ledger.client_of(subscriber).record.credentials(),
                       publisher.record.stream(), ledger.client_of(publisher).uid());
}

std::vector<Id> audience_of(const Ledger& ledger, const Endpoint& publisher) {
  std::vector<Id> audience;
  const Topology topology(ledger);
  for (const Id id : subscribers_by_name(ledger, publisher)) {
    const Endpoint& subscriber = ledger.endpoint(id);
    const state::Subscriber& role = subscriber.record.subscriber();
    if (role.leaving()) continue;
    // A link for requests is never wished for by itself, so there is no request_pair() of that.
    if (subscriber.sources.contains(publisher.id()) ||
        (publisher.in_service() ? request_pair(topology, {publisher.id(), id}).has_value()
                                : !role.pattern() || may_read(ledger, publisher, subscriber))) {
      audience.push_back(id);
    }
  }
  return audience;
}

std::vector<Id> publishers_for(const Ledger& ledger, const Endpoint& subscriber) {
  if (!subscriber.record.subscriber().pattern()) {
    const std::set<Id>& publishers = ledger.stream_of(subscriber).publishers;
    return {publishers.begin(), publishers.end()};
  }
  const std::string& pattern = subscriber.record.stream();
  const std::string prefix(literal_prefix(pattern));
  std::vector<Id> found;
  for (auto at = ledger.streams().lower_bound(prefix);
       at != ledger.streams().end() && at->first.starts_with(prefix); ++at) {
    if (!pattern_matches(pattern, at->first)) continue;
    std::ranges::copy_if(at->second.publishers, std::back_inserter(found),
                         [&](Id id) { return may_read(ledger, ledger.endpoint(id), subscriber); });
  }
  std::ranges::sort(found);
  return found;
}

Result<> check_may_link(const Topology& topology, Pair pair) {
  const Ledger& ledger = topology.ledger();
  const Endpoint& publisher = topology.endpoint(pair.publisher);
  const Endpoint& subscriber = topology.endpoint(pair.subscriber);
  const state::Subscriber& role = subscriber.record.subscriber();
  if (!may_read(ledger, publisher, subscriber)) {
    return fail(Code::permission_denied, stream_label(publisher),
                " is another user's, and the daemon's configuration does not open it to uid ",
                ledger.client_of(subscriber).uid());
  }
  TH_TRY(check_revisions(publisher, subscriber));
  Endpoints linked;
  for (const auto& member : topology.members(publisher)) linked.push_back(member.subscriber);
  if (linked.size() >= max_subscribers) return too_many_subscribers(subscriber);
  if (role.pattern() && topology.sources_of(subscriber).size() >= max_pattern_links) {
    return fail(Code::too_large, "a pattern can have at most ", max_pattern_links,
                " publishers at once. Divide it into narrower ones");
  }
  if (!role.group().empty()) TH_TRY(check_fellow_members(ledger, subscriber, linked));
  TH_TRY(check_consent(ledger, publisher, subscriber));
  return check_layout(ledger, publisher, subscriber);
}

}  // namespace tensorheap::daemon
