// What a client tells the daemon without waiting for an answer: releases, closes and the like. A
// client has no thread to send them later, so when the socket is full they go to shared memory.
#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <vector>

#include "link/abi.hpp"
#include "os/deadline.hpp"

namespace tensorheap::detail {

/// For any thread.
class Notices {
 public:
  /// All are borrowed. `ring` is null if the daemon that made the page had none.
  void connect(int socket, const abi::ClientPage& page, abi::NoticeRing* ring);

  /// `notices` are from abi::pack_notice().
  void post(std::span<const std::uint64_t> notices);
  void post(abi::Notice kind, std::span<const std::uint64_t> ids);
  /// Waits until the daemon can see all that was posted.
  [[nodiscard]] Result<> flush(const Deadline& until);

 private:
  // These need `mutex_`. Each is true if it has emptied the backlog.
  bool deliver();
  bool send_by_socket();
  bool append_to_ring();

  [[nodiscard]] bool send_note(std::size_t count);
  /// Lowers `count` to how many it took.
  [[nodiscard]] bool send_note_of_revision_0(std::size_t& count);

  int socket_ = -1;
  const abi::ClientPage* page_ = nullptr;
  abi::NoticeRing* ring_ = nullptr;
  std::mutex mutex_;
  /// Packed notices for which there was no room yet, oldest first.
  std::vector<std::uint64_t> backlog_;
  std::atomic<bool> congested_ = false;
};

}  // namespace tensorheap::detail
