#include "streams/refusals.hpp"

#include "ledger/limits.hpp"
#include "proto/convert.hpp"
#include "text/text.hpp"

namespace tensorheap::daemon {
namespace {

using Refusal = state::Subscriber::Refusal;

/// Sets `refusal` and `refusal_unsent` from `refusals`.
void summarise_refusals(Ledger& ledger, Endpoint& subscriber) {
  state::Subscriber& role = *ledger.edit(subscriber).mutable_subscriber();
  const auto untold = std::ranges::find(role.refusals(), false, &Refusal::told);
  const bool has_worker = subscriber.in_service() && !subscriber.sources.empty();
  role.set_refusal_unsent(untold != role.refusals().end() && !has_worker);
  if (role.refusal_unsent()) {
    *role.mutable_refusal() = untold->error();
    ledger.mark_due(subscriber);
  } else if (role.refusals().empty()) {
    role.clear_refusal();
  } else {
    *role.mutable_refusal() = role.refusals().rbegin()->error();
  }
}

}  // namespace

std::size_t add_refusal(Ledger& ledger, Endpoint& subscriber, const Endpoint& publisher,
                        Error error) {
  state::Subscriber& role = *subscriber.record.mutable_subscriber();
  if (role.pattern()) {
    error.message = concat(quote(publisher.record.stream()), " is left out of the pattern ",
                           quote(subscriber.record.stream()), " for now: ", error.message);
  }
  auto& refusals = *role.mutable_refusals();
  const auto earlier = std::ranges::find(refusals, publisher.id(), &Refusal::publisher);
  const std::uint32_t code = to_proto(error).code();
  const auto has_code = [&](const Refusal& one) { return one.error().code() == code; };
  const auto before = static_cast<std::size_t>(std::count_if(refusals.begin(), earlier, has_code));
  if (earlier != refusals.end() && has_code(*earlier)) return before;
  Refusal& refusal = earlier != refusals.end() ? *earlier : *refusals.Add();
  refusal.set_publisher(publisher.id());
  *refusal.mutable_error() = to_proto(error);
  ask_for_caches(ledger, {0, ledger.client_of(subscriber).uid()}, error.code);
  summarise_refusals(ledger, subscriber);
  return before;
}

void remove_refusal(Ledger& ledger, Endpoint& subscriber, Id publisher) {
  auto& refusals = *subscriber.record.mutable_subscriber()->mutable_refusals();
  const auto found = std::ranges::find(refusals, publisher, &Refusal::publisher);
  if (found == refusals.end()) return review_refusals(ledger, subscriber);
  refusals.erase(found);
  summarise_refusals(ledger, subscriber);
}

void review_refusals(Ledger& ledger, Endpoint& subscriber) {
  if (subscriber.record.subscriber().has_refusal()) summarise_refusals(ledger, subscriber);
}

void mark_refusal_sent(Ledger& ledger, Endpoint& subscriber) {
  state::Subscriber& role = *ledger.edit(subscriber).mutable_subscriber();
  // One error stands for all that were waiting, or a wide pattern would give hundreds in a row.
  for (Refusal& refusal : *role.mutable_refusals()) refusal.set_told(true);
  role.set_refusal_unsent(false);
}

void clear_refusals(Ledger& ledger, Endpoint& subscriber) {
  subscriber.record.mutable_subscriber()->clear_refusals();
  summarise_refusals(ledger, subscriber);
}

}  // namespace tensorheap::daemon
