#pragma once

#include "link/ring.hpp"
#include "session/updates.hpp"
#include "stream/loan.hpp"
#include "stream/waiting.hpp"

namespace tensorheap::detail {

/// A subscriber's end of one link. It trusts nothing that the publisher writes or sends.
class LinkReceiver {
 public:
  explicit LinkReceiver(LinkEnd link)
      : end(std::move(link)), ring(end.mapping.data(), end.capacity) {}
  LinkReceiver(const LinkReceiver&) = delete;
  LinkReceiver& operator=(const LinkReceiver&) = delete;
  ~LinkReceiver() { forget_buffers(); }

  LinkEnd end;
  RingReceiver ring;

  /// Fills in the loan's frame, block and fence. False if no frame is waiting. After
  /// Code::out_of_fds the frame is still in the queue.
  [[nodiscard]] Result<bool> take(Loan& loan);
  void give_back(Loan& loan);
  /// Reads all that is in the socket. That is safe at any time: a slot changes only while it is
  /// not on loan.
  [[nodiscard]] Result<> read_mail();

  /// The publisher will send nothing more.
  [[nodiscard]] bool over() const {
    return hung_up_ || ring.link().publisher_status.load() != abi::publishing;
  }
  [[nodiscard]] bool finished() const { return ring.link().publisher_status == abi::finished; }
  void forget_buffers();

 private:
  void open_mail(const wire::Mail& mail, std::span<UniqueFd> fds);
  [[nodiscard]] Result<> introduce(const wire::Introduction& entry, std::span<UniqueFd>& fds);
  void retire(std::uint32_t slot);
  void wake_sender() const {
    if (ring.sender_waits()) [[unlikely]] {
      ping(end.socket.get());
    }
  }

  std::vector<std::shared_ptr<MappedBuffer>> slots_;
  /// By queue position.
  std::map<std::uint64_t, UniqueFd> fences_;
  std::uint32_t mail_read_ = 0;
  bool hung_up_ = false;
  /// Why a buffer that was introduced is not there.
  std::optional<Error> trouble_;
};

}  // namespace tensorheap::detail
