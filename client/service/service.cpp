// A worker: receiving requests, and answering them.
#include "service/service_state.hpp"
#include "stream/process_endpoints.hpp"

namespace tensorheap {
namespace detail {

Result<std::shared_ptr<ServiceState>> ServiceState::open(const std::shared_ptr<Session>& session,
                                                         std::string_view name, const Layout& reply,
                                                         const ServeOptions& options) {
  TH_TRY(session->check_daemon_knows("services"));
  if (options.hold < 1 || options.hold > abi::max_hold) {
    return fail(Code::invalid_argument, "a worker's hold must be from 1 to ", abi::max_hold,
                ", not ", options.hold);
  }
  TH_ASSIGN(auto replies, ReplySender::open(session, name, reply,
                                            {.hold = options.hold,
                                             .wait = options.wait,
                                             .heap = options.reply_heap,
                                             .shared = true}));
  // Each queue is as deep as its caller needs.
  const SubscribeOptions requests{.policy = Policy::lossless,
                                  .depth = 1,
                                  .hold = options.hold,
                                  .wait = options.wait,
                                  .layout = options.request,
                                  .heap = options.heap,
                                  .devices = options.devices,
                                  .needs = options.needs};
  auto place = enter_as({TENSORHEAP__V1__CHANNEL__REQUESTS, replies->id}, session, name, requests);
  if (!place) {
    replies->close();
    return Failure(place.error());
  }
  auto state = std::make_shared<ServiceState>(std::move(*place), requests, std::move(replies));
  TH_TRY(state->start());
  add_process_endpoint(state);
  return state;
}

ServiceState::ServiceState(Place place, const SubscribeOptions& options,
                           std::shared_ptr<ReplySender> replies)
    : SubscriberState(std::move(place), options),
      replies_(std::move(replies)),
      expected_(options.layout) {
  endless_ = is_member_ = is_worker_ = true;
}

void ServiceState::close() {
  // This first, since it is what tells the callers to turn to another worker.
  replies_->close();
  SubscriberState::close();
}

Result<> ServiceState::apply_updates() {
  Result<> applied = SubscriberState::apply_updates();
  replies_->keep_up();
  return applied;
}

bool ServiceState::passes_over(LinkReceiver& link, Loan& loan, const Error& why) {
  // What one caller does wrong fails its own call, and never the worker.
  replies_->let_go(key_of(link, loan), why.message);
  return true;
}

bool ServiceState::admit(LinkReceiver& link, Loan& loan) {
  const Layout& layout = loan.buffer->description().layout;
  const bool as_expected = !expected_ || matches(layout, *expected_);
  if (as_expected && !link.over()) {
    loan.owes_answer = true;
    return true;
  }
  link.give_back(loan);
  if (!as_expected) replies_->let_go(key_of(link, loan), "it cannot take " + to_string(layout));
  loan.buffer.reset();
  return false;
}

Result<ServiceState*> ServiceState::owner_of(const Frame& request) {
  TH_TRY(check_handle(request.block_, "the request"));
  if (!request.loan_->owes_answer) return fail(Code::invalid_argument, "the frame is no request");
  return static_cast<ServiceState*>(&request.loan_->subscriber);
}

Result<OutgoingFrame> ServiceState::acquire_reply(const Frame& request, Timeout timeout) {
  TH_ASSIGN(ServiceState* const service, owner_of(request));
  const Loan& loan = *request.loan_;
  return service->replies_->acquire_for(key_of(*loan.link, loan), loan.frame.timestamp, timeout);
}

Result<> ServiceState::fail_request(Frame& request, std::string_view why) {
  TH_ASSIGN(ServiceState* const service, owner_of(request));
  Loan& loan = *request.loan_;
  TH_TRY(service->replies_->check_unanswered(key_of(*loan.link, loan)));
  request.loan_ = nullptr;
  request.block_ = nullptr;
  service->end_request(loan, why);
  return {};
}

[[gnu::flatten]] void ServiceState::end_request(Loan& loan, std::optional<std::string_view> why) {
  // Giving back its last loan destroys a service that is closed.
  const std::shared_ptr<ReplySender> replies = replies_;
  const ReplySender::Key key = key_of(*loan.link, loan);
  loan.owes_answer = false;
  // A view in some variable must not keep the caller from its own memory. A call of another service
  // does, since that worker is still at work on it.
  const std::uint64_t references = loan.references;
  const bool goes_back = references < Loan::of_call;
  const bool plainly = !loan.return_fence && !loan.spoiled;
  if (goes_back && references > 1) give_back_despite_views(loan);
  loan.release();
  replies->let_go(key, why, goes_back && plainly);
}

[[gnu::noinline]] void ServiceState::give_back_despite_views(Loan& loan) {
  Lock lock(mutex_);
  Loan& stand_in = free_loan();
  free_loans_.pop_back();
  stand_in.link = loan.link;
  stand_in.frame.slot = loan.frame.slot;
  stand_in.return_fence = std::exchange(loan.return_fence, {});
  stand_in.given = std::exchange(loan.given, false);
  stand_in.spoiled = std::exchange(loan.spoiled, false);
  stand_in.held = std::exchange(loan.held, false);
  end_hold(loan);
  loan.only_mapped = true;
  lock.unlock();
  give_back(stand_in);
}

}  // namespace detail

[[gnu::flatten]] Result<OutgoingFrame> ServiceRequest::acquire_reply(Timeout timeout) {
  return detail::ServiceState::acquire_reply(*this, timeout);
}

Result<> ServiceRequest::reply(std::span<const Array> arrays, const SendOptions& options,
                               Timeout timeout) {
  TH_ASSIGN(OutgoingFrame frame, acquire_reply(timeout));
  TH_TRY(frame.fill(arrays));
  // The request's own may be among them, and it is released next.
  std::array<std::byte, max_metadata_size> metadata{};
  SendOptions kept{.used = options.used, .timestamp = options.timestamp, .fence = options.fence};
  kept.metadata = options.metadata;
  TH_TRY(detail::PublisherState::check_sendable(*mapped_of(frame), kept));
  std::ranges::copy(options.metadata, metadata.begin());
  kept.metadata = std::span(metadata).first(options.metadata.size());
  // A fence may be the request's own too, and a device may read the request until it signals.
  if (options.fence >= 0) {
    TH_TRY(frame.send(kept));
    release(duplicate(options.fence).value_or(UniqueFd()));
    return {};
  }
  release();
  TH_TRY(frame.send(kept));
  return {};
}

Result<> ServiceRequest::fail(std::string_view why) {
  return detail::ServiceState::fail_request(*this, why);
}

Service& Service::operator=(Service&& other) noexcept {
  if (this != &other) detail::drop_handle(state_);
  state_.swap(other.state_);
  return *this;
}

Service::~Service() { detail::drop_handle(state_); }

[[gnu::flatten]] Result<ServiceRequest> Service::receive(Timeout timeout) {
  TH_TRY(detail::check_handle(state_.get(), "the service"));
  TH_ASSIGN(Frame frame, state_->receive(timeout));
  return ServiceRequest(std::move(frame));
}

[[gnu::flatten]] Result<ServiceRequest> Service::try_receive() {
  TH_TRY(detail::check_handle(state_.get(), "the service"));
  TH_ASSIGN(Frame frame, state_->try_receive());
  return ServiceRequest(std::move(frame));
}

Result<std::vector<ServiceRequest>> Service::receive_batch(std::size_t most, Timeout linger,
                                                           Timeout timeout) {
  TH_TRY(detail::check_handle(state_.get(), "the service"));
  TH_ASSIGN(std::vector<Frame> frames, state_->receive_batch(most, linger, timeout));
  std::vector<ServiceRequest> requests;
  requests.reserve(frames.size());
  for (Frame& frame : frames) requests.push_back(ServiceRequest(std::move(frame)));
  return requests;
}

ServiceRequest Service::try_receive_more() {
  if (!detail::check_handle(state_.get(), "the service")) return {};
  return ServiceRequest(state_->try_receive_more());
}

bool Service::batch_is_over() const {
  return !detail::check_handle(state_.get(), "the service") || state_->batch_is_over();
}

Result<int> Service::fd() {
  TH_TRY(detail::check_handle(state_.get(), "the service"));
  return state_->fd();
}

bool Service::at_hold_limit() const {
  return detail::check_handle(state_.get(), "the service") && state_->at_hold_limit();
}

const std::string& Service::name() const {
  static const std::string none;
  return state_ ? state_->name : none;
}

const Layout& Service::reply_layout() const {
  static const Layout none;
  return state_ ? state_->reply_layout() : none;
}

void Service::close() { detail::close_handle(state_); }

}  // namespace tensorheap
