#include "session/updates.hpp"

#include <bit>
#include <unordered_set>

#include "link/retained.hpp"

namespace tensorheap::detail {

Result<std::shared_ptr<StreamBuffer>> StreamBuffer::receive(const wire::Buffer* message,
                                                            std::span<UniqueFd>& fds) {
  TH_ASSIGN(Description description, wire::read(message));
  TH_ASSIGN(Memory memory, take_memory(description, fds));
  auto buffer =
      std::make_shared<StreamBuffer>(std::move(description), std::move(memory), Options{});
  buffer->count_fds();
  return buffer;
}

bool LinkEnd::claim() const {
  std::uint32_t owner = abi::unclaimed;
  return revision == 0 ||
         shared().claim.compare_exchange_strong(owner, abi::claimed_by_subscriber) ||
         owner != abi::claimed_by_daemon;
}

std::size_t fds_of_links(const wire::SubscriberUpdate& update) {
  std::size_t count = 0;
  for (const wire::Link* link : std::span(update.new_links, update.n_new_links)) {
    count += 2 + link->retained_fds;
  }
  return count;
}

Result<> UpdateQueue::add_buffer(const wire::Buffer* message, std::span<UniqueFd>& fds) {
  TH_ASSIGN(Description description, wire::read(message));
  TH_ASSIGN(Memory own, MappedBuffer::take_memory(description, fds));
  TH_ASSIGN(Memory lendable, MappedBuffer::take_memory(description, fds));
  const std::uint64_t number = description.number;
  const MappedBuffer::Options options{.writable = own.writable(), .populate = true};
  auto buffer = std::make_shared<StreamBuffer>(std::move(description), std::move(own), options);
  buffer->set_lendable(std::move(lendable));
  buffer->count_fds();
  merged_.buffers[number] = std::move(buffer);
  return {};
}

bool UpdateQueue::remember_link(std::uint64_t id) {
  // Far more than can be on their way at once.
  constexpr std::size_t remembered = 1024;
  if (seen_links_.size() >= remembered) seen_links_.erase(seen_links_.begin());
  return seen_links_.insert(id).second;
}

Result<> UpdateQueue::add_link(const wire::Link& message, std::span<UniqueFd>& fds) {
  if (fds.size() < 2 || !std::has_single_bit(message.queue_capacity) ||
      message.queue_capacity > abi::max_queue_capacity || message.depth >= message.queue_capacity ||
      message.return_capacity != abi::return_capacity || message.revision > abi::revision) {
    return fail(Code::protocol, "the daemon sent a link that this library cannot use");
  }
  const UniqueFd memory = std::move(fds[0]);
  LinkEnd link{.id = message.id,
               .revision = message.revision,
               .policy = std::bit_cast<Policy>(message.policy),
               .depth = message.depth,
               .hold = message.hold,
               .capacity = message.queue_capacity,
               .peer = message.peer,
               .socket = std::move(fds[1]),
               .counted = StreamFds(1),
               .stream = message.stream,
               // A daemon of revision 0 gives none, and never reuses a link's id.
               .epoch = message.epoch != 0 ? message.epoch : message.id,
               .group = message.group,
               .peer_id = message.peer_id,
               .shared_stream = message.shared != 0,
               .starts_with_retained = message.starts_with_retained != 0 && message.revision >= 1};
  fds = fds.subspan(2);
  const auto retained = fds.first(std::min<std::size_t>(message.retained_fds, fds.size()));
  fds = fds.subspan(retained.size());
  if (!remember_link(link.id)) return {};
  link.retained.bytes.assign(message.retained.data, message.retained.data + message.retained.len);
  std::ranges::move(retained, std::back_inserter(link.retained.fds));
  if (message.layout != nullptr) {
    TH_ASSIGN(link.layout, wire::read_stated(message.layout));
  }
  TH_ASSIGN(link.mapping,
            Mapping::of_control(memory.get(), abi::link_size(link.capacity, link.revision)));
  merged_.links.push_back(std::move(link));
  return {};
}

void UpdateQueue::set_membership(const wire::PublisherUpdate& update) {
  const bool replaced = merged_.membership && merged_.membership->generation != update.generation;
  Membership& now = merged_.membership.emplace();
  now.pool.assign(update.pool, update.pool + update.n_pool);
  now.generation = update.generation;
  now.needs = wire::read(update.pool_needs);
  for (const auto* entry : std::span(update.subscribers, update.n_subscribers)) {
    now.subscribers[entry->link] = {.forwarded = entry->forwarded,
                                    .needs = wire::read(entry->needs),
                                    .max_lent = entry->max_lent,
                                    .unreserved_queue = entry->unreserved_queue != 0,
                                    .paused = entry->paused != 0};
  }
  const std::unordered_set<std::uint64_t> pool(now.pool.begin(), now.pool.end());
  const bool keeps_outdated = replaced && merged_.outdated.empty();
  std::erase_if(merged_.buffers, [&](const auto& entry) {
    if (keeps_outdated && !pool.contains(entry.first)) merged_.outdated.push_back(entry.second);
    return !pool.contains(entry.first);
  });
  if (merged_.buffers.size() == pool.size()) merged_.outdated.clear();
  close_links_that_have_gone(now);
}

void UpdateQueue::close_links_that_have_gone(const Membership& now) {
  const auto has_gone = [&](const LinkEnd& link) { return !now.subscribers.contains(link.id); };
  // Its socket has a fence that the publisher must wait for.
  const auto has_fence = [&](const LinkEnd& link) {
    return has_gone(link) && link.starts_with_retained &&
           returned_retained_with_fence(link.shared());
  };
  // Only the newest stay, or an idle publisher would use up the process's descriptors.
  constexpr std::ptrdiff_t most_kept = 16;
  auto excess = std::ranges::count_if(merged_.links, has_fence) - most_kept;
  std::erase_if(merged_.links, [&](const LinkEnd& link) {
    return has_gone(link) && (!has_fence(link) || excess-- > 0);
  });
}

void UpdateQueue::add(const wire::PublisherUpdate& update, std::span<UniqueFd> fds) {
  Result<> read;
  for (const wire::Buffer* buffer : std::span(update.new_buffers, update.n_new_buffers)) {
    if (read) read = add_buffer(buffer, fds);
  }
  fds = fds.last(std::min(fds.size(), 2 * update.n_new_links));
  for (const wire::Link* link : std::span(update.new_links, update.n_new_links)) {
    if (const auto added = add_link(*link, fds); !added) read = added;
  }
  if (!read) merged_.error = read.error();
  set_membership(update);
}

std::vector<std::uint64_t> UpdateQueue::add_without_fds(const wire::PublisherUpdate& update) {
  std::vector<std::uint64_t> lost;
  for (const wire::Link* link : std::span(update.new_links, update.n_new_links)) {
    if (!remember_link(link->id)) continue;
    lost.push_back(link->id);
    if (link->starts_with_retained != 0) merged_.lost_late_link = true;
    const bool lossless = std::bit_cast<Policy>(link->policy) == Policy::lossless;
    // Its memory and its socket, and for a `latest` one the pair that Mail goes on.
    merged_.fds_of_lost_links += lossless ? 2 : 4;
    if (lossless) {
      merged_.lost_lossless_link = true;
      merged_.error =
          fail_with_errno(EMFILE, concat("cannot take on the lossless subscriber ", link->peer))
              .value();
    }
  }
  merged_.short_of_fds = true;
  set_membership(update);
  merged_.outdated.clear();
  return lost;
}

void UpdateQueue::add(const wire::SubscriberUpdate& update, std::span<UniqueFd> fds) {
  const auto report = [this](Error error) {
    merged_.error = std::move(error);
    merged_.linked_since_error = false;
  };
  if (update.n_new_links > 0 && update.new_links[0]->shared == 0) merged_.linked_since_error = true;
  for (const wire::Link* link : std::span(update.new_links, update.n_new_links)) {
    if (const auto added = add_link(*link, fds); !added) report(added.error());
    if (!merged_.links.empty()) close_missed_links(merged_.links.back());
  }
  if (update.refusal != nullptr) report(wire::read(*update.refusal));
  skipped_by_daemon_ = update.skipped_frames;
}

void UpdateQueue::close_missed_links(const LinkEnd& newest) {
  if (newest.policy != Policy::latest) return;
  const auto missed = [stream = newest.stream, id = newest.id](const LinkEnd& link) {
    return link.id != id && link.stream == stream &&
           link.shared().publisher_status != abi::publishing;
  };
  const auto kept = static_cast<std::ptrdiff_t>(newest.ended_to_keep() - 1);
  for (auto count = std::ranges::count_if(merged_.links, missed); count > kept; --count) {
    const auto link = std::ranges::find_if(merged_.links, missed);
    if (link == merged_.links.end()) return;
    if (link->claim()) skipped_here_ += link->shared().sent + link->shared().skipped;
    merged_.missed_links.push_back(link->id);
    merged_.links.erase(link);
  }
}

EndpointUpdate UpdateQueue::take() {
  merged_.skipped = skipped_by_daemon_ + skipped_here_;
  merged_.newest_link = seen_links_.empty() ? 0 : *seen_links_.rbegin();
  return std::exchange(merged_, {});
}

}  // namespace tensorheap::detail
