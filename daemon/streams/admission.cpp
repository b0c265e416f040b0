#include "streams/admission.hpp"

#include "error/fail.hpp"
#include "streams/driver_loans.hpp"
#include "streams/links.hpp"
#include "streams/refusals.hpp"
#include "streams/retry.hpp"
#include "streams/routing.hpp"
#include "streams/services.hpp"

namespace tensorheap::daemon {
namespace {

void add_wish(const Ledger& ledger, Proposal& proposal, const Wish& wish) {
  switch (wish.kind) {
    case Wish::serve:
      proposal.standings[wish.pair] = Standing::served;
      if (const auto requests = request_pair(Topology(ledger, proposal), wish.pair)) {
        proposal.standings[*requests] = Standing::served;
      }
      break;
    case Wish::allow_fences:
      proposal.standings[wish.pair] = Standing::served_with_fences;
      break;
    case Wish::forward:
      proposal.forwards.insert(wish.pair);
      break;
    case Wish::regain:
      proposal.regain = wish.pair.publisher;
      break;
  }
}

/// Whether granting this wish leads to one for fences.
bool wants_fences_next(const Topology& topology, const Wish& wish) {
  return wish.kind == Wish::serve && wants_room_for_fences(topology.endpoint(wish.pair.subscriber));
}

/// Those whom a wish would add to pools that do not serve them yet.
std::vector<Pair> viewers_behind(const Topology& topology, const Wish& wish) {
  if (wish.kind != Wish::serve && wish.kind != Wish::forward) return {};
  const Endpoint& publisher = topology.endpoint(wish.pair.publisher);
  const Endpoint& stage = topology.endpoint(wish.pair.subscriber);
  if (wish.kind == Wish::forward) {
    return pausable_viewers(topology, {&publisher}, topology.sources_of(stage));
  }
  return pausable_viewers(topology, topology.forwards_of(stage), {&publisher});
}

/// The publishers whose pools a proposal could make larger.
Endpoints growing_pools(const Topology& topology) {
  const Proposal& proposal = topology.proposal();
  Endpoints changed;
  for (const auto& [pair, standing] : proposal.standings) {
    if (topology.raises(pair)) changed.push_back(&topology.endpoint(pair.publisher));
  }
  for (const Pair& pair : proposal.forwards) {
    std::ranges::copy(topology.sources_of(topology.endpoint(pair.subscriber)),
                      std::back_inserter(changed));
  }
  Endpoints pools = topology.with_upstream(changed);
  for (const Id id : {proposal.refill, proposal.regain}) {
    if (id == 0 || std::ranges::count(pools, id, &Endpoint::id) > 0) continue;
    pools.push_back(&topology.endpoint(id));
  }
  return pools;
}

}  // namespace

std::vector<Pair> pausable_viewers(const Topology& topology, const Endpoints& publishers,
                                   const Endpoints& sources) {
  std::vector<Pair> viewers;
  if (publishers.empty()) return viewers;
  Endpoints spared = topology.with_downstream(sources);
  std::ranges::copy(topology.with_upstream(sources), std::back_inserter(spared));
  for (const Endpoint* publisher : topology.with_downstream(publishers)) {
    // Before revision 1, a publisher does not know what a pause is.
    if (publisher->record.publisher().revision() == 0) continue;
    // A caller that is paused would have calls that nobody can answer.
    if (publisher->in_service() || publisher->record.publisher().finished()) continue;
    if (std::ranges::count(spared, publisher) > 0) continue;
    for (const auto& [subscriber, standing] : topology.members(*publisher)) {
      if (standing >= Standing::served) viewers.push_back({publisher->id(), subscriber->id()});
    }
  }
  return viewers;
}

Result<> Admission::plan(Reservation& reservation, AdmissionRequest request) {
  refused_.clear();
  free_descriptors_.clear();
  const bool needs_one = request.needs_one_wish && !request.wishes.empty();
  const std::size_t wishes = request.wishes.size();
  const std::set<Pair> vital = request.vital;
  TH_TRY(plan_what_fits(reservation, std::move(request)));
  for (const auto& [wish, error] : refused_) {
    if (wish.kind == Wish::serve && vital.contains(wish.pair)) return Failure(error);
  }
  if (needs_one && refused_.size() == wishes) return Failure(refused_.front().second);
  return {};
}

Result<> Admission::plan_what_fits(Reservation& reservation, AdmissionRequest request) {
  drop_forbidden_links(request);
  // Nearly always everything fits, which one look at the pools will show.
  proposal_ = request.required;
  for (const Wish& wish : request.wishes) {
    add_wish(ledger_, proposal_, wish);
    if (wants_fences_next(Topology(ledger_, proposal_), wish)) {
      add_wish(ledger_, proposal_, {Wish::allow_fences, wish.pair});
    }
  }
  auto everything = reserve(reservation, proposal_);
  if (everything || (request.wishes.empty() && request.may_pause.empty())) return everything;

  proposal_ = std::move(request.required);
  std::deque<Wish> wishes;
  for (const Pair& pair : request.may_pause) {
    proposal_.standings[pair] = Standing::paused;
    wishes.push_back({Wish::serve, pair});
  }
  // Those who are served now come before those who wait, and lost buffers before both.
  for (const Wish& wish : request.wishes) {
    if (wish.kind == Wish::regain) wishes.push_front(wish);
    if (wish.kind != Wish::regain) wishes.push_back(wish);
  }
  TH_TRY(reserve(reservation, proposal_));
  grant_in_order(reservation, std::move(wishes));
  return reserve(reservation, proposal_);
}

void Admission::drop_forbidden_links(AdmissionRequest& request) {
  Proposal allowed = request.required;
  const Topology topology(ledger_, allowed);
  std::erase_if(request.wishes, [&](const Wish& wish) {
    if (wish.kind != Wish::serve) return false;
    if (const Link* link = link_between(ledger_, wish.pair)) {
      if (!link->record.cut_off() || holds_nothing(*link)) return false;
      refused_.emplace_back(wish, Error{Code::busy, "it is linked again once it holds no frame"});
      return true;
    }
    const auto may_link = check_may_link(topology, wish.pair);
    if (may_link) allowed.standings[wish.pair] = Standing::served;
    if (!may_link) refused_.emplace_back(wish, may_link.error());
    return !may_link;
  });
}

void Admission::grant_in_order(Reservation& reservation, std::deque<Wish> wishes) {
  std::set<Pair> granted;
  for (; !wishes.empty(); wishes.pop_front()) {
    const Wish wish = wishes.front();
    const Topology so_far(ledger_, proposal_);
    if (wish.kind == Wish::allow_fences && so_far.standing(wish.pair) != Standing::served) continue;
    // A stage is judged without its viewers, who then take their turns.
    std::vector<Pair> viewers = viewers_behind(so_far, wish);
    std::erase_if(viewers, [&](const Pair& pair) { return granted.contains(pair); });
    Proposal trial = proposal_;
    add_wish(ledger_, trial, wish);
    for (const Pair& pair : viewers) trial.standings[pair] = Standing::paused;
    if (const auto fits = reserve(reservation, trial); !fits) {
      refused_.emplace_back(wish, fits.error());
      continue;
    }
    proposal_ = std::move(trial);
    if (wish.kind == Wish::serve) granted.insert(wish.pair);
    for (const Pair& pair : viewers) wishes.push_back({Wish::serve, pair});
    if (wants_fences_next(so_far, wish)) wishes.push_back({Wish::allow_fences, wish.pair});
  }
}

Result<> Admission::reserve(Reservation& reservation, const Proposal& proposal) {
  const Topology topology(ledger_, proposal);
  pools_.clear();
  link_charges_.clear();
  TH_TRY(reservation.reserve({}));

  Endpoints involved;
  if (proposal.newcomer != nullptr) involved.push_back(proposal.newcomer);
  PoolSizes sizes;
  std::vector<MemoryRequest> memory;
  for (const Endpoint* publisher : growing_pools(topology)) {
    const std::vector<Share> demand = demand_on(topology, *publisher);
    TH_ASSIGN(PoolPlan pool, plan_pool(topology, *publisher, demand));
    for (const Share& share : demand) involved.push_back(share.endpoint);
    sizes[publisher->id()] = pool.peak_size;
    std::ranges::move(std::exchange(pool.additions, {}), std::back_inserter(memory));
    pools_.push_back(std::move(pool));
  }
  TH_TRY(check_descriptors(topology, sizes, involved, free_descriptors_));
  for (const auto& [pair, standing] : proposal.standings) {
    if (link_between(ledger_, pair) != nullptr) continue;
    const Client& payer = ledger_.client_of(topology.endpoint(pair.subscriber));
    Usage usage = link_usage;
    // The link keeps a copy if it ends before its subscriber has been sent it.
    usage.record_bytes = topology.endpoint(pair.publisher).record.layout().ByteSizeLong();
    TH_ASSIGN(link_charges_.emplace_back(), ledger_.charge(payer.payer(), usage));
  }
  const std::uint64_t packets = stored_packets(ledger_);
  TH_TRY(reservation.reserve(std::move(memory)));
  return check_stored_packets(topology, packets);
}

bool Admission::changes_anything() const {
  const Topology now(ledger_);
  return proposal_.newcomer != nullptr || !proposal_.forwards.empty() || proposal_.refill != 0 ||
         proposal_.regain != 0 || std::ranges::any_of(proposal_.standings, [&](const auto& entry) {
           return entry.second != now.standing(entry.first);
         });
}

Result<std::map<Pair, Link>> Admission::make_links() {
  const Topology topology(ledger_, proposal_);
  const Endpoint* newcomer = proposal_.newcomer;
  std::map<Pair, Link> made;
  for (const auto& [pair, standing] : std::map(proposal_.standings)) {
    const Endpoint& subscriber = topology.endpoint(pair.subscriber);
    if (link_between(ledger_, pair) != nullptr || subscriber.record.channel() == v1::REQUESTS) {
      continue;
    }
    std::vector<Pair> both = {pair};
    if (const auto requests = request_pair(topology, pair)) both.push_back(*requests);
    const auto make_both = [&]() -> Result<> {
      for (const Pair& one : both) {
        TH_ASSIGN(made[one], make_link(topology, one));
      }
      return {};
    };
    const auto linked = make_both();
    if (linked) continue;
    if (newcomer != nullptr &&
        (&subscriber == newcomer || subscriber.id() == newcomer->record.partner())) {
      return Failure(linked.error());
    }
    refused_.emplace_back(Wish{Wish::serve, pair}, linked.error());
    for (const Pair& one : both) {
      made.erase(one);
      proposal_.standings.erase(one);
    }
  }
  return made;
}

Result<> Admission::commit(Reservation& reservation, Endpoint* newcomer) {
  link_charges_.clear();
  TH_ASSIGN(auto new_links, make_links());
  const Id newcomer_id = newcomer != nullptr ? newcomer->id() : 0;
  if (changes_anything()) ledger_.changes.worth_retrying = true;
  if (newcomer != nullptr) ledger_.add(std::move(*newcomer));
  proposal_.newcomer = nullptr;

  for (const PoolPlan& pool : pools_) prepare_pool(ledger_, pool);
  for (Buffer* buffer : reservation.commit()) {
    add_to_pool(ledger_, *buffer);
    const Pair pair{buffer->record.pool_of(), buffer->record.share_of()};
    // A new publisher commits the pages of its whole pool itself.
    const bool joins = new_links.contains(pair) && proposal_.refill != pair.publisher;
    if (joins && buffer->memory.capabilities().lazy_pages) {
      ledger_.endpoint(pair.subscriber).to_commit.push_back(buffer->id());
    }
  }
  for (const Pair& pair : proposal_.forwards) {
    state::Subscriber& role = *ledger_.edit(ledger_.endpoint(pair.subscriber)).mutable_subscriber();
    remove_id(*role.mutable_wants_forwards_to(), pair.publisher);
    role.add_forwards_to(pair.publisher);
  }
  commit_standings(std::move(new_links), newcomer_id);

  std::set<Id> changed;
  for (const PoolPlan& pool : pools_) changed.insert(pool.publisher);
  for (const Pair& pair : proposal_.forwards) changed.insert(pair.publisher);
  for (const auto& [pair, standing] : proposal_.standings) changed.insert(pair.publisher);
  Endpoints publishers;
  for (const Id id : changed) publishers.push_back(&ledger_.endpoint(id));
  for (const Endpoint* publisher : publishers) trace_given_buffers(ledger_, *publisher);
  // A pause frees buffers in every pool that served the viewer.
  for (const Endpoint* source : Topology(ledger_).with_upstream(publishers)) {
    shrink_pool(ledger_, ledger_.endpoint(source->id()));
  }
  if (Endpoint* publisher = ledger_.find_endpoint(proposal_.regain)) {
    IdList lost;
    lost.Swap(ledger_.edit(*publisher).mutable_publisher()->mutable_lost());
    send_when_free(ledger_, *publisher, lost);
  }
  commit_refusals(reservation);
  return {};
}

void Admission::commit_standings(std::map<Pair, Link> new_links, Id newcomer) {
  for (const auto& [pair, standing] : proposal_.standings) {
    const auto made = new_links.find(pair);
    Link& link = made != new_links.end()
                     ? start_link(ledger_, std::move(made->second), pair.publisher != newcomer)
                     : ledger_.link(link_between(ledger_, pair)->id());
    if (link.record.cut_off()) {
      if (standing == Standing::paused) continue;
      end_link(ledger_, link, abi::gone);
      retry_now(ledger_, ledger_.endpoint(pair.publisher));
      continue;
    }
    ledger_.edit(link).set_paused(standing == Standing::paused);
    link.record.set_fences_granted(standing == Standing::served_with_fences);
    if (standing == Standing::paused) continue;
    remove_refusal(ledger_, ledger_.endpoint(pair.subscriber), pair.publisher);
  }
}

void Admission::commit_refusals(const Reservation& reservation) {
  for (const auto& [wish, error] : refused_) {
    Endpoint& publisher = ledger_.endpoint(wish.pair.publisher);
    const std::size_t earlier =
        wish.kind == Wish::serve
            ? add_refusal(ledger_, ledger_.endpoint(wish.pair.subscriber), publisher, error)
            : 0;
    retry_later(ledger_, publisher, error.code, reservation, earlier);
    const Link* link = link_between(ledger_, wish.pair);
    if (error.code == Code::unsupported && link != nullptr && link->record.paused() &&
        link->record.revision() == 0) {
      cut_off(ledger_, ledger_.link(link->id()));
    }
  }
}

}  // namespace tensorheap::daemon
