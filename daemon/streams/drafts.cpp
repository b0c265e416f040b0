#include "streams/drafts.hpp"

#include "error/fail.hpp"
#include "ledger/requests.hpp"
#include "ledger/sharing.hpp"
#include "policy/secrets.hpp"
#include "proto/convert.hpp"
#include "streams/services.hpp"

namespace tensorheap::daemon {
namespace {

Result<> check_range(std::string_view what, std::uint64_t value, std::uint64_t most) {
  if (value >= 1 && value <= most) return {};
  return fail(Code::invalid_argument, what, " must be from 1 to ", most, ", not ", value);
}

Failure needs_new_client(std::string_view what) {
  return fail(Code::unsupported, what, " need revision 1 of the link protocol. Upgrade the client");
}

/// What publishers and subscribers have in common. `endpoint` has its role already.
template <typename Request>
Result<> fill_draft(Ledger& ledger, const Client& client, const Request& request,
                    Endpoint& endpoint) {
  if (!v1::Channel_IsValid(request.channel())) {
    return fail(Code::invalid_argument, "unknown channel");
  }
  state::Endpoint& record = endpoint.record;
  record.set_channel(request.channel());
  record.set_partner(request.partner());
  TH_TRY(check_public_name(request.name(),
                           endpoint.in_service() ? "a service's name" : "a stream's name"));
  if (endpoint.in_service() && request.revision() == 0) return needs_new_client("services");
  if (request.layout().ByteSizeLong() > max_stream_layout_bytes) {
    return fail(Code::too_large, "a stream's layout, with its quantization, can take at most ",
                human_size(max_stream_layout_bytes));
  }
  TH_ASSIGN(const auto parties, parties_of(ledger, concat(role_of(endpoint), ' ', label(client)),
                                           request.requirements()));
  TH_TRY(merge_needs(parties));
  record.set_id(ledger.next_id());
  record.set_client(client.id());
  record.set_stream(request.name());
  if (request.has_layout()) {
    TH_ASSIGN(const Layout layout, complete(from_proto(request.layout())));
    if (request.revision() == 0 && needs_revision_1(layout)) {
      return needs_new_client("records, empty arrays and sizes that vary");
    }
    *record.mutable_layout() = request.layout();
  }
  for (const Party& party : parties) {
    state::Party& saved = *record.add_parties();
    saved.set_name(party.name);
    *saved.mutable_needs() = to_proto(party.needs);
  }
  return {};
}

Result<> check_options(const v1::PublishRequest& request) {
  TH_TRY(check_range("a publisher's hold", request.hold(), abi::max_hold));
  const bool given = !request.pool().empty();
  if (!v1::PublishRequest::Lossless_IsValid(request.lossless()) ||
      (request.forward_only() && given)) {
    return fail(Code::invalid_argument, "the publisher's options contradict each other");
  }
  if (given) TH_TRY(check_range("the size of a given pool", request.pool_size(), abi::max_depth));
  if (request.retain() > abi::max_retain) {
    return fail(Code::invalid_argument, "a publisher's retain must be from 0 to ", abi::max_retain,
                ", not ", request.retain());
  }
  if (given && std::cmp_greater_equal(request.retain(), request.pool_size())) {
    return fail(Code::invalid_argument, "a given pool of ", request.pool_size(),
                " buffers has none left to write once it retains ", request.retain(),
                ". Retain fewer, or give more");
  }
  if (request.revision() == 0 && (request.shared() || request.retain() > 0)) {
    return needs_new_client("shared streams and retained frames");
  }
  if (request.channel() == v1::FRAMES) return {};
  const bool calls = request.channel() == v1::REQUESTS;
  if (given || request.retain() > 0 || request.forward_only() != calls ||
      request.has_layout() == calls) {
    return fail(Code::invalid_argument,
                "in a service, REPLIES have a layout and an ordinary pool, REQUESTS have neither "
                "and only forward, and nothing is retained");
  }
  return {};
}

Result<> check_options(const v1::SubscribeRequest& request) {
  // Each caller says how deep its link to a worker is.
  if (request.channel() != v1::REQUESTS || request.depth() != 0) {
    TH_TRY(check_range("a subscriber's depth", request.depth(), abi::max_depth));
  }
  TH_TRY(check_range("a subscriber's hold", request.hold(), abi::max_hold));
  if (!v1::Policy_IsValid(request.policy())) return fail(Code::invalid_argument, "unknown policy");
  TH_TRY(check_name(request.group(), "a group's name"));
  const bool is_plain = !request.pattern() && request.group().empty();
  if (request.revision() == 0 && !is_plain) return needs_new_client("patterns and groups");
  if (request.channel() != v1::FRAMES && (!is_plain || request.policy() != v1::LOSSLESS)) {
    return fail(Code::invalid_argument,
                "in a service, a subscriber is lossless, and has no pattern and no group");
  }
  return {};
}

}  // namespace

Result<Endpoint> draft_publisher(Ledger& ledger, const Client& client,
                                 const v1::PublishRequest& request) {
  Endpoint draft;
  state::Publisher& role = *draft.record.mutable_publisher();
  TH_TRY(fill_draft(ledger, client, request, draft));
  // A caller falls under the name's rule for subscribers, when it is linked.
  if (request.channel() != v1::REQUESTS) TH_TRY(check_may_name(ledger, client, request.name()));
  TH_TRY(check_options(request));
  role.set_revision(std::min(request.revision(), abi::revision));
  role.set_fixed(!request.pool().empty());
  role.set_hold(role.fixed() ? request.pool_size() : request.hold());
  role.set_lossless(request.lossless());
  role.set_forward_only(request.forward_only());
  role.set_max_pool(request.max_pool());
  role.set_epoch(random_epoch());
  role.set_shared(request.shared() || draft.in_service());
  role.set_retain(request.retain());
  return draft;
}

Result<Endpoint> draft_subscriber(Ledger& ledger, const Client& client,
                                  const v1::SubscribeRequest& request) {
  Endpoint draft;
  state::Subscriber& role = *draft.record.mutable_subscriber();
  TH_TRY(fill_draft(ledger, client, request, draft));
  TH_TRY(check_options(request));
  role.set_revision(std::min(request.revision(), abi::revision));
  role.set_policy(request.policy());
  role.set_depth(request.depth());
  role.set_hold(request.hold());
  role.set_pattern(request.pattern());
  role.set_group(request.group());
  return draft;
}

}  // namespace tensorheap::daemon
