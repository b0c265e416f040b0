// CallerState: a call's way to a worker, and its answer's way back.
#include "layout/need_fields.hpp"
#include "service/caller_state.hpp"

namespace tensorheap::detail {
namespace {

/// "dma_buf=true, stride_alignment=64"
std::string as_options(const Needs& needs) {
  std::vector<std::string> parts;
  if (!needs.heaps.empty()) parts.push_back(concat("heaps=", quote(join(needs.heaps))));
  const Needs none;
  for_each_field(need_fields, [&]<typename Row>(const Row& field) {
    if (field.in(needs) == field.in(none)) return;
    const auto value = static_cast<std::uint64_t>(field.in(needs));
    std::string text = Row::is_flag ? "true" : concat(value);
    if constexpr (Row::is_choice) {
      if (value < field.type.names.size())
        text = quote(field.type.names[static_cast<std::size_t>(value)]);
    }
    parts.push_back(concat(field.name, '=', text));
  });
  return join(parts);
}

}  // namespace

void CallerState::progress() {
  if (!catch_up() && closed_) return;
  if (replies_->has_news()) take_answers();
  if (workers_.all().size() > 1 && !in_flight_.empty()) move_to_free_workers();
  if (waiting_ > 0) dispatch_waiting();
}

[[gnu::noinline]] void CallerState::dispatch_waiting() {
  // A call may end here, and so leave the list.
  for (std::size_t index = 0; waiting_ > 0 && index < in_flight_.size();) {
    Call& call = *in_flight_[index];
    if (call.worker == nullptr) dispatch(call);
    if (index < in_flight_.size() && in_flight_[index] == &call) ++index;
  }
}

[[gnu::flatten, gnu::noinline]] void CallerState::take_answers() {
  // The bound is against a worker that never stops.
  for (std::uint32_t count = 0; count < abi::max_queue_capacity; ++count) {
    auto answer = replies_->next();
    if (!answer) return;
    const auto worker = std::ranges::find(workers_.all(), answer->worker, [](const auto& member) {
      return member.link->end().peer_id;
    });
    LinkSender* const link = worker != workers_.all().end() ? worker->link : nullptr;
    const auto call = std::ranges::find_if(in_flight_, [&](const Call* one) {
      return link != nullptr && one->worker == link && one->request.sequence == answer->call;
    });
    if (link != nullptr && !answer->call) {
      lose_worker(*link);
    } else if (call != in_flight_.end()) {
      const FrameCopy& request = (*call)->request;
      if (answer->outcome) {
        answer->outcome->loan_->frame.extras.assign(
            request.extras.origin().value_or(OriginView{name, epoch_, request.sequence}), {});
      }
      const bool returned =
          answer->outcome && (answer->outcome->loan_->frame.marks & abi::request_returned) != 0;
      if (returned && link->seems_queued(request.position) && link->lent(request.slot) > 0) {
        link->take_back_unread(request.slot, request.position);
      } else if (pool_[request.slot].loan != nullptr) {
        // At once, since its memory is another publisher's.
        link->collect();
      }
      end_call_with(**call, std::move(answer->outcome));
    }
    if (!replies_->has_news()) return;
  }
}

void CallerState::end_call_with(Call& call, Result<Frame>&& outcome) {
  if (call.worker == nullptr) --waiting_;
  std::erase(in_flight_, &call);
  report_in_flight();
  pool_.release(call.request.slot);
  if (call.abandoned) {
    free_calls_.push_back(&call);
  } else {
    call.outcome = std::move(outcome);
    call.ended = call.unseen = true;
    ++unseen_;
  }
  if (has_waiters()) ++changes_;
  if (futex_sleepers_ > 0) replies_->wake_sleepers();
}

bool CallerState::accepts(LinkSender& worker, const Call& call) const {
  const std::optional<Layout>& expected = worker.end().layout;
  return worker.served() && worker.suits(call.request.slot) &&
         (!expected || matches(pool_[call.request.slot].buffer->description().layout, *expected));
}

[[gnu::noinline]] std::optional<Error> CallerState::objection(LinkSender& worker,
                                                              const Call& call) const {
  const FramePool::Slot& slot = pool_[call.request.slot];
  const Description& buffer = slot.buffer->description();
  if (const auto& expected = worker.end().layout; expected && !matches(buffer.layout, *expected)) {
    return fail(Code::layout_mismatch, "the service ", quote(name), " takes ", to_string(*expected),
                ", and not ", to_string(buffer.layout))
        .value();
  }
  const std::optional<std::string> need = worker.unmet_need(buffer);
  if (!need) return std::nullopt;
  return fail(Code::conflict, "the service ", quote(name), " needs ", *need, ", unlike this ",
              call.lends_frame ? "frame" : "buffer", " from ", printable(buffer.heap), ". ",
              call.lends_frame ? "Subscribe to its stream" : "Allocate it",
              " with the service's devices, or with its needs: ", as_options(worker.terms().needs))
      .value();
}

void CallerState::dispatch(Call& call) {
  workers_.collect();
  Members::Member* worker =
      workers_.choose([&](LinkSender& link) { return link.has_room(0) && accepts(link, call); });
  if (worker != nullptr) return hand_over(call, *worker);
  refuse_if_hopeless(call);
}

[[gnu::noinline]] void CallerState::refuse_if_hopeless(Call& call) {
  std::optional<Error> refusal;
  for (const Members::Member& member : workers_.all()) {
    if (!member.link->served()) continue;
    refusal = objection(*member.link, call);
    if (!refusal) return;
  }
  if (!refusal && workers_.all().empty() && session_->lost())
    refusal = session_->fail_lost().value();
  if (refusal) end_call_with(call, Failure(*refusal));
}

void CallerState::hand_over(Call& call, Members::Member& worker) {
  FrameCopy& request = call.request;
  request.position = worker.link->position();
  workers_.give(worker, request.sequence);
  const int fence = request.fenced ? pool_.fence_of(request.sequence) : -1;
  if (!worker.link->hand_over(request.header(), request.body(), fence).value_or(false)) return;
  call.worker = worker.link;
  --waiting_;
}

CallerState::Call* CallerState::oldest_queued(const LinkSender& worker) const {
  const auto call = std::ranges::find_if(in_flight_, [&](const Call* one) {
    return one->worker == &worker && one->request.position == worker.head();
  });
  return call != in_flight_.end() ? *call : nullptr;
}

[[gnu::noinline]] void CallerState::move_to_free_workers() {
  const auto is_possible = [this](const Members::Move& move) {
    const Call* call = oldest_queued(*move.from->link);
    return call != nullptr && accepts(*move.to->link, *call);
  };
  workers_.collect();
  for (std::size_t moves = 0; moves < workers_.all().size(); ++moves) {
    const auto move = workers_.find_move(is_possible);
    if (!move) return;
    Call& call = *oldest_queued(*move->from->link);
    if (!move->from->link->take_oldest_back()) continue;
    call.worker = nullptr;
    ++waiting_;
    if (call.abandoned) {
      end_call_with(call, Frame());
    } else {
      hand_over(call, *move->to);
    }
  }
}

void CallerState::link_joins(LinkSender& link) {
  epoch_ = link.end().epoch;
  workers_.add(link);
}

void CallerState::link_leaves(LinkSender& link) {
  // It may have answered just before it died.
  take_answers();
  if (workers_.find(link) != nullptr) lose_worker(link);
}

[[gnu::noinline]] void CallerState::lose_worker(LinkSender& worker) {
  worker.collect();
  const std::uint64_t first_unreceived = worker.head();
  while (worker.queued() > 0 && !worker.broken()) std::ignore = worker.take_oldest_back();
  workers_.remove(worker);
  for (Call* call : std::vector(in_flight_)) {
    if (call->worker != &worker) continue;
    call->worker = nullptr;
    ++waiting_;
    const bool received = call->request.position < first_unreceived;
    const bool second_death = received && (call->request.marks & abi::redelivered) != 0;
    if (received) call->request.marks = abi::redelivered;
    if (second_death) ++counters_->lost;
    if (second_death || call->abandoned) {
      end_call_with(*call, fail(Code::request_failed, "two workers of ", quote(name),
                                " died holding the request, so it was given to no third. The last "
                                "was ",
                                worker.end().peer));
    }
  }
  ++changes_;
  if (futex_sleepers_ > 0) replies_->wake_sleepers();
}

void CallerState::mark_needed(std::vector<bool>& slots) const {
  for (const Call* call : in_flight_) slots[call->request.slot] = true;
}

[[gnu::noinline]] std::string CallerState::whereabouts(const Call& call) {
  const std::string& trouble = replies_->trouble();
  if (call.worker != nullptr) {
    LinkSender& worker = *call.worker;
    worker.collect();
    const bool queued = worker.seems_queued(call.request.position);
    return concat("the worker ", worker.end().peer,
                  queued ? " has not received the request yet" : " has the request");
  }
  if (!workers_.all().empty()) {
    return "its workers hold all that they may of this caller's, or cannot be sent descriptors";
  }
  if (!trouble.empty()) return "it has no worker that can serve this caller: " + trouble;
  return "it has no worker. See `tensorheap streams`";
}

}  // namespace tensorheap::detail
