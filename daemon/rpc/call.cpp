#include "rpc/call.hpp"

#include "ledger/limits.hpp"
#include "ledger/requests.hpp"
#include "proto/convert.hpp"
#include "transport/notes.hpp"

namespace tensorheap::daemon {
namespace {

Result<Client*> identify(Ledger& ledger, const state::Credentials& peer,
                         const std::string& cookie) {
  Client* client = ledger.find_by_cookie(cookie);
  if (client == nullptr) {
    return fail(Code::state_lost,
                "the daemon does not know this client: it has started afresh, or the client's "
                "connection to fd.sock has ended. Mapped memory stays valid; connect again");
  }
  if (client->uid() != peer.uid()) {
    return fail(Code::permission_denied, "the cookie is another user's");
  }
  return client;
}

/// Whether the call has been answered already. An error if it is older than that.
Result<bool> is_repeat(const Client& client, const Call& call) {
  const state::LastCall& last = client.record.last_call();
  if (call.request_id == 0 || call.request_id > last.request_id()) return false;
  if (last.abandoned() || call.request_id != last.request_id()) {
    return fail(Code::protocol, "request ", call.request_id,
                " was abandoned or overtaken. Request ids must grow from call to call");
  }
  if (last.method() != call.method) {
    return fail(Code::protocol, "request ", call.request_id, " was a call to ", last.method(),
                ". Request ids must grow from call to call");
  }
  return true;
}

Result<> keep_answer(Ledger& ledger, Client& client, const Call& call, Answer answer) {
  TH_TRY(answer);
  answer->set_request_id(call.request_id);
  answer->set_method(call.method);
  *ledger.edit(client).mutable_last_call() = std::move(*answer);
  return {};
}

/// A handler's task, which ends with its answer as the client's last call.
class CallTask final : public Task<> {
 public:
  CallTask(Ledger& ledger, Id client, Call call, TaskPtr<state::LastCall> task)
      : ledger_(ledger), client_(client), call_(std::move(call)), task_(std::move(task)) {}

  Result<> plan(Reservation& reservation) override {
    // While a slow heap allocated, the call may have been abandoned, or repeated and answered.
    TH_ASSIGN(answered_, is_repeat(ledger_.client(client_), call_));
    return answered_ ? reservation.reserve({}) : task_->plan(reservation);
  }

  Result<> commit(Reservation& reservation) override {
    if (answered_) return {};
    return keep_answer(ledger_, ledger_.client(client_), call_, task_->commit(reservation));
  }

 private:
  Ledger& ledger_;
  Id client_;
  Call call_;
  TaskPtr<state::LastCall> task_;
  bool answered_ = false;
};

/// Runs the handler, unless the call is a repeat. The task is null if the answer is there already.
Result<TaskPtr<>> begin_call(Ledger& ledger, Client& client, const Call& call,
                             const Handler& handler) {
  TH_ASSIGN(const bool repeat, is_repeat(client, call));
  if (repeat) {
    if (client.record.last_call().buffer() != 0) TH_TRY(check_reading(ledger, client));
    return nullptr;
  }
  auto outcome = handler({ledger, client, call.from_release});
  if (Answer* answer = std::get_if<Answer>(&outcome)) {
    TH_TRY(keep_answer(ledger, client, call, std::move(*answer)));
    return nullptr;
  }
  TH_ASSIGN(auto task, std::move(std::get<AnswerTask>(outcome)));
  return std::make_unique<CallTask>(ledger, client.id(), call, std::move(task));
}

/// Saves the client's last call, and then sends its fds. `by_note` sends the reply with them.
Result<> send_answer_fds(Service& service, Client& client, bool by_note) {
  Ledger& ledger = service.ledger();
  service.save();
  const state::LastCall& last = client.record.last_call();
  const Buffer* buffer =
      client.holds.contains(last.buffer()) ? &ledger.buffer(last.buffer()) : nullptr;
  if (buffer == nullptr && !by_note) return {};
  auto sent = send_reply_fds(ledger, client, last.request_id(), buffer, last.writable(),
                             by_note ? last.reply() : "");
  if (!sent) undo_last_call(ledger, client);
  return sent;
}

void note_refusal(Service& service, Client& client, const Call& call, const Error& error) {
  if (error.code == Code::protocol) return;
  if (call.notify) service.send_retry_later(client);
  if (error.code == Code::busy || error.code == Code::not_found) return;
  Ledger& ledger = service.ledger();
  ledger.edit(client).set_refusals(client.record.refusals() + 1);
  v1::Event& event = *ledger.announce(v1::Event::REFUSED, client.id(), client.uid());
  if (call.name.size() <= max_name_bytes) event.set_name(call.name);
  *event.mutable_error() = to_proto(error);
}

void end_call(Service& service, Id id, const Call& call, Result<> outcome, Respond respond) {
  Client* client = service.ledger().find_client(id);
  if (client != nullptr && !outcome) note_refusal(service, *client, call, outcome.error());
  if (outcome) outcome = send_answer_fds(service, *client, false);
  Result<std::string> reply = outcome.map([&] { return client->record.last_call().reply(); });
  service.after_flush([respond = std::move(respond), reply = std::move(reply)]() mutable {
    respond(std::move(reply));
  });
}

}  // namespace

void serve_call(Service& service, const state::Credentials& peer, const std::string& cookie,
                Call call, const Handler& handler, Respond respond) {
  const Service::Turn turn(service);
  const auto found = identify(service.ledger(), peer, cookie);
  if (!found) return respond(Failure(found.error()));
  Client& client = **found;
  auto task = begin_call(service.ledger(), client, call, handler);
  if (!task) ask_for_caches(service.ledger(), client.payer(), task.error().code);
  Service::Done done = [&service, id = client.id(), call = std::move(call),
                        respond = std::move(respond)](Result<> outcome) {
    end_call(service, id, call, std::move(outcome), respond);
  };
  if (task && *task != nullptr) return service.run(client, std::move(*task), std::move(done));
  done(task ? Result<>() : Failure(task.error()));
}

bool serve_note(Service& service, Client& client, const Call& call, const Handler& handler) {
  const auto task = begin_call(service.ledger(), client, call, handler);
  const bool succeeded = task && (*task == nullptr || service.run_at_once(**task));
  return (succeeded && send_answer_fds(service, client, true)) ||
         send_reply_fds(service.ledger(), client, call.request_id, nullptr, false, "");
}

}  // namespace tensorheap::daemon
