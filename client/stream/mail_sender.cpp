#include "stream/mail_sender.hpp"

#include "os/unix_socket.hpp"

namespace tensorheap::detail {

MailSender::MailSender(const LinkEnd& link) : link_(link) {
  if (link.revision == 0 || link.policy != Policy::latest) return;
  // Without it the link still works, but a subscriber that is far behind misses frames.
  if (auto pair = packet_pair()) {
    std::tie(writing_end_, reading_end_) = std::move(*pair);
    counted_ = StreamFds(2);
  }
}

void MailSender::refresh() {
  // As far as the subscriber admits, and no more than a socket can hold.
  const std::uint32_t unread = std::min(sent_ - link_.shared().mail_read.load(), 4096U);
  while (unread_.size() > unread) {
    unread_fds_ -= unread_.front().fds;
    stale_fds_ -= unread_.front().stale_fds;
    unread_.pop_front();
  }
}

void MailSender::mark_stale(std::uint32_t mail, std::uint32_t fds) {
  const std::uint32_t later_mails = sent_ - mail;
  if (later_mails >= unread_.size()) return;
  unread_[unread_.size() - 1 - later_mails].stale_fds += fds;
  stale_fds_ += fds;
}

Result<bool> MailSender::redirect() {
  auto mail = wire::blank<wire::Mail>();
  mail.redirect = 1;
  const int fd = reading_end_.get();
  TH_ASSIGN(redirected_, send_packet(link_.socket.get(), wire::pack(mail.base), {&fd, 1}));
  if (redirected_) ++sent_;
  return redirected_;
}

Result<bool> MailSender::send(const wire::Mail& mail, std::span<const int> fds,
                              std::size_t nested) {
  Result<bool> sent = can_take_back() && !redirected_ ? redirect() : true;
  if (sent.value_or(false)) {
    sent =
        send_packet((redirected_ ? writing_end_ : link_.socket).get(), wire::pack(mail.base), fds);
  }
  if (!sent && sent.error().code == Code::out_of_fds) note_unread_fds_refused();
  if (!sent.value_or(false)) return sent;

  Unread& record = unread_.emplace_back();
  record.slots.assign(mail.retired, mail.retired + mail.n_retired);
  for (const auto* entry : std::span(mail.buffers, mail.n_buffers)) {
    record.slots.push_back(entry->slot);
  }
  record.fds = fds.size() + nested;
  unread_fds_ += record.fds;
  ++sent_;
  return true;
}

std::vector<std::uint32_t> MailSender::take_back() {
  refresh();
  // The subscriber may be reading too, so it is not known which of these it got.
  std::vector<std::uint32_t> slots;
  for (const Unread& mail : unread_)
    slots.insert(slots.end(), mail.slots.begin(), mail.slots.end());
  // Mails are numbered by how many the subscriber reads, and it will never read these.
  while (discard_packet(reading_end_.get())) --sent_;
  unread_.clear();
  unread_fds_ = 0;
  stale_fds_ = 0;
  return slots;
}

}  // namespace tensorheap::detail
