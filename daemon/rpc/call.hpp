// What every call of the Allocator goes through: finding its client, telling a repeat from a new
// call, saving the answer with the change that it reports, and sending the answer's fds.
#pragma once

#include <variant>

#include "rpc/server.hpp"
#include "service/service.hpp"

namespace tensorheap::daemon {

/// What a handler has to work with.
struct Context {
  Ledger& ledger;
  Client& client;
  /// The caller is the library of the first release, which misreads layouts that came later.
  bool from_release = false;
};

/// A handler's reply, in the form in which it is saved for a repeat of the call.
using Answer = Result<state::LastCall>;
using AnswerTask = Result<TaskPtr<state::LastCall>>;

/// It is called at most once for a call, and not at all for a repeat.
using Handler = std::function<std::variant<Answer, AnswerTask>(Context)>;

struct Call {
  const char* method = nullptr;
  std::uint64_t request_id = 0;
  /// Of the buffer or stream, for the event if it is refused.
  std::string name;
  /// If it is refused, the client is sent a `retry` once it may succeed.
  bool notify = false;
  bool from_release = false;
};

/// Serves a call from api.sock. It takes a Turn.
void serve_call(Service& service, const state::Credentials& peer, const std::string& cookie,
                Call call, const Handler& handler, Respond respond);
/// Serves a call from fd.sock, within a Turn, and answers it there: with nothing, unless it
/// succeeds at once. False if it went unanswered.
bool serve_note(Service& service, Client& client, const Call& call, const Handler& handler);

/// A row of the Allocator's table. `handler` gives an Answer or an AnswerTask.
template <typename Outcome, typename Request>
[[nodiscard]] Method method_of(Service& service, const char* name,
                               Outcome (*handler)(Context, const Request&)) {
  const auto unary = [&service, name, handler](const state::Credentials& peer,
                                               const std::string& bytes, Respond respond) {
    const auto request = parse_request<Request>(bytes);
    if (!request) return respond(Failure(request.error()));
    Call call{name, request->caller().request_id()};
    call.from_release = peer.anonymous();
    if constexpr (requires { request->name(); }) call.name = request->name();
    if constexpr (requires { request->notify(); }) call.notify = request->notify();
    const auto handle = [&](Context at) {
      return std::variant<Answer, AnswerTask>(std::in_place_type<Outcome>, handler(at, *request));
    };
    serve_call(service, peer, request->caller().cookie(), std::move(call), handle,
               std::move(respond));
  };
  return {.path = concat("/tensorheap.v1.Allocator/", name), .unary = unary};
}

}  // namespace tensorheap::daemon
