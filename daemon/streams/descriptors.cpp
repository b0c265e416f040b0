#include "streams/descriptors.hpp"

#include "error/fail.hpp"
#include "memory/capabilities.hpp"
#include "streams/demand.hpp"
#include "streams/open_files.hpp"
#include "streams/services.hpp"

namespace tensorheap::daemon {
namespace {

class DescriptorCount {
 public:
  DescriptorCount(const Topology& topology, const PoolSizes& sizes)
      : topology_(topology), ledger_(topology.ledger()), sizes_(sizes) {}

  std::uint64_t of_process(const Client& client) {
    std::uint64_t sum = 0;
    for (const Id id : ledger_.processes().at(client.process())) {
      for (const Endpoint* one : topology_.endpoints_of(ledger_.client(id))) {
        sum += one->record.has_publisher() ? of_publisher(*one) : of_subscriber(*one);
      }
    }
    return sum;
  }

 private:
  [[nodiscard]] std::uint64_t of_pool(const Endpoint& publisher) const {
    const state::Publisher& role = publisher.record.publisher();
    if (!role.fixed()) {
      const auto planned = sizes_.find(publisher.id());
      return planned != sizes_.end() ? planned->second : role.pool_size();
    }
    std::uint64_t fds = 0;
    for (const Id id : role.pool()) fds += ledger_.buffer(id).record.fd_count();
    if (topology_.proposal().regain == publisher.id()) return fds;
    for (const Id id : role.lost()) fds -= ledger_.buffer(id).record.fd_count();
    return fds;
  }

  [[nodiscard]] std::uint64_t of_publisher(const Endpoint& publisher) const {
    std::uint64_t sum = 2 + 2 * of_pool(publisher);
    const state::Publisher& role = publisher.record.publisher();
    if (role.retain() > 0) sum += 2;
    if (publisher.record.channel() == v1::REQUESTS) sum += role.hold();
    if (role.finished()) return sum;
    for (const Topology::Member& member : topology_.members(publisher)) {
      sum += member.subscriber->record.subscriber().policy() == v1::LOSSLESS ? 1 : 3;
    }
    return sum;
  }

  std::uint64_t of_subscriber(const Endpoint& subscriber) {
    const state::Subscriber& role = subscriber.record.subscriber();
    std::uint64_t lent = 0;
    // Among several publishers, one that has ended is drained beside those that came after it.
    std::uint64_t ended = 0;
    const Endpoints sources = topology_.sources_of(subscriber);
    for (const Endpoint* source : sources) {
      const std::uint64_t frames = std::uint64_t{depth_of_link(*source, subscriber)} + role.hold() +
                                   terms_of(topology_, *source, subscriber).forwarded +
                                   source->record.publisher().retain();
      lent += frames * fds_per_frame(*source);
      if (role.pattern() || (source->record.publisher().shared() && !source->in_service())) {
        ended = std::max(ended, frames * fds_per_frame(*source));
      }
    }
    lent += ended;
    if (sources.size() > 1) lent += (sources.size() - 1) * (role.policy() == v1::LOSSLESS ? 1 : 2);
    // One that waits keeps its place.
    return 4 + std::max<std::uint64_t>(lent, role.depth() + role.hold());
  }

  std::uint32_t fds_per_frame(const Endpoint& publisher) {
    std::uint32_t& most = fds_per_frame_[publisher.id()];
    if (most != 0) return most;
    for (const Endpoint* origin : topology_.with_upstream({&publisher})) {
      most = std::max(most, origin->fds_per_buffer);
    }
    return most;
  }

  const Topology& topology_;
  const Ledger& ledger_;
  const PoolSizes& sizes_;
  std::map<Id, std::uint32_t> fds_per_frame_;
};

/// For each of the pools in `sizes`: what it was admitted with, before it lost any buffers.
PoolSizes sizes_when_whole(const Topology& now, const PoolSizes& sizes) {
  PoolSizes whole;
  for (const auto& [id, planned] : sizes) {
    if (planned == 0) continue;
    const Endpoint& publisher = now.endpoint(id);
    whole[id] = std::max<std::uint64_t>(publisher.record.publisher().pool_size(),
                                        total_of(demand_on(now, publisher)));
  }
  return whole;
}

}  // namespace

std::optional<std::uint32_t> descriptor_budget(const Client& client) {
  const std::uint32_t stated = client.page().stream_fds;
  if (stated == 0) return std::nullopt;
  return stated - 1;
}

Result<> check_descriptors(const Topology& topology, const PoolSizes& sizes,
                           const Endpoints& involved, FreeDescriptors& seen) {
  const Ledger& ledger = topology.ledger();
  const Endpoint* newcomer = topology.proposal().newcomer;
  const Topology now(ledger);
  const PoolSizes as_they_are;
  DescriptorCount present(now, as_they_are);
  DescriptorCount proposed(topology, sizes);
  std::set<ProcessKey> checked;
  for (const Endpoint* endpoint : involved) {
    const Client& client = ledger.client_of(*endpoint);
    const auto stated = descriptor_budget(client);
    if (!stated || !checked.insert(client.process()).second) continue;
    const std::uint64_t needed = proposed.of_process(client);
    const std::uint64_t admitted = present.of_process(client);
    // A budget can shrink, and what was admitted before stays.
    if (needed <= admitted) continue;
    std::uint64_t budget = *stated;
    const auto seen_free = [&] {
      const pid_t pid = client.record.credentials().pid();
      if (!seen.contains(pid)) seen[pid] = free_descriptors(pid);
      return seen[pid];
    };
    // Replacing lost buffers is no growth either, as long as there is really room for them.
    if (needed > budget && topology.proposal().refill != 0 && newcomer == nullptr) {
      const PoolSizes whole = sizes_when_whole(now, sizes);
      if (needed <= DescriptorCount(now, whole).of_process(client) &&
          needed <= admitted + seen_free().value_or(0)) {
        continue;
      }
    }
    // The caller has just stated its budget. Any other process may have opened files since it did.
    if (endpoint != newcomer && needed <= budget) {
      if (const auto free = seen_free()) budget = std::min(budget, admitted + *free);
    }
    if (needed <= budget) continue;
    ++client.page().posted;
    const char* role = role_of(*endpoint);
    return fail(Code::out_of_fds, label(client), ", a ", role, " of ",
                quote(endpoint->record.stream()), ", would need ", needed,
                " file descriptors for its streams, and has ", budget,
                " for them. Ask for a smaller ", endpoint->in_service() ? "in_flight" : "depth",
                " or hold, or raise that ", role, "'s limit (ulimit -n)");
  }
  return {};
}

std::uint64_t stored_packets(const Ledger& ledger) {
  std::uint64_t count = 0;
  for (const auto& heap : ledger.heaps) {
    if (capabilities_of(heap->info().traits.kind).has_fds) continue;
    count += ledger.accounts().of_all().on(heap->info().name).buffers;
  }
  return count;
}

Result<> check_stored_packets(const Topology& topology, std::uint64_t before) {
  const Ledger& ledger = topology.ledger();
  const Proposal& proposal = topology.proposal();
  const std::uint64_t after = stored_packets(ledger);
  // Root is exempt, and replacing lost buffers is no growth.
  if (ledger.own_uid == 0 || after == 0) return {};
  if (proposal.refill != 0 && proposal.newcomer == nullptr) return {};
  std::set<const Client*> senders;
  if (proposal.newcomer != nullptr && proposal.newcomer->record.has_publisher()) {
    senders.insert(&ledger.client_of(*proposal.newcomer));
  }
  for (const auto& [id, endpoint] : ledger.endpoints()) {
    if (after > before && endpoint.record.has_publisher())
      senders.insert(&ledger.client_of(endpoint));
  }
  for (const Client* client : senders) {
    if (client->uid() != ledger.own_uid) continue;
    // Links have five eighths of the limit, and the daemon's deliveries need some too.
    const auto limit = open_files_limit(client->record.credentials().pid());
    if (!limit || after <= *limit / 4) continue;
    return fail(Code::out_of_fds, "the daemon would keep ", after,
                " buffers as unread packets, which count against its user. So ", label(*client),
                ", a publisher of that user, could pass no more descriptors. Ask for a smaller "
                "depth or hold, raise that publisher's limit (ulimit -n) to ",
                4 * after, ", or run the daemon as another user");
  }
  return {};
}

}  // namespace tensorheap::daemon
