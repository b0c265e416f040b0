// PublisherState: sending buffers that belong to the program, and not to the pool.
#include "buffer/buffer_table.hpp"
#include "stream/process_endpoints.hpp"
#include "stream/publisher_state.hpp"

namespace tensorheap::detail {

Result<const std::shared_ptr<MappedBuffer>*> PublisherState::lendable(const Buffer& buffer) {
  struct Copy final : Attachment {
    explicit Copy(std::shared_ptr<MappedBuffer> copy) : memory(std::move(copy)) {}
    ~Copy() override {
      memory->retired = true;
      ++retired_buffers;
      retire_everywhere();
    }
    const std::shared_ptr<MappedBuffer> memory;
  };
  MappedBuffer* const mapped = mapped_of(buffer);
  TH_TRY(check_buffer(mapped));
  static constexpr char key = 0;
  const auto make = [&buffer]() -> Result<std::unique_ptr<Attachment>> {
    TH_ASSIGN(auto copy, BufferTable::lendable_copy(buffer));
    return std::make_unique<Copy>(std::move(copy));
  };
  TH_ASSIGN(const Attachment* const copy, mapped->attachment(&key, make));
  return &static_cast<const Copy*>(copy)->memory;
}

void PublisherState::retire_everywhere() {
  for (const auto& endpoint : process_endpoints()) {
    const auto lender = std::dynamic_pointer_cast<PublisherState>(endpoint.lock());
    if (!lender) continue;
    // One that is locked sees to it in its next call or wait.
    const Lock lock(lender->mutex_, std::try_to_lock);
    if (!lock || lender->closed_ || !lender->lends_) continue;
    lender->pass_on_returns();
    lender->end_frame_call();
  }
}

Result<std::uint64_t> PublisherState::lend(const Buffer& buffer, const SendOptions& options,
                                           Timeout timeout) {
  TH_ASSIGN(const auto* const copy, lendable(buffer));
  const std::shared_ptr<MappedBuffer>& memory = *copy;
  TH_TRY(check_sendable(*memory, options));
  if (!matches(buffer.bounds(), layout_)) {
    return fail(Code::layout_mismatch, "cannot lend ", to_string(buffer.bounds()), " to ",
                quote(name), ", which carries ", to_string(layout_));
  }
  // A given pool's slots are all its driver's.
  if (pool_.is_given()) {
    return fail(Code::invalid_argument, "the stream ", quote(name),
                " has a given pool, so it cannot lend. Acquire the buffer and send it");
  }
  if (options.fence < 0) TH_TRY(mapped_of(buffer)->finish_work());
  TH_TRY(mapped_of(buffer)->end_all());

  Lock lock(mutex_);
  lends_ = true;
  const auto attempt = [&]() -> Result<std::optional<std::uint32_t>> {
    TH_ASSIGN(const bool back, is_back(memory, false));
    if (!back) {
      return fail(Code::busy, "buffer ", buffer.id(), " is still on loan. Take it back first");
    }
    for (const auto& link : links_) {
      const auto need = link->served() ? link->unmet_need(memory->description()) : std::nullopt;
      if (!need) continue;
      return fail(Code::conflict, "cannot lend buffer ", buffer.id(), ": the subscriber ",
                  link->end().peer, " needs ", *need, ". Send a copy");
    }
    if (const auto need = memory->description().unmet(pool_.needs())) {
      return fail(Code::conflict, "cannot lend buffer ", buffer.id(), ": the publisher of ",
                  quote(name), ", or someone whom its frames are forwarded to, needs ", *need,
                  ". Send a copy");
    }
    return can_forward(memory, false);
  };
  const auto send = [&]() -> Result<std::uint64_t> {
    TH_ASSIGN(const std::uint32_t slot, await_slot(lock, "lend", timeout, timeout, attempt));
    pool_.mark_own(slot);
    auto sequence = offer(slot, options);
    pool_.release(slot);
    return sequence;
  };
  auto sequence = send();
  end_call(lock);
  return sequence;
}

Result<bool> PublisherState::is_back(const std::shared_ptr<MappedBuffer>& buffer,
                                     bool drop_queued) {
  TH_TRY(catch_up());
  pass_on_returns();
  const auto slot = pool_.find(buffer);
  if (!slot) return true;
  for (const auto& link : links_) {
    std::uint64_t age = 0;
    while (age < link->queued() && link->queued_slot(age) != slot) ++age;
    for (auto excess = link->queued() - age;
         drop_queued && !link->lossless() && excess > 0 && link->queued() > age; --excess) {
      link->drop_oldest();
    }
  }
  if (!pool_[*slot].spoiled) return pool_[*slot].references == 0;
  return fail(Code::busy, "buffer ", buffer->description().id, " may still be read by subscribers ",
              "of a stage that has died or left. Do not write to it again");
}

Result<> PublisherState::take_back(const Buffer& buffer, const TakeBackOptions& options) {
  TH_ASSIGN(const auto* const memory, lendable(buffer));
  Lock lock(mutex_);
  TH_TRY(catch_up());
  // The deadline borrows from it, and another thread may close the publisher.
  const std::shared_ptr<Session> session = session_;
  const Deadline deadline = session->deadline(options.timeout);
  const auto attempt = [&] { return is_back(*memory, options.drop_queued); };
  Result<bool> back = attempt();
  if (back && !*back) {
    ++taking_back_;
    back = wait(lock, options.timeout, attempt);
    --taking_back_;
  }
  if (!back && back.error().code == Code::timeout) {
    const auto slot = pool_.find(*memory);
    std::vector<std::string> holders;
    for (const auto& link : links_) {
      if (slot && link->lent(*slot) > 0) holders.push_back(link->end().peer);
    }
    back = fail(
        Code::timeout, "buffer ", buffer.id(), " has not come back in ",
        human_time(options.timeout), ": ",
        holders.empty() ? "it is retained, or waits for a fence" : "it is with " + join(holders));
  }
  end_call(lock);
  if (lock) lock.unlock();
  TH_TRY(back);
  Result<> idle = (*memory)->memory().await_devices(true, deadline);
  if (idle || idle.error().code != Code::timeout) return idle;
  return fail(Code::timeout, "a device is still using buffer ", buffer.id(), " after ",
              human_time(options.timeout), ", by the dma-buf's own fence");
}

}  // namespace tensorheap::detail
