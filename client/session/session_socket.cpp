// Session: what goes each way on fd.sock.
#include <sys/socket.h>

#include "session/session.hpp"

namespace tensorheap::detail {
namespace {

using namespace std::chrono_literals;

/// Reads the next packet's first byte, which is its field's tag, and none of its fds.
bool reply_is_next(int socket) {
  unsigned char tag = 0;
  return recv(socket, &tag, 1, MSG_PEEK | MSG_DONTWAIT) == 1 &&
         tag >> 3 == TENSORHEAP__V1__DELIVERY__KIND_REPLY;
}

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

std::string Session::allocate_by_note(std::string request) {
  constexpr std::size_t max_request_bytes = 16 << 10;
  auto note = wire::blank<wire::Note>();
  note.allocate = {request.size(), reinterpret_cast<std::uint8_t*>(request.data())};
  const Deadline now(0s);
  if (request.size() > max_request_bytes || !send_backlog(now) || !send_note(note, now)) return {};
  bool readable = spin_for_answer();
  // Briefly: the daemon may be down, or another thread may be the one to read the answer.
  for (const Deadline until(10ms); std::exchange(readable, false) || until.poll(socket());) {
    const std::lock_guard lock(inbox_mutex_);
    if (!read_socket(Reach::reply) || reply_by_note_) return reply_by_note_.value_or("");
  }
  return {};
}

Result<> Session::send_backlog(const Deadline& until) {
  constexpr std::size_t ids_per_note = 2048;
  std::unique_lock lock(backlog_mutex_);
  while (!to_release_.empty() || !to_close_.empty() || to_abandon_ != 0) {
    auto note = wire::blank<wire::Note>();
    note.n_release = std::min(to_release_.size(), ids_per_note);
    note.release = to_release_.data() + to_release_.size() - note.n_release;
    note.n_close = std::min(to_close_.size(), ids_per_note);
    note.close = to_close_.data() + to_close_.size() - note.n_close;
    note.abandon = to_abandon_;
    if (auto sent = send_note(note, Deadline(0s)); !sent) {
      if (sent.error().code != Code::timeout) return sent;
      lock.unlock();
      TH_TRY(until.poll(socket(), POLLOUT));
      lock.lock();
      continue;
    }
    to_release_.resize(to_release_.size() - note.n_release);
    to_close_.resize(to_close_.size() - note.n_close);
    to_abandon_ = 0;
  }
  return {};
}

void Session::send_backlog_soon() {
  // A busy daemon is waited for, since nobody may come by to send it later. A stopped one only
  // once.
  congested_ = !send_backlog(Deadline(congested_ ? 0ms : 500ms));
}

void Session::release(std::span<const std::uint64_t> buffers) {
  {
    const std::lock_guard lock(backlog_mutex_);
    to_release_.insert(to_release_.end(), buffers.begin(), buffers.end());
  }
  send_backlog_soon();
}

void Session::close_endpoint(std::uint64_t id) {
  {
    const std::scoped_lock lock(inbox_mutex_, backlog_mutex_);
    std::ignore = read_socket();
    mailboxes_.erase(id);
    to_close_.push_back(id);
  }
  send_backlog_soon();
}

void Session::renew_pool(std::uint64_t publisher) {
  auto note = wire::blank<wire::Note>();
  note.renew_pool = publisher;
  std::ignore = send_note(note, Deadline(0s));
}

Result<> Session::read_socket(Reach reach) {
  while (reach == Reach::all || !reply_by_note_) {
    auto packet = peek_packet(socket(), abi::max_packet_bytes);
    if (packet && !*packet) break;
    if (!packet && packet.error().code == Code::closed) {
      lost_ = true;
      return fail_lost();
    }
    // An update waits in the socket until there is room for its fds.
    if (packet || packet.error().code != Code::out_of_fds || reply_is_next(socket())) {
      discard_packet(socket());
    }
    TH_TRY(packet);
    TH_ASSIGN(const auto delivery, wire::unpack<wire::Delivery>((*packet)->bytes));
    sort(*delivery, (*packet)->fds);
  }
  if (const std::uint32_t posted = page().posted; page().held_back != 0 && asked_at_ != posted) {
    auto note = wire::blank<wire::Note>();
    note.more = 1;
    if (send_note(note, Deadline(0s))) asked_at_ = posted;
  }
  return {};
}

void Session::sort(const wire::Delivery& delivery, std::vector<UniqueFd>& fds) {
  const auto post = [&](const auto& update) {
    // An endpoint's first update comes before the reply that tells us its id.
    if (awaited_request_ == 0 && !mailboxes_.contains(update.id)) return;
    Mailbox& mailbox = mailboxes_[update.id];
    mailbox.inbox.add(update, fds);
    if (mailbox.doorbell) mailbox.doorbell->ring();
  };
  switch (delivery.kind_case) {
    case TENSORHEAP__V1__DELIVERY__KIND_REPLY:
      if (delivery.reply->request_id != awaited_request_) return;
      if (!fds.empty()) reply_fds_ = std::move(fds);
      reply_by_note_.emplace(delivery.reply->reply.data,
                             delivery.reply->reply.data + delivery.reply->reply.len);
      return;
    case TENSORHEAP__V1__DELIVERY__KIND_PUBLISHER:
      return post(*delivery.publisher);
    case TENSORHEAP__V1__DELIVERY__KIND_SUBSCRIBER:
      return post(*delivery.subscriber);
    case TENSORHEAP__V1__DELIVERY__KIND_RETRY:
      ++retries_;
      return;
    default:
      return;
  }
}

News Session::take_news(std::uint64_t endpoint, std::uint32_t& posted) {
  // Linked streams must flow on if the daemon is down, so it gets only this long.
  const Deadline until(2s);
  std::unique_lock lock(inbox_mutex_);
  Result<> read;
  while (true) {
    // In this order: the daemon sends, sets the flag, and then counts.
    posted = page().posted;
    const bool held_back = page().held_back != 0;
    read = read_socket();
    if (!read || !held_back || gave_up_at_ == posted) break;
    if (until.passed()) {
      gave_up_at_ = posted;
      break;
    }
    lock.unlock();
    while (page().posted == posted && until.pause(50us)) {
    }
    lock.lock();
  }
  News news = mailboxes_[endpoint].inbox.take();
  if (!read && !lost_) {
    // So that the endpoint looks again.
    --posted;
    news.unread = read.error();
  }
  return news;
}

Result<> Session::await_retry(std::uint64_t seen, const Deadline& until) {
  for (const Deadline second(1s); retries_ == seen && !second.passed();) {
    TH_TRY(until.check());
    // In short naps, because another thread may be the one to read the packet.
    std::ignore = Deadline(std::min<Timeout>(until.remaining(), 20ms)).poll(socket());
    const std::lock_guard lock(inbox_mutex_);
    TH_TRY(read_socket());
  }
  return {};
}

}  // namespace tensorheap::detail
