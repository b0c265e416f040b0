// Sends a link's Mails, and keeps account of those that the subscriber has not read. Their
// descriptors count against the user's limit and pin memory, and a stopped subscriber never reads
// them. So a `latest` link's Mails go on a socket of their own, from which they can be taken back.
#pragma once

#include <deque>

#include "session/updates.hpp"

namespace tensorheap::detail {

class MailSender {
 public:
  /// `link` is borrowed.
  explicit MailSender(const LinkEnd& link);

  /// How many Mails the subscriber must read to be up to date.
  [[nodiscard]] std::uint32_t sent() const { return sent_; }
  [[nodiscard]] bool can_take_back() const { return bool(reading_end_); }

  /// Reads how far the subscriber has come, for the three figures below.
  void refresh();
  [[nodiscard]] std::size_t unread_mails() const { return unread_.size(); }
  [[nodiscard]] std::size_t unread_fds() const { return unread_fds_; }
  /// Unread descriptors of buffers that have been retired since.
  [[nodiscard]] std::size_t stale_fds() const { return stale_fds_; }
  /// The buffer that Mail number `mail` introduced, with `fds` descriptors, has been retired.
  void mark_stale(std::uint32_t mail, std::uint32_t fds);

  /// False if the socket is full. Code::closed if the subscriber is gone. `nested` is how many more
  /// descriptors travel inside `fds`.
  [[nodiscard]] Result<bool> send(const wire::Mail& mail, std::span<const int> fds,
                                  std::size_t nested);
  /// Empties the socket. Gives the slots about which the subscriber may now have missed a Mail.
  [[nodiscard]] std::vector<std::uint32_t> take_back();

 private:
  struct Unread {
    std::vector<std::uint32_t> slots;
    std::size_t fds = 0;
    std::size_t stale_fds = 0;
  };

  [[nodiscard]] Result<bool> redirect();

  const LinkEnd& link_;
  UniqueFd writing_end_;
  UniqueFd reading_end_;
  StreamFds counted_;
  std::uint32_t sent_ = 0;
  bool redirected_ = false;
  /// The last of the Mails that were sent, oldest first.
  std::deque<Unread> unread_;
  std::size_t unread_fds_ = 0;
  std::size_t stale_fds_ = 0;
};

}  // namespace tensorheap::detail
