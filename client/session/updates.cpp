#include "session/updates.hpp"

#include <bit>

#include "link/abi.hpp"

namespace tensorheap::detail {

Result<> Inbox::add_buffer(const wire::Buffer* message, std::span<UniqueFd>& fds) {
  TH_ASSIGN(Description description, wire::read(message));
  TH_ASSIGN(Memory own, MappedBuffer::take_memory(description, fds));
  TH_ASSIGN(Memory lendable, MappedBuffer::take_memory(description, fds));
  const std::uint64_t number = description.number;
  const MappedBuffer::Options options{.writable = own.writable(), .populate = true};
  auto block = std::make_shared<MappedBuffer>(std::move(description), std::move(own), options);
  block->set_lendable(std::move(lendable));
  news_.buffers[number] = std::move(block);
  return {};
}

Result<> Inbox::add_link(const wire::Link& message, std::span<UniqueFd>& fds) {
  if (fds.size() < 2 || !std::has_single_bit(message.queue_capacity) ||
      message.queue_capacity > abi::max_queue_capacity || message.depth >= message.queue_capacity ||
      message.return_capacity != abi::return_capacity) {
    return fail(Code::protocol, "the daemon sent a link that this library cannot use");
  }
  const UniqueFd memory = std::move(fds[0]);
  LinkEnd link{.id = message.id,
               .policy = std::bit_cast<Policy>(message.policy),
               .depth = message.depth,
               .hold = message.hold,
               .capacity = message.queue_capacity,
               .peer = message.peer,
               .socket = std::move(fds[1])};
  fds = fds.subspan(2);
  if (link.id <= last_link_) return {};
  last_link_ = link.id;
  TH_ASSIGN(link.mapping, Mapping::of_control(memory.get(), abi::link_size(link.capacity)));
  news_.links.push_back(std::move(link));
  return {};
}

void Inbox::add(const wire::PublisherUpdate& update, std::span<UniqueFd> fds) {
  Result<> read;
  for (const wire::Buffer* buffer : std::span(update.new_buffers, update.n_new_buffers)) {
    if (read) read = add_buffer(buffer, fds);
  }
  fds = fds.last(std::min(fds.size(), 2 * update.n_new_links));
  for (const wire::Link* link : std::span(update.new_links, update.n_new_links)) {
    if (const auto added = add_link(*link, fds); !added) read = added;
  }
  if (!read) news_.error = read.error();

  PublisherStanding& standing = news_.standing.emplace();
  standing.pool.assign(update.pool, update.pool + update.n_pool);
  for (const auto* entry : std::span(update.subscribers, update.n_subscribers)) {
    standing.subscribers[entry->link] = {entry->forwarded, wire::read(entry->needs)};
  }
  std::erase_if(news_.buffers, [&](const auto& entry) {
    return std::ranges::count(standing.pool, entry.first) == 0;
  });
  std::erase_if(news_.links,
                [&](const LinkEnd& link) { return !standing.subscribers.contains(link.id); });
}

void Inbox::add(const wire::SubscriberUpdate& update, std::span<UniqueFd> fds) {
  for (const wire::Link* link : std::span(update.new_links, update.n_new_links)) {
    if (const auto added = add_link(*link, fds); !added) news_.error = added.error();
  }
  while (news_.links.size() > 1 && news_.links.front().policy == Policy::latest) {
    const abi::Link& missed = *news_.links.front().mapping.as<abi::Link>();
    skipped_here_ += missed.sent + missed.skipped;
    news_.links.pop_front();
  }
  for (UniqueFd& fd : fds.last(std::min(fds.size(), update.n_commit))) {
    std::vector<UniqueFd> one;
    one.push_back(std::move(fd));
    if (auto memory = Memory::adopt(std::move(one))) news_.to_commit.push_back(std::move(*memory));
  }
  if (update.refusal != nullptr) news_.error = wire::read(*update.refusal);
  skipped_by_daemon_ = update.skipped_frames;
}

News Inbox::take() {
  news_.skipped = skipped_by_daemon_ + skipped_here_;
  return std::exchange(news_, {});
}

}  // namespace tensorheap::detail
