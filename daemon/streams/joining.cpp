#include "streams/joining.hpp"

#include "error/fail.hpp"
#include "layout/lengths.hpp"
#include "ledger/buffers.hpp"
#include "ledger/reuse.hpp"
#include "proto/convert.hpp"
#include "streams/admission.hpp"
#include "streams/drafts.hpp"
#include "streams/driver_loans.hpp"
#include "streams/events.hpp"
#include "streams/routing.hpp"
#include "streams/services.hpp"

namespace tensorheap::daemon {
namespace {

/// Holds the draft's place in its client's quotas, until Ledger::add() books it.
Result<> charge_draft(Ledger& ledger, Endpoint& draft) {
  draft.charge = {};
  auto charge = ledger.charge(ledger.client_of(draft).payer(), endpoint_usage(draft.record));
  if (!charge) {
    return fail(charge.error().code, "cannot add a ", role_of(draft), ": ", charge.error().message);
  }
  draft.charge = std::move(*charge);
  return {};
}

/// For the second endpoint of a worker or a caller, which is the request's newcomer.
void wish_for_service(const Ledger& ledger, AdmissionRequest& request) {
  const Topology topology(ledger, request.required);
  for (const Pair& pair : pairs_completed_by(topology, *request.required.newcomer)) {
    request.wishes.push_back({Wish::serve, pair});
  }
}

Result<std::uint32_t> free_counter_slot(const Ledger& ledger, const Client& client) {
  std::set<std::uint32_t> taken;
  for (const Id id : client.endpoints) {
    const state::Endpoint& record = ledger.endpoint(id).record;
    if (record.has_publisher()) taken.insert(record.publisher().counter_slot());
  }
  for (std::uint32_t slot = 0; slot < abi::max_publishers; ++slot) {
    if (!taken.contains(slot)) return slot;
  }
  return fail(Code::too_large, "a client can have at most ", abi::max_publishers, " publishers");
}

/// A buffer of fixed size matches a stream whose sizes vary, but its frames could not be resized.
bool has_same_bounds(const Layout& buffer, const Layout& stream) {
  return std::ranges::is_permutation(largest_lengths(buffer), largest_lengths(stream));
}

/// Frames have their buffer's layout, so a color that only the stream states would be lost.
bool has_stated_color(const Layout& buffer, const Layout& stream) {
  const auto* image = std::get_if<Image>(&stream);
  return image == nullptr || image->color == Color::unknown ||
         std::get<Image>(buffer).color == image->color;
}

class PublishTask final : public Task<Id> {
 public:
  PublishTask(Ledger& ledger, Endpoint draft, std::vector<std::string> given)
      : ledger_(ledger), draft_(std::move(draft)), given_(std::move(given)), admission_(ledger) {}

  Result<> plan(Reservation& reservation) override {
    const Client& client = ledger_.client_of(draft_);
    TH_TRY(charge_draft(ledger_, draft_));
    TH_TRY(check_place(ledger_, draft_));
    TH_ASSIGN(const std::uint32_t slot, free_counter_slot(ledger_, client));
    draft_.record.mutable_publisher()->set_counter_slot(slot);
    TH_TRY(find_given_pool(client));
    AdmissionRequest request{.required = {.newcomer = &draft_, .refill = draft_.id()}};
    if (draft_.record.channel() == v1::REQUESTS) {
      wish_for_service(ledger_, request);
      request.needs_one_wish = true;
    } else if (!draft_.in_service()) {
      for (const Id subscriber : audience_of(ledger_, draft_)) {
        request.wishes.push_back({Wish::serve, {draft_.id(), subscriber}});
        if (was_there_first(ledger_.endpoint(subscriber))) {
          request.vital.insert({draft_.id(), subscriber});
        }
      }
    }
    return admission_.plan(reservation, std::move(request));
  }

  Result<Id> commit(Reservation& reservation) override {
    const Id id = draft_.id();
    TH_TRY(admission_.commit(reservation, &draft_));
    Endpoint& publisher = ledger_.endpoint(id);
    if (const state::Publisher& role = publisher.record.publisher(); role.fixed()) {
      for (const Id given : role.pool()) {
        Buffer& buffer = ledger_.buffer(given);
        end_caching(ledger_, buffer);
        spoil(ledger_, buffer);
        buffer.record.set_pool_of(id);
        buffer.record.set_share_of(id);
        reconsider(ledger_, buffer);
      }
      send_when_free(ledger_, publisher, role.pool());
    }
    announce_joined(ledger_, publisher);
    return id;
  }

 private:
  /// Other publishers of this shared stream serve it, so one that cannot is the newcomer. But a
  /// pattern, or another user, must not be able to keep a publisher out.
  [[nodiscard]] bool was_there_first(const Endpoint& subscriber) const {
    return !subscriber.record.subscriber().pattern() &&
           ledger_.client_of(subscriber).uid() == ledger_.client_of(draft_).uid() &&
           !Topology(ledger_).sources_of(subscriber).empty();
  }

  Result<> find_given_pool(const Client& client) {
    state::Publisher& role = *draft_.record.mutable_publisher();
    const Layout layout = from_proto(draft_.record.layout());
    role.clear_pool();
    if (given_.empty()) return {};
    TH_ASSIGN(const Layout completed, complete(layout));
    std::set<Id> seen;
    for (const std::string& id : given_) {
      TH_ASSIGN(const Buffer* buffer, held_buffer(ledger_, client, id));
      if (buffer->record.pool_of() != 0 || !seen.insert(buffer->id()).second) {
        return fail(Code::busy, "buffer ", id, " is in a pool already");
      }
      if (!matches(layout_of(*buffer), layout) || !has_same_bounds(layout_of(*buffer), completed) ||
          !has_stated_color(layout_of(*buffer), layout) ||
          buffer->record.layout().size() > max_stream_layout_bytes) {
        return fail(Code::layout_mismatch, "buffer ", id, " is ", to_string(layout_of(*buffer)),
                    ", which does not match the stream's ", to_string(layout));
      }
      role.add_pool(buffer->id());
      draft_.fds_per_buffer = std::max(draft_.fds_per_buffer, buffer->record.fd_count());
    }
    return {};
  }

  Ledger& ledger_;
  Endpoint draft_;
  std::vector<std::string> given_;
  Admission admission_;
};

class SubscribeTask final : public Task<Id> {
 public:
  SubscribeTask(Ledger& ledger, Endpoint draft)
      : ledger_(ledger), draft_(std::move(draft)), admission_(ledger) {}

  Result<> plan(Reservation& reservation) override {
    TH_TRY(charge_draft(ledger_, draft_));
    TH_TRY(check_place(ledger_, draft_));
    draft_.record.mutable_subscriber()->set_group_number(group_number_for(ledger_, draft_));
    AdmissionRequest request{.required = {.newcomer = &draft_}};
    if (draft_.record.channel() == v1::REQUESTS) wish_for_service(ledger_, request);
    if (!draft_.in_service()) TH_TRY(ask_for_publishers(request));
    return admission_.plan(reservation, std::move(request));
  }

  Result<Id> commit(Reservation& reservation) override {
    const Id id = draft_.id();
    TH_TRY(admission_.commit(reservation, &draft_));
    announce_joined(ledger_, ledger_.endpoint(id));
    return id;
  }

 private:
  /// No stream can fail a pattern. Nor can a user keep others out of a shared stream, by adding a
  /// publisher that they may not read.
  Result<> ask_for_publishers(AdmissionRequest& request) const {
    const Topology topology(ledger_, request.required);
    const std::vector<Id> publishers = publishers_for(ledger_, draft_);
    const auto readable = [&](Id id) { return may_read(ledger_, ledger_.endpoint(id), draft_); };
    const bool reads_any = std::ranges::any_of(publishers, readable);
    for (const Id id : publishers) {
      const Pair pair{id, draft_.id()};
      if (draft_.record.subscriber().pattern() || (reads_any && !readable(id))) {
        request.wishes.push_back({Wish::serve, pair});
        continue;
      }
      TH_TRY(check_may_link(topology, pair));
      request.required.standings[pair] = Standing::served;
    }
    return {};
  }

  Ledger& ledger_;
  Endpoint draft_;
  Admission admission_;
};

}  // namespace

Result<TaskPtr<Id>> publish(Ledger& ledger, Client& client, const v1::PublishRequest& request) {
  TH_ASSIGN(Endpoint draft, draft_publisher(ledger, client, request));
  return std::make_unique<PublishTask>(ledger, std::move(draft),
                                       std::vector(request.pool().begin(), request.pool().end()));
}

Result<TaskPtr<Id>> subscribe(Ledger& ledger, Client& client, const v1::SubscribeRequest& request) {
  TH_ASSIGN(Endpoint draft, draft_subscriber(ledger, client, request));
  return std::make_unique<SubscribeTask>(ledger, std::move(draft));
}

}  // namespace tensorheap::daemon
