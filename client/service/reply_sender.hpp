#pragma once

#include "stream/publisher_state.hpp"

namespace tensorheap::detail {

/// A worker's way back: a publisher whose every frame goes to one caller. It sees to it that each
/// request is answered once.
class ReplySender final : public PublisherState {
 public:
  /// Names a request.
  struct Key {
    /// As LinkEnd::peer_id.
    std::uint64_t caller = 0;
    std::uint64_t call = 0;
    bool operator==(const Key&) const = default;
  };

  [[nodiscard]] static Result<std::shared_ptr<ReplySender>> open(
      const std::shared_ptr<Session>& session, std::string_view name, const Layout& layout,
      const PublishOptions& options);
  ReplySender(const Place& place, const Layout& layout, const PublishOptions& options);

  /// `timestamp` is the request's, and by default the reply's.
  [[nodiscard]] Result<OutgoingFrame> acquire_for(Key key, std::int64_t timestamp, Timeout timeout);
  [[nodiscard]] Result<> check_unanswered(Key key);
  /// The request's handle is gone. Unless it is answered, its call fails: at once if there is a
  /// `why`, and else when no reply is left that could be sent.
  void let_go(Key key, std::optional<std::string_view> why, bool returned = false);
  /// Takes in the daemon's updates, unless another thread is here already.
  void keep_up();

 private:
  /// A request for which a reply has been acquired.
  struct Debt {
    Key key;
    std::int64_t timestamp = 0;
    /// Its handle, and its acquired replies.
    std::uint32_t holders = 1;
    bool answered = false;
    /// See abi::request_returned.
    bool returned = false;
  };

  [[nodiscard]] Result<std::uint64_t> answer(std::uint32_t slot,
                                             const SendOptions& options) override;
  void leave_unanswered(std::uint32_t slot) override;
  /// It is served under its worker's lock, so it must not serve others, as a subscriber must not.
  [[nodiscard]] bool is_publisher() const override { return false; }

  [[nodiscard]] std::vector<Debt>::iterator debt_of(Key key) {
    return std::ranges::find(debts_, key, &Debt::key);
  }
  void drop_holder(std::vector<Debt>::iterator debt);
  /// Null if that caller has gone.
  [[nodiscard]] LinkSender* link_to(std::uint64_t caller);
  void count_answer(Key key, std::int64_t timestamp);
  void send_failure(Key key, std::string_view why);

  std::vector<Debt> debts_;
  /// By slot, for those that are acquired.
  std::vector<Key> keys_;
};

}  // namespace tensorheap::detail
