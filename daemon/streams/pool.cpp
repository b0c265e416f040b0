#include "streams/pool.hpp"

#include <numeric>

#include "error/fail.hpp"
#include "ledger/buffers.hpp"
#include "proto/convert.hpp"

namespace tensorheap::daemon {
namespace {

void add_parties(const Endpoint& endpoint, Demand& demand) {
  for (const state::Party& party : endpoint.record.parties()) {
    demand.parties.push_back({party.name(), from_proto(party.needs())});
  }
}

std::vector<const Endpoint*> linked_to(const Ledger& ledger, const Endpoint& publisher) {
  std::vector<const Endpoint*> linked;
  for (const Id id : ledger.streams.at(publisher.record.stream()).subscribers) {
    const Endpoint& subscriber = ledger.endpoints.at(id);
    if (subscriber.record.subscriber().publisher() == publisher.id()) linked.push_back(&subscriber);
  }
  return linked;
}

/// `seen` ends the walk where streams forward to each other in a circle.
void add_demand(const Ledger& ledger, const Endpoint& first, std::set<Id>& seen, Demand& demand) {
  for (std::vector<const Endpoint*> open = {&first}; !open.empty();) {
    const Endpoint& subscriber = *open.back();
    open.pop_back();
    if (!seen.insert(subscriber.id()).second) continue;
    const state::Subscriber& role = subscriber.record.subscriber();
    const Endpoint& publisher = ledger.endpoints.at(role.publisher());
    const std::uint32_t depth =
        publisher.record.publisher().fixed() ? role.depth() : depth_of_link(publisher, subscriber);
    demand.shares.push_back({subscriber.id(), depth + role.hold(), first.id()});
    add_parties(subscriber, demand);
    for (const Id next : role.forwards_to()) {
      std::ranges::copy(linked_to(ledger, ledger.endpoints.at(next)), std::back_inserter(open));
    }
  }
}

Demand demand_on(const Ledger& ledger, const Endpoint& publisher) {
  Demand demand{.shares = {{publisher.id(), publisher.record.publisher().hold()}}};
  add_parties(publisher, demand);
  std::set<Id> seen;
  for (const Endpoint* subscriber : linked_to(ledger, publisher)) {
    add_demand(ledger, *subscriber, seen, demand);
  }
  return demand;
}

std::uint64_t lent_at_most(const Demand& demand) {
  return std::accumulate(demand.shares.begin() + 1, demand.shares.end(), std::uint64_t{0},
                         [](std::uint64_t sum, const Share& share) { return sum + share.count; });
}

Result<> check_fixed_pool(Ledger& ledger, const Endpoint& publisher, const Demand& demand) {
  const IdList& pool = publisher.record.publisher().pool();
  const std::string fixed = concat("the pool of ", quote(publisher.record.stream()),
                                   " is fixed by ", demand.parties[0].name);
  for (const Party& party : demand.parties) {
    for (const Id id : pool) {
      if (const auto unmet = unmet_by(ledger.buffers.at(id), party.needs)) {
        return fail(Code::conflict, fixed, ", and does not meet the need of ", party.name, " for ",
                    *unmet);
      }
    }
  }
  if (std::cmp_less(lent_at_most(demand), pool.size())) return {};
  return fail(Code::exhausted, fixed, " at ", pool.size(),
              " buffers, and its subscribers could hold ", lent_at_most(demand),
              ", which leaves it none. Subscribe with a smaller depth or hold");
}

/// Whether buffers that were made for the pool's needs are what `needs` would get too.
bool pool_suits(Ledger& ledger, const Endpoint& publisher, const Needs& needs) {
  const state::Publisher& role = publisher.record.publisher();
  const Needs before = from_proto(role.pool_needs());
  if (role.pool().empty()) return false;
  if (needs == before) return true;
  const auto best_heap = [&](const Needs& some) {
    const auto suitable = suitable_heaps(ledger, ledger.client_of(publisher), some);
    return suitable ? suitable->front() : nullptr;
  };
  const Buffer& first = ledger.buffers.at(role.pool(0));
  const heaps::Heap* best = best_heap(needs);
  if (best != best_heap(before) && best != ledger.find_heap(first.record.heap())) return false;
  // An AHardwareBuffer's usage, CPU access included, is fixed when it is allocated.
  if (first.memory.kind() == MemoryKind::hardware_buffer &&
      ((needs.ahwb_usage & ~before.ahwb_usage) != 0 || needs.cpu != before.cpu)) {
    return false;
  }
  return std::ranges::none_of(
      role.pool(), [&](Id id) { return unmet_by(ledger.buffers.at(id), needs).has_value(); });
}

template <typename Predicate>
void keep_in_pool(Ledger& ledger, Endpoint& publisher, Predicate stays) {
  state::Publisher& role = *ledger.edit(publisher).mutable_publisher();
  IdList before;
  before.Swap(role.mutable_pool());
  for (const Id id : before) {
    Buffer& buffer = ledger.buffers.at(id);
    if (stays(buffer)) {
      role.add_pool(id);
      continue;
    }
    remove_id(*role.mutable_unsent(), id);
    buffer.record.set_pool_of(0);
    buffer.record.set_share_of(0);
    reconsider(ledger, buffer);
  }
  ledger.mark_due(publisher);
}

}  // namespace

std::uint32_t depth_of_link(const Endpoint& publisher, const Endpoint& subscriber) {
  const state::Publisher& source = publisher.record.publisher();
  const state::Subscriber& role = subscriber.record.subscriber();
  if (role.policy() != v1::LOSSLESS) return role.depth();
  // A fixed pool holds its publisher back by running out.
  return std::max(role.depth(), source.fixed() ? source.hold() : source.hold() - 1);
}

Demand demand_through(const Ledger& ledger, const Endpoint& subscriber) {
  Demand demand;
  std::set<Id> seen;
  add_demand(ledger, subscriber, seen, demand);
  return demand;
}

std::vector<Endpoint*> with_sources(Ledger& ledger, Endpoint& publisher) {
  std::vector<Endpoint*> found = {&publisher};
  for (std::size_t next = 0; next < found.size(); ++next) {
    for (const Id id : ledger.client_of(*found[next]).endpoints) {
      const state::Subscriber& role = ledger.endpoints.at(id).record.subscriber();
      Endpoint* source = find(ledger.endpoints, role.publisher());
      if (source != nullptr && contains(role.forwards_to(), found[next]->id()) &&
          std::ranges::count(found, source) == 0) {
        found.push_back(source);
      }
    }
  }
  return found;
}

Result<> check_agreement(Ledger& ledger, const Endpoint& publisher) {
  const Demand demand = demand_on(ledger, publisher);
  const state::Publisher& role = publisher.record.publisher();
  if (role.fixed()) return check_fixed_pool(ledger, publisher, demand);
  TH_ASSIGN(const Fitted fitted, fit(from_proto(publisher.record.layout()), demand.parties));
  const std::uint64_t pool_size = lent_at_most(demand) + role.hold();
  if (pool_size > max_pool_buffers) {
    return fail(Code::too_large, "the pool of ", quote(publisher.record.stream()),
                " would have more than ", max_pool_buffers, " buffers");
  }
  if (role.forward_only()) return {};
  if (role.max_pool() != 0 && pool_size > role.max_pool()) {
    return fail(Code::out_of_fds, "the pool of ", quote(publisher.record.stream()), " would have ",
                pool_size, " buffers, and its publisher has descriptors for ", role.max_pool(),
                ". Ask for a smaller depth or hold, or raise the publisher's limit (ulimit -n)");
  }
  TH_TRY(suitable_heaps(ledger, ledger.client_of(publisher), fitted.needs));
  return {};
}

Result<> PoolPlan::add(Endpoint& publisher) {
  TH_TRY(check_agreement(ledger_, publisher));
  const state::Publisher& role = publisher.record.publisher();
  Step step{.publisher = &publisher};
  if (role.fixed() || role.forward_only()) {
    steps_.push_back(step);
    return {};
  }
  const Demand demand = demand_on(ledger_, publisher);
  TH_ASSIGN(Fitted fitted, fit(from_proto(publisher.record.layout()), demand.parties));
  step.needs = fitted.needs;
  step.new_generation = !pool_suits(ledger_, publisher, fitted.needs);
  std::map<Id, std::uint32_t> have;
  if (!step.new_generation) {
    for (const Id id : role.pool()) ++have[ledger_.buffers.at(id).record.share_of()];
    const Buffer& first = ledger_.buffers.at(role.pool(0));
    fitted.size = std::max(fitted.size, first.record.size());
    if (first.memory.kind() != MemoryKind::hardware_buffer) fitted.layout = layout_of(first);
  }
  for (const Share& share : demand.shares) {
    if (have[share.endpoint] >= share.count) continue;
    culprit_ = share.through;
    TH_ASSIGN(Lot * lot,
              stock_.reserve({.payer = ledger_.endpoints.at(share.endpoint).record.client(),
                              .purpose = {publisher.id(), share.endpoint},
                              .name = publisher.record.stream(),
                              .fitted = fitted,
                              .count = share.count - have[share.endpoint]}));
    step.lots.push_back(lot);
  }
  culprit_ = 0;
  steps_.push_back(std::move(step));
  return {};
}

void PoolPlan::apply() {
  for (const Step& step : steps_) {
    Endpoint& publisher = *step.publisher;
    state::Publisher& role = *ledger_.edit(publisher).mutable_publisher();
    if (step.new_generation) empty_pool(ledger_, publisher);
    if (step.new_generation || role.generation() == 0) {
      role.set_generation(++ledger_.streams.at(publisher.record.stream()).generation);
    }
    *role.mutable_pool_needs() = to_proto(step.needs);
    for (Lot* lot : step.lots) {
      for (Buffer* buffer : stock_.take(*lot)) {
        buffer->record.set_pool_of(publisher.id());
        buffer->record.set_share_of(lot->order.purpose.second);
        role.add_pool(buffer->id());
        role.add_unsent(buffer->id());
      }
    }
    ledger_.mark_due(publisher);
  }
}

void shrink_pool(Ledger& ledger, Endpoint& publisher) {
  std::map<Id, std::int64_t> wanted;
  for (const Share& share : demand_on(ledger, publisher).shares) {
    wanted[share.endpoint] = share.count;
  }
  keep_in_pool(ledger, publisher,
               [&](const Buffer& buffer) { return wanted[buffer.record.share_of()]-- > 0; });
}

void empty_pool(Ledger& ledger, Endpoint& publisher) {
  keep_in_pool(ledger, publisher, [](const Buffer& /*buffer*/) { return false; });
}

}  // namespace tensorheap::daemon
