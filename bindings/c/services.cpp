// Workers, requests, callers and pending calls.
#include "convert.hpp"

using namespace tensorheap;
using namespace tensorheap::c;

namespace {

Result<ServiceRequest*> request_of(tensorheap_request* request) {
  TH_REQUIRE(request);
  if (request->is_request) return &request->value;
  return fail(Code::invalid_argument, "a frame of ", quote(request->value.stream()),
              " cannot be answered, since it is not a request that a service received");
}

/// Answers `*request` by `send`, and frees it if that worked.
template <typename Send>
tensorheap_error* answer(tensorheap_request** request, const Send& send) {
  return run([&]() -> Result<> {
    TH_REQUIRE(request);
    TH_ASSIGN(ServiceRequest* const owed, request_of(*request));
    TH_TRY(send(*owed));
    delete std::exchange(*request, nullptr);
    return {};
  });
}

}  // namespace

tensorheap_error* tensorheap_serve(tensorheap_client* client, const char* name,
                                   const tensorheap_layout* reply,
                                   const tensorheap_serve_options* options,
                                   tensorheap_service** out) {
  return make(out, [&]() -> Result<Service> {
    TH_REQUIRE(client);
    TH_REQUIRE(name);
    TH_REQUIRE(reply);
    TH_ASSIGN(const auto wanted, from_c(reply));
    TH_ASSIGN(const auto how, from_c(options));
    return client->value.serve(name, wanted, how);
  });
}

tensorheap_error* tensorheap_service_receive(tensorheap_service* service, int64_t timeout,
                                             tensorheap_request** out) {
  return make(out, [&]() -> Result<ServiceRequest> {
    TH_REQUIRE(service);
    return service->value.receive(Timeout(timeout));
  });
}

tensorheap_error* tensorheap_service_try_receive(tensorheap_service* service,
                                                 tensorheap_request** out) {
  return make(out, [&]() -> Result<ServiceRequest> {
    TH_REQUIRE(service);
    return service->value.try_receive();
  });
}

tensorheap_error* tensorheap_service_receive_batch(tensorheap_service* service, size_t most,
                                                   int64_t linger, int64_t timeout,
                                                   tensorheap_request** out, size_t* count) {
  return make_batch(most, out, count, [&]() -> Result<std::vector<ServiceRequest>> {
    TH_REQUIRE(service);
    return service->value.receive_batch(most, Timeout(linger), Timeout(timeout));
  });
}

tensorheap_error* tensorheap_service_try_receive_more(tensorheap_service* service,
                                                      tensorheap_request** out) {
  return make(out, [&]() -> Result<ServiceRequest> {
    TH_REQUIRE(service);
    return service->value.try_receive_more();
  });
}

tensorheap_error* tensorheap_service_fd(tensorheap_service* service, int* out) {
  return run_into(out, [&]() -> Result<int> {
    TH_REQUIRE(service);
    return service->value.fd();
  });
}

bool tensorheap_service_batch_is_over(const tensorheap_service* service) {
  return service != nullptr && service->value.batch_is_over();
}

bool tensorheap_service_at_hold_limit(const tensorheap_service* service) {
  return service != nullptr && service->value.at_hold_limit();
}

tensorheap_layout tensorheap_service_reply_layout(const tensorheap_service* service) {
  return service != nullptr ? to_c(service->value.reply_layout()) : tensorheap_layout{};
}

void tensorheap_service_close(tensorheap_service* service) {
  if (service != nullptr) service->value.close();
}

void tensorheap_service_free(tensorheap_service* service) { delete service; }

tensorheap_error* tensorheap_request_acquire_reply(tensorheap_request* request, int64_t timeout,
                                                   tensorheap_outgoing** out) {
  return make(out, [&]() -> Result<OutgoingFrame> {
    TH_ASSIGN(ServiceRequest* const owed, request_of(request));
    return owed->acquire_reply(Timeout(timeout));
  });
}

tensorheap_error* tensorheap_request_reply(tensorheap_request** request,
                                           const tensorheap_array* arrays, size_t count,
                                           const tensorheap_send_options* options,
                                           int64_t timeout) {
  return answer(request, [&](ServiceRequest& owed) -> Result<> {
    TH_ASSIGN(const auto contents, arrays_from_c(arrays, count));
    TH_ASSIGN(const auto how, from_c(options));
    return owed.reply(contents, how, Timeout(timeout));
  });
}

tensorheap_error* tensorheap_request_fail(tensorheap_request** request, const char* why) {
  return answer(request, [&](ServiceRequest& owed) -> Result<> {
    TH_REQUIRE(why);
    return owed.fail(why);
  });
}

tensorheap_error* tensorheap_open_caller(tensorheap_client* client, const char* name,
                                         const tensorheap_caller_options* options,
                                         tensorheap_caller** out) {
  return make(out, [&]() -> Result<Caller> {
    TH_REQUIRE(client);
    TH_REQUIRE(name);
    TH_ASSIGN(const auto how, from_c(options));
    return client->value.caller(name, how);
  });
}

tensorheap_error* tensorheap_caller_call(tensorheap_caller* caller,
                                         tensorheap_call_argument argument,
                                         const tensorheap_send_options* options, int64_t timeout,
                                         tensorheap_frame** out) {
  return make(out, [&]() -> Result<Frame> {
    TH_REQUIRE(caller);
    TH_ASSIGN(const auto lent, from_c(argument));
    TH_ASSIGN(const auto how, from_c(options));
    return caller->value.call(lent, how, Timeout(timeout));
  });
}

tensorheap_error* tensorheap_caller_submit(tensorheap_caller* caller,
                                           tensorheap_call_argument argument,
                                           const tensorheap_send_options* options, int64_t timeout,
                                           tensorheap_pending_call** out) {
  return make(out, [&]() -> Result<PendingCall> {
    TH_REQUIRE(caller);
    TH_ASSIGN(const auto lent, from_c(argument));
    TH_ASSIGN(const auto how, from_c(options));
    return caller->value.submit(lent, how, Timeout(timeout));
  });
}

tensorheap_error* tensorheap_caller_try_submit(tensorheap_caller* caller,
                                               tensorheap_call_argument argument,
                                               const tensorheap_send_options* options,
                                               tensorheap_pending_call** out) {
  return make(out, [&]() -> Result<PendingCall> {
    TH_REQUIRE(caller);
    TH_ASSIGN(const auto lent, from_c(argument));
    TH_ASSIGN(const auto how, from_c(options));
    return caller->value.try_submit(lent, how);
  });
}

tensorheap_error* tensorheap_caller_fd(tensorheap_caller* caller, int* out) {
  return run_into(out, [&]() -> Result<int> {
    TH_REQUIRE(caller);
    return caller->value.fd();
  });
}

tensorheap_error* tensorheap_caller_poll(tensorheap_caller* caller) {
  return run([&]() -> Result<> {
    TH_REQUIRE(caller);
    return caller->value.poll();
  });
}

size_t tensorheap_caller_workers(tensorheap_caller* caller) {
  return caller != nullptr ? caller->value.workers() : 0;
}

void tensorheap_caller_close(tensorheap_caller* caller) {
  if (caller != nullptr) caller->value.close();
}

void tensorheap_caller_free(tensorheap_caller* caller) { delete caller; }

tensorheap_error* tensorheap_pending_call_result(tensorheap_pending_call* pending, int64_t timeout,
                                                 tensorheap_frame** out) {
  return make(out, [&]() -> Result<Frame> {
    TH_REQUIRE(pending);
    return pending->value.result(Timeout(timeout));
  });
}

tensorheap_error* tensorheap_pending_call_try_result(tensorheap_pending_call* pending,
                                                     tensorheap_frame** out) {
  return make(out, [&]() -> Result<Frame> {
    TH_REQUIRE(pending);
    return pending->value.try_result();
  });
}

bool tensorheap_pending_call_done(const tensorheap_pending_call* pending) {
  return pending != nullptr && pending->value.done();
}

void tensorheap_pending_call_free(tensorheap_pending_call* pending) { delete pending; }
