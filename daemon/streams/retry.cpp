#include "streams/retry.hpp"

#include "error/fail.hpp"
#include "os/deadline.hpp"
#include "streams/admission.hpp"
#include "streams/routing.hpp"

namespace tensorheap::daemon {
namespace {

constexpr std::int64_t between_losses_ns = 250'000'000;
constexpr int losses_in_a_burst = 4;
/// A process says nothing when it closes other files or releases a frame, and nor does a heap when
/// others free memory.
constexpr std::int64_t descriptor_poll_ns = 250'000'000;
constexpr std::int64_t heap_poll_ns = 1'000'000'000;

void poll_within(RetryState& retry, std::int64_t delay_ns) {
  const std::int64_t when = monotonic_ns() + delay_ns;
  retry.poll_ns = retry.poll_ns == 0 ? when : std::min(retry.poll_ns, when);
}

AdmissionRequest wants_of(const Ledger& ledger, const Endpoint& publisher) {
  const Topology topology(ledger);
  AdmissionRequest request;
  if (is_short(topology, publisher)) {
    request.required.refill = publisher.id();
    request.may_pause = pausable_viewers(topology, {&publisher}, {});
  }
  if (const state::Publisher& role = publisher.record.publisher();
      !role.lost().empty() && !role.finished()) {
    request.wishes.push_back({Wish::regain, {publisher.id(), 0}});
  }
  for (const Id id : ledger.client_of(publisher).endpoints) {
    if (contains(ledger.endpoint(id).record.subscriber().wants_forwards_to(), publisher.id())) {
      request.wishes.push_back({Wish::forward, {publisher.id(), id}});
    }
  }
  std::vector<Wish> for_fences;
  for (const Id id : audience_of(ledger, publisher)) {
    const Pair pair{publisher.id(), id};
    const Standing standing = topology.standing(pair);
    if (standing < Standing::served) request.wishes.push_back({Wish::serve, pair});
    if (standing == Standing::served && wants_room_for_fences(ledger.endpoint(id))) {
      for_fences.push_back({Wish::allow_fences, pair});
    }
  }
  std::ranges::copy(for_fences, std::back_inserter(request.wishes));
  return request;
}

class MeetWantsTask final : public Task<> {
 public:
  MeetWantsTask(Ledger& ledger, Id publisher)
      : ledger_(ledger), publisher_(publisher), admission_(ledger) {}

  Result<> plan(Reservation& reservation) override {
    Endpoint* publisher = ledger_.find_endpoint(publisher_);
    if (publisher == nullptr) return fail(Code::closed, "the publisher has gone");
    auto planned = admission_.plan(reservation, wants_of(ledger_, *publisher));
    if (!planned) retry_later(ledger_, *publisher, planned.error().code, reservation);
    return planned;
  }
  Result<> commit(Reservation& reservation) override { return admission_.commit(reservation); }

 private:
  Ledger& ledger_;
  Id publisher_;
  Admission admission_;
};

}  // namespace

void retry_now(Ledger& ledger, Endpoint& publisher) {
  publisher.retry.fresh = true;
  ledger.watchlists.wanting.insert(publisher.id());
}

void retry_all(Ledger& ledger) {
  for (const auto& [id, endpoint] : ledger.endpoints()) {
    if (endpoint.record.has_publisher()) retry_now(ledger, ledger.endpoint(id));
  }
}

void retry_after_loss(Ledger& ledger, Endpoint& publisher, std::int64_t now_ns) {
  retry_now(ledger, publisher);
  RetryState& retry = publisher.retry;
  if (std::exchange(retry.after_loss, true)) return;
  retry.not_before_ns = std::max(retry.not_before_ns + between_losses_ns,
                                 now_ns - (losses_in_a_burst - 1) * between_losses_ns);
}

void retry_later(Ledger& ledger, Endpoint& publisher, Code reason, const Reservation& tried,
                 std::size_t earlier) {
  ledger.watchlists.wanting.insert(publisher.id());
  RetryState& retry = publisher.retry;
  retry.needs_memory = retry.needs_memory || tried.ran_short();
  const auto turns = static_cast<std::int64_t>(earlier) + 1;
  if (reason == Code::out_of_fds || reason == Code::busy)
    poll_within(retry, turns * descriptor_poll_ns);
  if (reason == Code::system || tried.heap_failed()) poll_within(retry, turns * heap_poll_ns);
}

void retry_after_slow_task(Ledger& ledger) {
  // Not at once, or two streams that a heap keeps failing would take turns without a pause.
  for (const Id id : ledger.watchlists.wanting) {
    Endpoint* publisher = ledger.find_endpoint(id);
    if (publisher != nullptr && publisher->retry.needs_memory) {
      poll_within(publisher->retry, heap_poll_ns);
    }
  }
}

bool has_wants(const Ledger& ledger, const Endpoint& publisher) {
  const AdmissionRequest wants = wants_of(ledger, publisher);
  return wants.required.refill != 0 || !wants.wishes.empty();
}

TaskPtr<> meet_wants(Ledger& ledger, const Endpoint& publisher) {
  return std::make_unique<MeetWantsTask>(ledger, publisher.id());
}

}  // namespace tensorheap::daemon
