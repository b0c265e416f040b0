#pragma once

#include <set>

#include "stream/endpoint.hpp"
#include "stream/link_sender.hpp"
#include "tensorheap/publisher.hpp"

namespace tensorheap::detail {

class PublisherState : public Endpoint, public std::enable_shared_from_this<PublisherState> {
 public:
  /// `pool` has the ids of `options.pool`.
  [[nodiscard]] static Result<std::shared_ptr<PublisherState>> open(
      const std::shared_ptr<Session>& session, std::string_view name, const Layout& layout,
      const PublishOptions& options, const std::vector<std::string>& pool);
  PublisherState(const Place& place, Layout layout, const PublishOptions& options);

  [[nodiscard]] Result<OutgoingFrame> acquire(Timeout timeout);
  [[nodiscard]] Result<OutgoingFrame> try_acquire();
  [[nodiscard]] Result<std::uint64_t> forward(Frame& frame, const SendOptions& options,
                                              Timeout timeout);
  [[nodiscard]] Result<int> fd();
  [[nodiscard]] std::size_t subscribers();
  [[nodiscard]] Result<> wait_for_subscribers(std::size_t count, Timeout timeout);
  void finish() { end(abi::finished); }
  void close() override { end(abi::gone); }

  // For an acquired frame. After the last of them has gone, a closed publisher is destroyed.
  [[nodiscard]] Result<std::uint64_t> send(std::uint32_t slot, const SendOptions& options);
  void give_up(std::uint32_t slot);

 private:
  using Lock = std::unique_lock<SpinLock>;

  // These need `mutex_`.

  /// Fails if the publisher is closed, and takes in the daemon's news.
  [[nodiscard]] Result<> catch_up() {
    if (closed_ || has_news()) [[unlikely]] {
      return read_news();
    }
    return {};
  }
  [[nodiscard]] Result<> read_news();
  void drop_outlets(const std::function<bool(const LinkSender&)>& gone);
  void collect_all();
  void tidy() {
    if (!slots_.retired.empty() || slots_.depleted) [[unlikely]] {
      report_losses();
    }
  }
  void report_losses();

  /// The first lossless subscriber that could not take one more frame, or null.
  [[nodiscard]] LinkSender* full_outlet();
  /// Whether a frame can be acquired now. It is then slots_.next_free().
  [[nodiscard]] Result<bool> can_acquire();
  [[nodiscard]] OutgoingFrame take_free();
  void end_acquisition(std::uint32_t slot) {
    --acquired_;
    slots_.release(slot);
    if (std::exchange(armed_, false)) [[unlikely]] {
      doorbell_->ring();
    }
  }
  [[nodiscard]] std::string obstacle();
  [[nodiscard]] std::size_t count_subscribers() const;
  [[nodiscard]] Result<> wait_until(Lock& lock, Timeout timeout,
                                    const std::function<Result<bool>()>& ready);
  [[nodiscard]] Result<> open_doorbell();
  [[nodiscard]] Result<> arm();

  [[nodiscard]] Result<> check_sendable(const MappedBuffer& block,
                                        const SendOptions& options) const;
  [[nodiscard]] Result<std::uint64_t> offer(std::uint32_t slot, const SendOptions& options);
  void count_frame(std::int64_t now_ns);
  [[nodiscard]] Result<> register_source(Lock& lock, const SubscriberState& source);
  void end(abi::PublisherStatus status);

  const Layout layout_;
  const std::uint32_t hold_;
  const bool fixed_;
  const bool forward_only_;
  abi::PublisherCounters* counters_;
  Slots slots_;
  std::vector<std::unique_ptr<LinkSender>> outlets_;
  /// Each holds a reference until it signals: the fences that frames were sent with, and the return
  /// fences of subscribers that have left a fixed pool.
  std::vector<std::pair<std::uint32_t, UniqueFd>> fenced_slots_;
  /// Subscribers whose frames the daemon knows to come through here.
  std::set<std::uint64_t> sources_;
  std::uint32_t acquired_ = 0;
  std::uint64_t sequence_ = 0;
  std::int64_t marked_ns_ = 0;
  std::int64_t renewal_asked_ns_ = 0;
  /// Someone waits for the doorbell, so a frame that is sent or given up here must ring it.
  bool armed_ = false;
  /// After close(), while frames are out.
  std::shared_ptr<PublisherState> self_;
};

}  // namespace tensorheap::detail
