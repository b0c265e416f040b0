#include "rpc/allocator.hpp"

#include "ledger/sharing.hpp"
#include "os/deadline.hpp"
#include "proto/convert.hpp"
#include "service/deliveries.hpp"
#include "streams/streams.hpp"

namespace tensorheap::daemon {
namespace {

/// What a handler has to work with.
struct Context {
  Ledger& ledger;
  Client& client;
  Stock& stock;
};

/// A handler's reply, in the form in which it is saved for a repeat of the call.
using Answer = Result<state::LastCall>;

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
  Answer call = answer(reply, grant->first_hold || grant->reused ? grant->buffer->id() : 0);
  if (with_fds && !grant->reused) call->set_buffer(grant->buffer->id());
  call->set_writable(grant->writable);
  return call;
}

Answer answer(const Result<Endpoint*>& endpoint) {
  TH_TRY(endpoint);
  v1::EndpointReply reply;
  reply.set_id((*endpoint)->id());
  reply.set_counter_slot((*endpoint)->record.publisher().counter_slot());
  return answer(reply, reply.id());
}

Answer on_allocate(Context at, const v1::AllocateRequest& request) {
  TH_TRY(check_reading(at.ledger, at.client));
  return answer(at.ledger, allocate(at.ledger, at.stock, at.client, request));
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
  return answer(at.ledger, open_buffer(at.ledger, at.client, request));
}

Answer on_release(Context at, const v1::BufferRequest& request) {
  TH_ASSIGN(const Buffer* buffer, held_buffer(at.ledger, at.client, request.id()));
  release(at.ledger, at.client, buffer->id());
  return state::LastCall();
}

Answer on_release_all(Context at, const v1::ReleaseAllRequest& /*request*/) {
  release_all(at.ledger, at.client);
  return state::LastCall();
}

Answer on_share(Context at, const v1::ShareRequest& request) {
  v1::ShareReply reply;
  TH_ASSIGN(*reply.mutable_token(), share(at.ledger, at.client, request, monotonic_ns()));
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

Answer on_publish(Context at, const v1::PublishRequest& request) {
  return answer(publish(at.ledger, at.stock, at.client, request));
}

Answer on_subscribe(Context at, const v1::SubscribeRequest& request) {
  return answer(subscribe(at.ledger, at.stock, at.client, request));
}

Answer on_forward(Context at, const v1::ForwardRequest& request) {
  return answer(forward(at.ledger, at.stock, at.client, request));
}

Answer on_close(Context at, const v1::CloseRequest& request) {
  if (!at.client.endpoints.contains(request.id())) {
    return fail(Code::not_found, "this client has no publisher or subscriber ", request.id());
  }
  close_endpoint(at.ledger, at.client, request.id());
  return state::LastCall();
}

Result<Id> identify(Ledger& ledger, const state::Credentials& peer, const v1::Caller& caller) {
  const auto found = ledger.by_cookie.find(caller.cookie());
  if (found == ledger.by_cookie.end()) {
    return fail(Code::state_lost,
                "the daemon does not know this client: it has started afresh, or the client's "
                "connection to fd.sock has ended. Mapped memory stays valid; connect again");
  }
  if (ledger.clients.at(found->second).uid() != peer.uid()) {
    return fail(Code::permission_denied, "the cookie is another user's");
  }
  return found->second;
}

/// One call, with the types taken off.
struct Call {
  const char* method = nullptr;
  std::uint64_t request_id = 0;
  /// Of the buffer or stream, for the event if it is refused.
  std::string name;
  bool notify = false;
  /// It came on fd.sock, and is answered there.
  bool by_note = false;
  std::function<Answer(Context)> handle;
  std::string reply;
};

void note_refusal(Service& service, Client& client, const Call& call, const Error& error) {
  if (call.notify) service.retry_later(client);
  if (error.code == Code::busy || error.code == Code::not_found) return;
  Ledger& ledger = service.ledger();
  ledger.edit(client).set_refusals(client.record.refusals() + 1);
  v1::Event& event = *ledger.announce(v1::Event::REFUSED, client.id(), client.uid());
  if (call.name.size() <= max_name_bytes) event.set_name(call.name);
  *event.mutable_error() = to_proto(error);
}

/// Runs the call unless it is a repeat, saves it, and sends its fds.
Result<> attempt_once(Service& service, Client& client, Stock& stock, Call& call) {
  Ledger& ledger = service.ledger();
  const state::LastCall& before = client.record.last_call();
  const bool repeat = call.request_id != 0 && call.request_id <= before.request_id();
  if (repeat && (before.abandoned() || call.request_id != before.request_id())) {
    return fail(Code::protocol, "request ", call.request_id,
                " was abandoned or overtaken. Request ids must grow from call to call");
  }
  if (repeat && before.method() != call.method) {
    return fail(Code::protocol, "request ", call.request_id, " was a call to ", before.method(),
                ". Request ids must grow from call to call");
  }
  if (repeat && before.buffer() != 0) TH_TRY(check_reading(ledger, client));
  if (!repeat) {
    Answer outcome = call.handle({ledger, client, stock});
    if (!outcome && !stock.waiting() && !call.by_note)
      note_refusal(service, client, call, outcome.error());
    TH_TRY(outcome);
    outcome->set_request_id(call.request_id);
    outcome->set_method(call.method);
    *ledger.edit(client).mutable_last_call() = std::move(*outcome);
    service.save();
  }
  const state::LastCall& last = client.record.last_call();
  call.reply = last.reply();
  const Buffer* buffer =
      client.holds.contains(last.buffer()) ? &ledger.buffers.at(last.buffer()) : nullptr;
  if (buffer == nullptr && !call.by_note) return {};
  auto sent = send_reply_fds(ledger, client, call.request_id, buffer, last.writable(),
                             call.by_note ? call.reply : "");
  if (!sent) service.undo_last_call(client);
  return sent;
}

/// gRPC costs more than the allocation itself. Whatever does not succeed at once is left to it,
/// because only then have all other clients' releases and deaths been heard.
bool serve_allocate_note(Service& service, Client& client, const std::string& bytes) {
  Ledger& ledger = service.ledger();
  const auto request = parse_request<v1::AllocateRequest>(bytes);
  if (!request || !check_reading(ledger, client)) return false;
  Call call{.method = "Allocate", .request_id = request->caller().request_id(), .by_note = true};
  call.handle = [&](Context at) {
    return answer(ledger, allocate(ledger, at.stock, client, *request));
  };
  Stock stock(ledger);
  stock.tentative = true;
  return attempt_once(service, client, stock, call) ||
         send_reply_fds(ledger, client, call.request_id, nullptr, false, "");
}

void serve_call(Service& service, const state::Credentials& peer, const v1::Caller& caller,
                const std::shared_ptr<Call>& call, const Respond& respond) {
  const Service::Turn turn(service);
  const auto client = identify(service.ledger(), peer, caller);
  if (!client) return respond(Failure(client.error()));
  service.run(
      *client,
      [&service, call](Client& same, Stock& stock) {
        return attempt_once(service, same, stock, *call);
      },
      [call, respond](const Result<>& outcome) {
        respond(outcome ? Result<std::string>(std::move(call->reply)) : Failure(outcome.error()));
      });
}

template <typename Request>
Method allocator_method(Service& service, const char* name,
                        Answer (*handler)(Context, const Request&)) {
  const auto unary = [&service, name, handler](const state::Credentials& peer,
                                               const std::string& bytes, const Respond& respond) {
    auto request = parse_request<Request>(bytes);
    if (!request) return respond(Failure(request.error()));
    const v1::Caller caller = request->caller();
    const auto call = std::make_shared<Call>();
    call->method = name;
    call->request_id = caller.request_id();
    if constexpr (requires { request->name(); }) call->name = request->name();
    if constexpr (requires { request->notify(); }) call->notify = request->notify();
    call->handle = [handler, kept = std::move(*request)](Context at) { return handler(at, kept); };
    serve_call(service, peer, caller, call, respond);
  };
  return {.path = concat("/tensorheap.v1.Allocator/", name), .unary = unary};
}

}  // namespace

std::vector<Method> allocator_methods(Service& service) {
  service.on_allocate = std::bind_front(serve_allocate_note, std::ref(service));
  return {allocator_method(service, "Allocate", on_allocate),
          allocator_method(service, "Import", on_import),
          allocator_method(service, "Open", on_open),
          allocator_method(service, "Release", on_release),
          allocator_method(service, "ReleaseAll", on_release_all),
          allocator_method(service, "Share", on_share),
          allocator_method(service, "SetUsed", on_set_used),
          allocator_method(service, "SetRegions", on_set_regions),
          allocator_method(service, "GetRegions", on_get_regions),
          allocator_method(service, "Commit", on_commit),
          allocator_method(service, "Remove", on_remove),
          allocator_method(service, "Publish", on_publish),
          allocator_method(service, "Subscribe", on_subscribe),
          allocator_method(service, "Forward", on_forward),
          allocator_method(service, "Close", on_close)};
}

}  // namespace tensorheap::daemon
