// The methods of tensorheap.v1.Allocator. A handler only translates: it decodes, calls the rules
// and encodes. One that may need new memory gives a Task, and any other its Answer.
#include "rpc/allocator.hpp"

#include "allocation/new_buffers.hpp"
#include "ledger/reuse.hpp"
#include "ledger/sharing.hpp"
#include "os/deadline.hpp"
#include "policy/secrets.hpp"
#include "rpc/call.hpp"
#include "streams/forwarding.hpp"
#include "streams/joining.hpp"
#include "streams/leaving.hpp"

namespace tensorheap::daemon {
namespace {

Answer answer(const google::protobuf::MessageLite& reply, Id made = 0) {
  state::LastCall call;
  call.set_reply(reply.SerializeAsString());
  call.set_made(made);
  return call;
}

Answer answer(const Result<>& outcome) {
  TH_TRY(outcome);
  return state::LastCall();
}

Answer answer(const Ledger& ledger, const Result<Grant>& grant, bool with_fds = true) {
  TH_TRY(grant);
  v1::BufferReply reply;
  *reply.mutable_buffer() = describe(ledger, *grant->buffer);
  reply.set_writable(grant->writable);
  reply.set_created(grant->created);
  reply.set_reused(grant->reused);
  reply.set_reusable(grant->reusable);
  Answer call = answer(reply, grant->first_hold || grant->reused ? grant->buffer->id() : 0);
  if (with_fds && !grant->has_fds) call->set_buffer(grant->buffer->id());
  call->set_writable(grant->writable);
  if (grant->ended_keep) *call->mutable_ended_keep() = *grant->ended_keep;
  return call;
}

Answer answer(const Ledger& ledger, const Result<Id>& endpoint) {
  TH_TRY(endpoint);
  v1::EndpointReply reply;
  reply.set_id(*endpoint);
  reply.set_counter_slot(ledger.endpoint(*endpoint).record.publisher().counter_slot());
  return answer(reply, *endpoint);
}

Answer answer(const Ledger& /*ledger*/, const Result<>& outcome) { return answer(outcome); }

/// A task whose outcome is encoded as the call's answer.
template <typename Outcome>
class Answering final : public Task<state::LastCall> {
 public:
  Answering(const Ledger& ledger, TaskPtr<Outcome> task)
      : ledger_(ledger), task_(std::move(task)) {}

  Result<> plan(Reservation& reservation) override { return task_->plan(reservation); }
  Answer commit(Reservation& reservation) override {
    return answer(ledger_, task_->commit(reservation));
  }

 private:
  const Ledger& ledger_;
  TaskPtr<Outcome> task_;
};

template <typename Outcome>
AnswerTask answer_later(const Ledger& ledger, Result<TaskPtr<Outcome>> task) {
  TH_TRY(task);
  return std::make_unique<Answering<Outcome>>(ledger, std::move(*task));
}

AnswerTask on_allocate(Context at, const v1::AllocateRequest& request) {
  TH_TRY(check_reading(at.ledger, at.client));
  return answer_later(at.ledger, allocate(at.ledger, at.client, request));
}

Answer on_import(Context at, const v1::ImportRequest& request) {
  if (!at.client.import || at.client.import->request_id != request.caller().request_id()) {
    return fail(Code::invalid_argument, "no fds arrived for this import. Send 1 to ", max_planes,
                " on fd.sock first, in a Note with the request's id");
  }
  TH_ASSIGN(Memory memory, std::move(std::exchange(at.client.import, std::nullopt)->memory));
  // Its note was no flood after all.
  --at.client.idle_notes;
  return answer(at.ledger, import_memory(at.ledger, at.client, request, std::move(memory)), false);
}

Answer on_open(Context at, const v1::OpenRequest& request) {
  TH_TRY(check_reading(at.ledger, at.client));
  return answer(at.ledger, open_buffer(at.ledger, at.client, request, at.from_release));
}

Answer on_release(Context at, const v1::BufferRequest& request) {
  TH_ASSIGN(const Buffer* buffer, held_buffer(at.ledger, at.client, request.id()));
  release(at.ledger, at.client, buffer->id());
  return state::LastCall();
}

Answer on_release_all(Context at, const v1::ReleaseAllRequest& /*request*/) {
  release_all(at.ledger, at.client);
  trim_idle(at.ledger, at.client, 0);
  return state::LastCall();
}

Answer on_share(Context at, const v1::ShareRequest& request) {
  v1::ShareReply reply;
  const TokenSecrets secrets{.secret = random_hex(16), .serial = random_hex(8)};
  TH_ASSIGN(*reply.mutable_token(), share(at.ledger, at.client, request, monotonic_ns(), secrets));
  return answer(reply);
}

Answer on_set_used(Context at, const v1::SetUsedRequest& request) {
  return answer(set_used(at.ledger, at.client, request));
}

Answer on_set_regions(Context at, const v1::SetRegionsRequest& request) {
  return answer(set_regions(at.ledger, at.client, request));
}

Answer on_get_regions(Context at, const v1::BufferRequest& request) {
  TH_ASSIGN(const Buffer* buffer, held_buffer(at.ledger, at.client, request.id()));
  state::LastCall call;
  call.set_reply(buffer->record.regions());
  return call;
}

Answer on_commit(Context at, const v1::CommitRequest& request) {
  return answer(commit_kept(at.ledger, at.client, request));
}

Answer on_remove(Context at, const v1::RemoveRequest& request) {
  return answer(remove_kept(at.ledger, at.client, request.name()));
}

AnswerTask on_publish(Context at, const v1::PublishRequest& request) {
  return answer_later(at.ledger, publish(at.ledger, at.client, request));
}

AnswerTask on_subscribe(Context at, const v1::SubscribeRequest& request) {
  return answer_later(at.ledger, subscribe(at.ledger, at.client, request));
}

AnswerTask on_forward(Context at, const v1::ForwardRequest& request) {
  return answer_later(at.ledger, forward(at.ledger, at.client, request));
}

Answer on_close(Context at, const v1::CloseRequest& request) {
  if (!close_endpoint(at.ledger, at.client, request.id())) {
    return fail(Code::not_found, "this client has no publisher or subscriber ", request.id());
  }
  return state::LastCall();
}

template <typename Outcome, typename Request>
bool serve_by_note(Service& service, Client& client, const char* method, const std::string& bytes,
                   Outcome (*handler)(Context, const Request&)) {
  const auto request = parse_request<Request>(bytes);
  if (!request || !check_reading(service.ledger(), client)) return false;
  return serve_note(service, client, {method, request->caller().request_id()}, [&](Context at) {
    return std::variant<Answer, AnswerTask>(std::in_place_type<Outcome>, handler(at, *request));
  });
}

/// gRPC costs more than these calls themselves. Whatever does not succeed at once is left to it.
bool serve_call_in_note(Service& service, Client& client, const v1::Note& note) {
  if (!note.open().empty()) return serve_by_note(service, client, "Open", note.open(), on_open);
  if (!note.share().empty()) return serve_by_note(service, client, "Share", note.share(), on_share);
  const Id last_id = service.ledger().totals.last_id();
  const bool answered = serve_by_note(service, client, "Allocate", note.allocate(), on_allocate);
  if (service.ledger().totals.last_id() != last_id) service.allocated_by_note = true;
  return answered;
}

}  // namespace

std::vector<Method> allocator_methods(Service& service) {
  service.on_call = std::bind_front(serve_call_in_note, std::ref(service));
  return {method_of(service, "Allocate", on_allocate),
          method_of(service, "Import", on_import),
          method_of(service, "Open", on_open),
          method_of(service, "Release", on_release),
          method_of(service, "ReleaseAll", on_release_all),
          method_of(service, "Share", on_share),
          method_of(service, "SetUsed", on_set_used),
          method_of(service, "SetRegions", on_set_regions),
          method_of(service, "GetRegions", on_get_regions),
          method_of(service, "Commit", on_commit),
          method_of(service, "Remove", on_remove),
          method_of(service, "Publish", on_publish),
          method_of(service, "Subscribe", on_subscribe),
          method_of(service, "Forward", on_forward),
          method_of(service, "Close", on_close)};
}

}  // namespace tensorheap::daemon
