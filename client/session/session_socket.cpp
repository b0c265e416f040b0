// Session: what goes each way on fd.sock.
#include <sys/socket.h>

#include "session/session.hpp"

namespace tensorheap::detail {
namespace {

using namespace std::chrono_literals;

/// Whoever adds buffers to a pool commits their pages, so that the kernel charges them to it.
void commit_pages(std::span<UniqueFd> fds) {
  for (UniqueFd& fd : fds) {
    std::vector<UniqueFd> one;
    one.push_back(std::move(fd));
    if (const auto memory = Memory::adopt(std::move(one))) commit_by_reading(*memory);
  }
}

Failure fail_no_room() { return fail_with_errno(EMFILE, "cannot receive descriptors"); }

}  // namespace

Result<> Session::send_note(const wire::Note& note, const Deadline& until,
                            std::span<const int> fds) {
  const std::string bytes = wire::pack(note.base);
  while (true) {
    const auto sent = send_packet(socket(), bytes, fds);
    // With the daemon gone there is nobody to tell, and the next call finds that out.
    if (sent ? *sent : sent.error().code == Code::closed) return {};
    TH_TRY(sent);
    TH_TRY(until.poll(socket(), POLLOUT));
  }
}

bool Session::spin_for_answer() {
  if (spins_to_skip_-- > 0) return false;
  pollfd answer{socket(), POLLIN, 0};
  for (const Deadline until(150us); poll(&answer, 1, 0) == 0 && !until.passed();) {
  }
  // A daemon that is busy, or that needs this very core, is better slept for.
  spins_to_skip_ = answer.revents != 0 ? 0 : 4;
  return answer.revents != 0;
}

std::string Session::call_by_note(const Call& how, std::string request) {
  if (how.by_note != &wire::Note::allocate && daemon_revision() == 0) return {};
  constexpr std::size_t max_request_bytes = 16 << 10;
  auto note = wire::blank<wire::Note>();
  note.*how.by_note = {request.size(), reinterpret_cast<std::uint8_t*>(request.data())};
  const Deadline now(0s);
  if (request.size() > max_request_bytes || !notices_.flush(now) || !send_note(note, now))
    return {};
  bool readable = spin_for_answer();
  // Briefly: the daemon may be down, or another thread may be the one to read the answer.
  for (const Deadline until(10ms); std::exchange(readable, false) || until.poll(socket());) {
    SocketLock lock(socket_mutex_);
    if (!read_socket(lock, {.until_reply = true}) || reply_by_note_)
      return reply_by_note_.value_or("");
  }
  return {};
}

void Session::close_endpoint(std::uint64_t id, abi::Notice how) {
  {
    SocketLock lock(socket_mutex_);
    endpoints_.erase(id);
    // What waits there for this endpoint would pin its memory.
    std::ignore = read_socket(lock, {});
  }
  notify(how, id);
}

Result<> Session::note_forward(std::uint64_t subscriber, std::uint64_t publisher) {
  auto note = wire::blank<wire::Note>();
  note.forward_subscriber = subscriber;
  note.forward_publisher = publisher;
  if (!send_note(note, Deadline(0s))) return fail_unanswered(0s);
  return {};
}

Result<> Session::note_retained(std::uint64_t publisher, int socket) {
  auto note = wire::blank<wire::Note>();
  note.retained_by = publisher;
  return send_note(note, deadline(options_.call_timeout), {&socket, 1});
}

Result<> Session::note_fence(std::uint64_t link, std::uint32_t slot, int fence) {
  auto note = wire::blank<wire::Note>();
  note.fenced_link = link;
  note.fenced_slot = slot;
  return send_note(note, Deadline(0s), {&fence, 1});
}

Result<> Session::read_socket(SocketLock& lock, const Reading& how) {
  stuck_on_ = 0;
  while (!how.until_reply || !reply_by_note_) {
    auto packet = peek_what_fits(socket(), abi::max_packet_bytes);
    if (packet && !*packet) break;
    if (!packet && packet.error().code == Code::closed) {
      if (!lost_.exchange(true)) waiters.wake_all();
      return fail_lost();
    }
    auto delivery = packet.and_then(
        [](const auto& whole) { return wire::unpack<wire::Delivery>(whole->bytes); });
    if (delivery && (*packet)->truncated) {
      stuck_on_ = worth_keeping(**delivery, **packet, how);
      if (stuck()) return fail_no_room();
    }
    discard_packet(socket());
    TH_TRY(delivery);
    TH_TRY(sort(**delivery, **packet));
    if ((*delivery)->kind_case == TENSORHEAP__V1__DELIVERY__KIND_SUBSCRIBER &&
        (*delivery)->subscriber->n_commit > 0) {
      // It takes as long as the memory is large.
      const std::span fds((*packet)->fds);
      lock.unlock();
      commit_pages(fds.subspan(std::min(fds.size(), fds_of_links(*(*delivery)->subscriber))));
      lock.lock();
    }
  }
  if (const std::uint32_t posted = page().posted; page().held_back != 0 && asked_at_ != posted) {
    asked_at_ = posted;
    notify(abi::Notice::more, 0);
  }
  return {};
}

std::uint64_t Session::worth_keeping(const wire::Delivery& delivery, const Packet& packet,
                                     const Reading& how) {
  if (delivery.kind_case == TENSORHEAP__V1__DELIVERY__KIND_SUBSCRIBER) {
    // Its link takes few descriptors, and cannot be sent again.
    const wire::SubscriberUpdate& update = *delivery.subscriber;
    const bool lacks_link = packet.fds.size() < fds_of_links(update);
    return lacks_link && queue_of(update.id) != nullptr ? update.id : 0;
  }
  if (delivery.kind_case != TENSORHEAP__V1__DELIVERY__KIND_PUBLISHER) return 0;
  const std::uint64_t id = delivery.publisher->id;
  const UpdateQueue* queue = queue_of(id);
  if (queue == nullptr) return 0;
  // A daemon of revision 0 cannot be told that descriptors were lost.
  if (daemon_revision() == 0 || !how.may_discard) return id;
  return id == how.applier && queue->has_membership() ? id : 0;
}

UpdateQueue* Session::queue_of(std::uint64_t endpoint) {
  // An endpoint's first update comes before the reply that tells us its id.
  if (awaited_request_ == 0 && !endpoints_.contains(endpoint)) return nullptr;
  return &endpoints_[endpoint].queue;
}

Result<> Session::sort(const wire::Delivery& delivery, Packet& packet) {
  switch (delivery.kind_case) {
    case TENSORHEAP__V1__DELIVERY__KIND_REPLY:
      if (delivery.reply->request_id != awaited_request_) break;
      if (packet.truncated) return fail_no_room();
      if (!packet.fds.empty()) reply_fds_ = std::move(packet.fds);
      reply_by_note_.emplace(delivery.reply->reply.data,
                             delivery.reply->reply.data + delivery.reply->reply.len);
      break;
    case TENSORHEAP__V1__DELIVERY__KIND_PUBLISHER:
      sort(*delivery.publisher, packet);
      break;
    case TENSORHEAP__V1__DELIVERY__KIND_SUBSCRIBER:
      if (UpdateQueue* queue = queue_of(delivery.subscriber->id)) {
        queue->add(*delivery.subscriber, packet.fds);
        waiters.wake(delivery.subscriber->id, false);
      }
      break;
    case TENSORHEAP__V1__DELIVERY__KIND_RETRY:
      ++retries_;
      break;
    default:
      break;
  }
  return {};
}

void Session::sort(const wire::PublisherUpdate& update, Packet& packet) {
  UpdateQueue* queue = queue_of(update.id);
  if (queue == nullptr) return;
  if (packet.truncated) {
    // Left in the socket, it would block every later update, even those that free descriptors.
    packet.fds.clear();
    state_fd_budget();
    notices_.post(abi::Notice::lost_link, queue->add_without_fds(update));
    std::vector<std::uint64_t> buffers;
    for (const wire::Buffer* buffer : std::span(update.new_buffers, update.n_new_buffers)) {
      if (const auto description = wire::read(buffer)) buffers.push_back(description->number);
    }
    notices_.post(abi::Notice::lost_buffer, buffers);
  } else {
    queue->add(update, packet.fds);
  }
  waiters.wake(update.id, true);
}

void Session::fetch_held_back(SocketLock& lock) {
  // Linked streams must flow on if the daemon is down, so it gets only this long, and only once.
  for (const Deadline until(2s); true;) {
    // In this order: the daemon sends, sets the flag, and then counts.
    const std::uint32_t posted = page().posted;
    if (page().held_back == 0 || gave_up_at_ == posted || !read_socket(lock, {})) return;
    if (until.passed()) gave_up_at_ = posted;
    lock.unlock();
    while (page().posted == posted && until.pause(50us)) {
    }
    lock.lock();
  }
}

void Session::read_updates(std::uint64_t endpoint, bool may_discard) {
  SocketLock lock(socket_mutex_);
  if (daemon_revision() == 0) fetch_held_back(lock);
  std::ignore = read_socket(lock, {.applier = endpoint, .may_discard = may_discard});
}

EndpointUpdate Session::take_update(std::uint64_t endpoint) {
  SocketLock lock(socket_mutex_);
  EndpointUpdate update = endpoints_[endpoint].queue.take();
  if (stuck_on_ == endpoint) {
    update.more = update.membership.has_value();
    if (!update.more) update.stuck = fail_no_room().value();
  }
  // Counting descriptors takes a while, so it waits for the end of a series of updates.
  if (const std::uint32_t posted = page().posted; stated_at_ != posted && page().held_back == 0) {
    stated_at_ = posted;
    lock.unlock();
    state_fd_budget();
  }
  return update;
}

Result<> Session::await_retry(std::uint64_t seen, const Deadline& until) {
  for (const Deadline second(1s); retries_ == seen && !second.passed();) {
    TH_TRY(until.check());
    // In short naps, because another thread may be the one to read the packet.
    std::ignore = Deadline(std::min<Timeout>(until.remaining(), 20ms)).poll(socket());
    SocketLock lock(socket_mutex_);
    TH_TRY(read_socket(lock, {}));
  }
  return {};
}

}  // namespace tensorheap::detail
