#include "session/notices.hpp"

#include <algorithm>

#include "os/unix_socket.hpp"
#include "session/wire.hpp"

namespace tensorheap::detail {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t notices_per_note = 2048;

/// With the daemon gone there is nobody to tell, and the next call finds that out.
bool send_or_drop(int socket, const wire::Note& note) {
  const auto sent = send_packet(socket, wire::pack(note.base));
  return sent ? *sent : sent.error().code == Code::closed;
}

}  // namespace

void Notices::connect(int socket, const abi::ClientPage& page, abi::NoticeRing* ring) {
  socket_ = socket;
  page_ = &page;
  ring_ = ring;
}

void Notices::post(abi::Notice kind, std::span<const std::uint64_t> ids) {
  std::vector<std::uint64_t> notices;
  notices.reserve(ids.size());
  for (const std::uint64_t id : ids) notices.push_back(abi::pack_notice(kind, id));
  post(notices);
}

void Notices::post(std::span<const std::uint64_t> notices) {
  {
    const std::lock_guard lock(mutex_);
    backlog_.insert(backlog_.end(), notices.begin(), notices.end());
    if (deliver()) {
      congested_.store(false, std::memory_order_relaxed);
      return;
    }
  }
  // Without a ring, nobody may come by to send a release later. So a busy daemon is waited for,
  // and a stopped one only once.
  const auto frees = [](abi::Notice kind) {
    return kind == abi::Notice::release || kind == abi::Notice::close;
  };
  if (ring_ == nullptr && std::ranges::any_of(notices, frees, abi::notice_kind)) {
    congested_ = !flush(Deadline(congested_ ? 0ms : 500ms));
  }
}

Result<> Notices::flush(const Deadline& until) {
  std::unique_lock lock(mutex_);
  while (!deliver()) {
    lock.unlock();
    TH_TRY(ring_ != nullptr ? until.pause(1ms) : until.poll(socket_, POLLOUT));
    lock.lock();
  }
  return {};
}

bool Notices::deliver() {
  // The daemon reads the socket before the ring, so nothing may go by socket past what waits there.
  const bool ring_in_use = ring_ != nullptr && ring_->read != ring_->written;
  return backlog_.empty() || (!ring_in_use && send_by_socket()) ||
         (ring_ != nullptr && append_to_ring());
}

bool Notices::send_by_socket() {
  while (!backlog_.empty()) {
    std::size_t count = std::min(backlog_.size(), notices_per_note);
    if (!(page_->daemon_revision >= 1 ? send_note(count) : send_note_of_revision_0(count))) break;
    backlog_.erase(backlog_.begin(), backlog_.begin() + static_cast<std::ptrdiff_t>(count));
  }
  return backlog_.empty();
}

bool Notices::send_note(std::size_t count) {
  auto note = wire::blank<wire::Note>();
  note.n_notices = count;
  note.notices = backlog_.data();
  return send_or_drop(socket_, note);
}

bool Notices::send_note_of_revision_0(std::size_t& count) {
  auto note = wire::blank<wire::Note>();
  std::vector<std::uint64_t> releases;
  std::vector<std::uint64_t> closes;
  std::size_t taken = 0;
  // A Note has room for only one id of these two kinds.
  while (taken < count && note.abandon == 0 && note.renew_pool == 0) {
    const abi::Notice kind = abi::notice_kind(backlog_[taken]);
    const std::uint64_t id = abi::notice_id(backlog_[taken++]);
    if (kind == abi::Notice::release) releases.push_back(id);
    if (kind == abi::Notice::close || kind == abi::Notice::finish) closes.push_back(id);
    if (kind == abi::Notice::abandon) note.abandon = id;
    if (kind == abi::Notice::renew_pool) note.renew_pool = id;
    if (kind == abi::Notice::more) note.more = 1;
  }
  count = taken;
  note.n_release = releases.size();
  note.release = releases.data();
  note.n_close = closes.size();
  note.close = closes.data();
  return protobuf_c_message_get_packed_size(&note.base) == 0 || send_or_drop(socket_, note);
}

bool Notices::append_to_ring() {
  std::uint32_t written = ring_->written;
  const std::uint32_t read = ring_->read;
  auto next = backlog_.begin();
  for (; next != backlog_.end() && written - read < abi::notice_capacity; ++next) {
    ring_->notices[written++ % abi::notice_capacity].store(*next, std::memory_order_relaxed);
  }
  ring_->written = written;
  backlog_.erase(backlog_.begin(), next);

  // If the socket is still full, the daemon has yet to read it, and then reads the ring anyway.
  std::uint64_t prompt = abi::pack_notice(abi::Notice::more, 0);
  auto note = wire::blank<wire::Note>();
  note.n_notices = 1;
  note.notices = &prompt;
  std::ignore = send_or_drop(socket_, note);
  return backlog_.empty();
}

}  // namespace tensorheap::detail
