#include "service/reply_receiver.hpp"

namespace tensorheap::detail {

Result<std::shared_ptr<ReplyReceiver>> ReplyReceiver::open(const std::shared_ptr<Session>& session,
                                                           std::string_view name,
                                                           const SubscribeOptions& options) {
  TH_ASSIGN(Place place, enter_as({TENSORHEAP__V1__CHANNEL__REPLIES}, session, name, options));
  auto receiver = std::make_shared<ReplyReceiver>(std::move(place), options);
  TH_TRY(receiver->start());
  return receiver;
}

ReplyReceiver::ReplyReceiver(Place place, const SubscribeOptions& options)
    : SubscriberState(std::move(place), options) {
  endless_ = keeps_fenced_ = true;
}

std::optional<ReplyReceiver::Answer> ReplyReceiver::next() {
  const Lock lock(mutex_);
  if (closed_) return std::nullopt;
  if (has_updates()) std::ignore = apply_updates();
  stuck_ = false;
  for (std::size_t index = 0; index < links_.size(); ++index) {
    const std::shared_ptr<LinkReceiver>& link = links_[index];
    const std::uint64_t worker = link->end.peer_id;
    // Before looking at the queue, since the worker says so only after its last reply.
    const bool over = link->over();
    const Result<Loan*> taken = take_from(link);
    if (taken && *taken != nullptr) {
      return Answer{worker, (*taken)->frame.sequence, Frame((*taken)->buffer.get(), *taken)};
    }
    if (!taken && !link->still_queued(free_loan())) {
      return Answer{worker, free_loan().frame.sequence, Failure(taken.error())};
    }
    if (!taken) {
      refusal_ = taken.error().message;
      stuck_ = true;
    } else if (over) {
      drop_link(index);
      return Answer{worker, std::nullopt, Frame()};
    }
  }
  return std::nullopt;
}

std::shared_ptr<LinkReceiver> ReplyReceiver::only_link() {
  const Lock lock(mutex_);
  return one_plain_link_ && !stuck_ ? links_.front() : nullptr;
}

ReplyReceiver::Kept ReplyReceiver::kept() {
  const Lock lock(mutex_);
  collect_fences();
  gone_back_ = received_ - held_ - fenced_.size();
  return {held_, fenced_.size()};
}

bool ReplyReceiver::look_at_sockets() {
  const Lock lock(mutex_);
  const std::uint32_t before = changes_;
  if (!closed_) read_sockets();
  return changes_ != before;
}

void ReplyReceiver::watch(WatchList& list) {
  const Lock lock(mutex_);
  collect_fences();
  if (stuck_) list.look_again_in(descriptor_retry);
  for (const auto& link : links_) link->arm(list, true);
  for (const Loan* loan : fenced_) list.add(loan->return_fence.fd());
}

}  // namespace tensorheap::detail
