#pragma once

#include "service/reply_sender.hpp"
#include "stream/subscriber_state.hpp"
#include "tensorheap/service.hpp"

namespace tensorheap::detail {

/// What is behind a Service: a member of the lossless group that reads the callers' requests, with
/// a ReplySender. Its own lock comes before the ReplySender's.
class ServiceState final : public SubscriberState {
 public:
  [[nodiscard]] static Result<std::shared_ptr<ServiceState>> open(
      const std::shared_ptr<Session>& session, std::string_view name, const Layout& reply,
      const ServeOptions& options);
  ServiceState(Place place, const SubscribeOptions& options, std::shared_ptr<ReplySender> replies);

  [[nodiscard]] const Layout& reply_layout() const { return replies_->layout(); }
  void close() override;

  [[nodiscard]] static Result<OutgoingFrame> acquire_reply(const Frame& request, Timeout timeout);
  [[nodiscard]] static Result<> fail_request(Frame& request, std::string_view why);
  void release_request(Loan& loan) override { end_request(loan, std::nullopt); }

 private:
  [[nodiscard]] static Result<ServiceState*> owner_of(const Frame& request);
  [[nodiscard]] static ReplySender::Key key_of(const LinkReceiver& link, const Loan& loan) {
    return {link.end.peer_id, loan.frame.sequence};
  }
  void end_request(Loan& loan, std::optional<std::string_view> why);
  void give_back_despite_views(Loan& loan);
  [[nodiscard]] bool passes_over(LinkReceiver& link, Loan& loan, const Error& why) override;
  [[nodiscard]] bool admit(LinkReceiver& link, Loan& loan) override;
  [[nodiscard]] Result<> apply_updates() override;

  const std::shared_ptr<ReplySender> replies_;
  const std::optional<Layout> expected_;
};

}  // namespace tensorheap::detail
