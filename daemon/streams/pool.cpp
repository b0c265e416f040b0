#include "streams/pool.hpp"

#include "allocation/heap_choice.hpp"
#include "error/fail.hpp"
#include "ledger/buffers.hpp"
#include "proto/convert.hpp"
#include "streams/descriptors.hpp"

namespace tensorheap::daemon {
namespace {

/// The first party with each set of needs. A stream can have hundreds, but few of them differ.
std::vector<Party> distinct_parties(const std::vector<Share>& demand) {
  std::vector<Party> parties;
  for (const Share& share : demand) {
    // What a stage's publisher needs is for its own pool.
    if (share.source == 0 && &share != demand.data()) continue;
    for (const state::Party& party : share.endpoint->record.parties()) {
      Needs needs = from_proto(party.needs());
      if (std::ranges::count(parties, needs, &Party::needs) > 0) continue;
      parties.push_back({party.name(), std::move(needs)});
    }
  }
  return parties;
}

/// How many buffers of a given pool the publisher has, or will have.
std::uint64_t usable_size(const Topology& topology, const Endpoint& publisher) {
  const state::Publisher& role = publisher.record.publisher();
  return role.pool_size() - (topology.proposal().regain == publisher.id() ? 0 : role.lost_size());
}

bool given_pool_suffices(const Topology& topology, const Endpoint& publisher,
                         const std::vector<Share>& demand) {
  return demand.size() == 1 || publisher.record.publisher().finished() ||
         total_of(demand) <= usable_size(topology, publisher);
}

Result<> check_given_pool(const Topology& topology, const Endpoint& publisher,
                          const std::vector<Share>& demand) {
  const std::vector<Party> parties = distinct_parties(demand);
  const std::string fixed =
      concat("the pool of ", quote(publisher.record.stream()), " is fixed by ", parties[0].name,
             publisher.record.publisher().finished() ? ", which has finished" : "");
  for (const Party& party : parties) {
    for (const Id id : publisher.record.publisher().pool()) {
      if (const auto unmet = unmet_by(topology.ledger().buffer(id), party.needs)) {
        return fail(Code::conflict, fixed, ", and does not meet the need of ", party.name, " for ",
                    *unmet);
      }
    }
  }
  if (given_pool_suffices(topology, publisher, demand)) return {};
  return fail(Code::exhausted, fixed, " at ", usable_size(topology, publisher),
              " buffers, and its subscribers could hold ", total_of(std::span(demand).subspan(1)),
              publisher.record.publisher().retain() > 0 ? " beside those that it retains" : "",
              ", which leaves it none. Subscribe with a smaller depth or hold");
}

/// Whether everyone whom the pool's buffers reach can read their descriptions.
Result<> check_readers(const Ledger& ledger, const Endpoint& publisher,
                       const std::vector<Share>& demand) {
  const auto old = std::ranges::find_if(demand, [](const Share& share) {
    return share.source != 0 && share.endpoint->record.subscriber().revision() == 0;
  });
  if (old == demand.end()) return {};
  std::vector<Layout> layouts = {from_proto(publisher.record.layout())};
  if (const state::Publisher& role = publisher.record.publisher(); role.fixed()) {
    for (const Id id : role.pool()) layouts.push_back(layout_of(ledger.buffer(id)));
  }
  for (const Layout& layout : layouts) {
    if (!needs_revision_1(layout)) continue;
    return fail(Code::unsupported, "the frames of ", quote(publisher.record.stream()), " are ",
                to_string(layout), ", and the library of ", old->endpoint->record.parties(0).name(),
                " knows no records, empty arrays or sizes that vary, and fewer pixel formats. "
                "Upgrade that client");
  }
  return {};
}

/// The CPU cannot reach a GPU's memory, so only a publisher may put its stream there, and not under
/// a client of the first release.
Result<> check_gpu_memory(const Ledger& ledger, const Endpoint& publisher,
                          const std::vector<Share>& demand, const std::string& heap_name) {
  const heaps::Heap* heap = ledger.find_heap(heap_name);
  if (heap == nullptr || !capabilities_of(heap->info().traits.kind).on_gpu) return {};
  const std::string stream = quote(publisher.record.stream());
  if (!publisher.record.publisher().fixed() &&
      std::ranges::count(needs_of(publisher).heaps, heap_name) == 0) {
    return fail(Code::conflict, stream, " cannot move to ", heap_name, ", which the CPU cannot ",
                "reach, unless ", publisher.record.parties(0).name(), " names that heap too",
                publisher.in_service() ? ", as its reply_heap" : "");
  }
  for (const Share& share : demand) {
    const state::Endpoint& record = share.endpoint->record;
    if ((record.has_publisher() ? record.publisher().revision() : record.subscriber().revision()) >
        0)
      continue;
    return fail(Code::unsupported, "the frames of ", stream, " are on ", heap_name, ", and the ",
                "library of ", record.parties(0).name(),
                " knows no GPU memory. Upgrade that client");
  }
  return {};
}

/// By endpoint: the sum of its shares.
std::map<Id, std::uint32_t> totals_by_endpoint(const std::vector<Share>& demand) {
  std::map<Id, std::uint32_t> totals;
  for (const Share& share : demand) totals[share.endpoint->id()] += share.count;
  return totals;
}

/// For a publisher whose process has stated no budget of descriptors.
Result<> check_max_pool(const Ledger& ledger, const Endpoint& publisher, std::uint64_t size) {
  const state::Publisher& role = publisher.record.publisher();
  if (role.max_pool() == 0 || size <= role.max_pool() ||
      (role.revision() >= 1 && descriptor_budget(ledger.client_of(publisher)))) {
    return {};
  }
  return fail(Code::out_of_fds, "the pool of ", quote(publisher.record.stream()), " would have ",
              size, " buffers, and its publisher has descriptors for ", role.max_pool(),
              ". Ask for a smaller depth or hold, or raise the publisher's limit (ulimit -n)");
}

/// Whether buffers that were made for the pool's needs are what `needs` would get too.
bool pool_suits(const Ledger& ledger, const Endpoint& publisher, const Needs& needs) {
  const state::Publisher& role = publisher.record.publisher();
  const Needs before = from_proto(role.pool_needs());
  if (role.pool().empty()) return false;
  if (needs == before) return true;
  const auto best_heap = [&](const Needs& some) {
    const auto suitable = suitable_heaps(ledger, ledger.client_of(publisher), some);
    return suitable ? suitable->front() : nullptr;
  };
  const Buffer& first = ledger.buffer(role.pool(0));
  const heaps::Heap* best = best_heap(needs);
  if (best != best_heap(before) && best != ledger.find_heap(first.record.heap())) return false;
  if (first.memory.capabilities().fixed_usage &&
      ((needs.ahwb_usage & ~before.ahwb_usage) != 0 || needs.cpu != before.cpu)) {
    return false;
  }
  return std::ranges::none_of(
      role.pool(), [&](Id id) { return unmet_by(ledger.buffer(id), needs).has_value(); });
}

/// By endpoint: how many of the pool's buffers it is charged for.
std::map<Id, std::uint32_t> buffers_by_share(const Ledger& ledger, const Endpoint& publisher) {
  std::map<Id, std::uint32_t> counts;
  for (const Id id : publisher.record.publisher().pool()) {
    ++counts[ledger.buffer(id).record.share_of()];
  }
  return counts;
}

/// For each share: how many of the `missing` buffers it is to pay for. Those whom the proposal
/// gives something pay first, so that a joiner pays for what it adds and for nothing else.
std::vector<std::uint32_t> divide_cost(const Topology& topology, const std::vector<Share>& demand,
                                       std::map<Id, std::uint32_t> paid, std::uint64_t missing) {
  std::vector<std::uint32_t> counts(demand.size());
  const std::map<Id, std::uint32_t> due = totals_by_endpoint(demand);
  const auto pay_up_to = [&](std::size_t index, std::uint32_t most) {
    std::uint32_t& so_far = paid[demand[index].endpoint->id()];
    const auto count =
        static_cast<std::uint32_t>(std::min<std::uint64_t>(missing, most - std::min(most, so_far)));
    counts[index] += count;
    so_far += count;
    missing -= count;
  };
  for (std::size_t index = 1; index < demand.size(); ++index) {
    const auto& [subscriber, source, count] = demand[index];
    const Pair pair{source, subscriber->id()};
    if (!topology.raises(pair)) continue;
    // One that leaves the shared queue for its own may have been paying for the shared one.
    const bool leaves_queue = Topology(topology.ledger()).standing(pair) == Standing::served;
    const std::uint32_t depth = depth_of_link(topology.endpoint(source), *subscriber);
    pay_up_to(index, leaves_queue ? paid[subscriber->id()] + depth : due.at(subscriber->id()));
  }
  for (std::size_t index = demand.size(); index-- > 0;) {
    pay_up_to(index, due.at(demand[index].endpoint->id()));
  }
  return counts;
}

/// Finds a payer for each buffer whose endpoint has no share in the pool any more. An heir can
/// always be charged for as many as it `paid_before` the pool shrank.
void pass_to_heirs(Ledger& ledger, const Endpoint& publisher, const std::vector<Share>& demand,
                   std::map<Id, std::uint32_t> paid_before) {
  const std::map<Id, std::uint32_t> due = totals_by_endpoint(demand);
  std::vector<Buffer*> unowned;
  for (const Id id : publisher.record.publisher().pool()) {
    Buffer& buffer = ledger.buffer(id);
    if (!due.contains(buffer.record.share_of())) unowned.push_back(&buffer);
  }
  const auto assign = [&](Buffer& buffer, Id endpoint) {
    buffer.record.set_share_of(endpoint);
    reconsider(ledger, buffer);
  };
  std::map<Id, std::uint32_t> paid = buffers_by_share(ledger, publisher);
  for (const auto& [heir, source, count] : demand) {
    while (!unowned.empty() && paid[heir->id()] < due.at(heir->id()) &&
           (paid[heir->id()] < paid_before[heir->id()] ||
            ledger.could_inherit(*unowned.back(), ledger.client_of(*heir)))) {
      assign(*unowned.back(), heir->id());
      unowned.pop_back();
      ++paid[heir->id()];
    }
  }
  for (Buffer* buffer : unowned) {
    if (buffer->record.share_of() != 0) assign(*buffer, 0);
  }
}

}  // namespace

Result<PoolPlan> plan_pool(const Topology& topology, const Endpoint& publisher,
                           const std::vector<Share>& demand) {
  const Ledger& ledger = topology.ledger();
  const state::Publisher& role = publisher.record.publisher();
  PoolPlan plan{.publisher = publisher.id()};
  // Requests are in their caller's own memory, which the caller checks.
  if (publisher.record.channel() == v1::REQUESTS) return plan;
  TH_TRY(check_readers(ledger, publisher, demand));
  if (role.fixed() || role.finished()) {
    TH_TRY(check_given_pool(topology, publisher, demand));
    for (const Id id : role.pool()) {
      TH_TRY(check_gpu_memory(ledger, publisher, demand, ledger.buffer(id).record.heap()));
    }
    return plan;
  }
  TH_ASSIGN(Fitted fitted, fit(from_proto(publisher.record.layout()), distinct_parties(demand)));
  const std::uint64_t size = total_of(demand);
  if (size > max_pool_buffers) {
    return fail(Code::too_large, "the pool of ", quote(publisher.record.stream()),
                " would have more than ", max_pool_buffers, " buffers");
  }
  plan.needs = fitted.needs;
  if (role.forward_only()) return plan;
  TH_TRY(check_max_pool(ledger, publisher, size));
  TH_ASSIGN(const auto suitable, suitable_heaps(ledger, ledger.client_of(publisher), fitted.needs));
  for (const heaps::Heap* heap : suitable) {
    TH_TRY(check_gpu_memory(ledger, publisher, demand, heap->info().name));
  }

  plan.replace = !pool_suits(ledger, publisher, fitted.needs);
  std::uint64_t missing = size;
  std::map<Id, std::uint32_t> paid;
  if (!plan.replace) {
    missing -= std::min<std::uint64_t>(size, role.pool_size());
    paid = buffers_by_share(ledger, publisher);
    const Buffer& first = ledger.buffer(role.pool(0));
    fitted.size = std::max(fitted.size, first.record.size());
    if (!first.memory.capabilities().fixed_usage) fitted.layout = layout_of(first);
  }
  plan.peak_size = plan.replace ? role.pool_size() + size : size;
  const std::vector<std::uint32_t> counts = divide_cost(topology, demand, std::move(paid), missing);
  std::map<Id, std::uint32_t> by_payer;
  for (std::size_t index = 0; index < demand.size(); ++index) {
    by_payer[demand[index].endpoint->id()] += counts[index];
  }
  for (const Share& share : demand) {
    const Endpoint& payer = *share.endpoint;
    const std::uint32_t count = std::exchange(by_payer[payer.id()], 0);
    if (count == 0) continue;
    plan.additions.push_back({.payer = payer.record.client(),
                              .pool_of = publisher.id(),
                              .share_of = payer.id(),
                              .name = publisher.record.stream(),
                              .fitted = fitted,
                              .count = count});
  }
  return plan;
}

void prepare_pool(Ledger& ledger, const PoolPlan& plan) {
  Endpoint& publisher = ledger.endpoint(plan.publisher);
  state::Publisher& role = *ledger.edit(publisher).mutable_publisher();
  if (plan.replace) empty_pool(ledger, publisher);
  if (plan.replace || role.generation() == 0) {
    role.set_generation(ledger.next_generation(publisher));
  }
  *role.mutable_pool_needs() = to_proto(plan.needs);
  ledger.mark_due(publisher);
}

void add_to_pool(Ledger& ledger, Buffer& buffer) {
  Endpoint& publisher = ledger.endpoint(buffer.record.pool_of());
  state::Publisher& role = *ledger.edit(publisher).mutable_publisher();
  role.add_pool(buffer.id());
  role.add_unsent(buffer.id());
}

bool is_short(const Topology& topology, const Endpoint& publisher) {
  const state::Publisher& role = publisher.record.publisher();
  if (role.forward_only()) return false;
  const std::vector<Share> demand = demand_on(topology, publisher);
  if (role.fixed()) return !given_pool_suffices(topology, publisher, demand);
  return std::cmp_greater(total_of(demand), role.pool_size());
}

void shrink_pool(Ledger& ledger, Endpoint& publisher) {
  // Its subscribers' terms may have changed, even if the pool does not.
  ledger.mark_due(publisher);
  const state::Publisher& role = publisher.record.publisher();
  if (role.fixed() || role.pool().empty()) return;
  const std::vector<Share> demand = demand_on(Topology(ledger), publisher);
  std::map<Id, std::uint32_t> paid_before = buffers_by_share(ledger, publisher);
  if (const std::uint64_t size = total_of(demand); std::cmp_less(size, role.pool_size())) {
    remove_from_pool(ledger, publisher,
                     {role.pool().begin() + static_cast<int>(size), role.pool().end()});
  }
  pass_to_heirs(ledger, publisher, demand, std::move(paid_before));
}

void remove_from_pool(Ledger& ledger, Endpoint& publisher, const std::set<Id>& buffers) {
  state::Publisher& role = *ledger.edit(publisher).mutable_publisher();
  for (IdList* list :
       {role.mutable_pool(), role.mutable_unsent(), role.mutable_withheld(), role.mutable_lost()}) {
    remove_ids(*list, [&](Id id) { return buffers.contains(id); });
  }
  for (const Id id : buffers) {
    Buffer& buffer = ledger.buffer(id);
    buffer.record.set_pool_of(0);
    buffer.record.set_share_of(0);
    reconsider(ledger, buffer);
  }
  ledger.mark_due(publisher);
}

void empty_pool(Ledger& ledger, Endpoint& publisher) {
  const IdList& pool = publisher.record.publisher().pool();
  remove_from_pool(ledger, publisher, {pool.begin(), pool.end()});
}

}  // namespace tensorheap::daemon
