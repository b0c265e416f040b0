// Caller and PendingCall.
#include "endpoints.hpp"

namespace tensorheap::python {
namespace {

using CallerSelf = nb::pointer_and_handle<PyCaller>;

class PyPendingCall {
 public:
  PyPendingCall(PendingCall call, nb::object caller)
      : caller_(std::move(caller)), call_(std::move(call)) {}
  PyPendingCall(const PyPendingCall&) = delete;
  PyPendingCall& operator=(const PyPendingCall&) = delete;
  ~PyPendingCall() { release(); }

  [[nodiscard]] const nb::object& caller() const { return caller_; }

  /// As of the caller's last work.
  [[nodiscard]] bool ended() const {
    return !in_use_ && (!call_ || brief([&] { return call_.done(); }));
  }

  /// It takes the result rather than poll the caller, which would hide other calls that have ended
  /// from whoever watches the caller's fd.
  bool done() {
    if (in_use_ || !call_) return !in_use_;
    advance(false, [](PendingCall& call) { return call.try_result(); });
    return !call_;
  }

  nb::object try_result() { return done() ? take_result() : nb::none(); }

  nb::object result(Timeout timeout) {
    if (in_use_) raise(Code::busy, "another thread is waiting for this call's result");
    if (call_) advance(true, [&](PendingCall& call) { return call.result(timeout); });
    return take_result();
  }

  void release() {
    if (in_use_) {
      release_wanted_ = true;
    } else if (call_ || (outcome_ && *outcome_)) {
      brief([call = std::move(call_), reply = std::exchange(outcome_, Frame())]() mutable {
        call.release();
        reply = Frame();
      });
    }
  }

 private:
  template <typename Step>
  void advance(bool may_wait, Step step) {
    in_use_ = true;
    Result<Frame> outcome = [&] {
      const WithoutGil unlocked(may_wait || WithoutGil::main_thread_is_inside());
      return step(call_);
    }();
    in_use_ = false;
    // Kept even if a signal handler has raised meanwhile, so that it can be asked for again.
    const bool has_ended = !call_;
    if (has_ended) std::swap(outcome, outcome_);
    if (std::exchange(release_wanted_, false)) release();
    unwrap(std::move(outcome));
    if (has_ended) wake_tasks(caller_);
  }

  nb::object take_result() {
    if (!outcome_) raise(outcome_.error());
    if (!*outcome_) raise(Code::closed, "this call's reply was already taken, or was given up");
    return make_instance<PyFrame>(std::move(*outcome_));
  }

  nb::object caller_;
  PendingCall call_;
  /// Once `call_` has ended: its reply until that is taken, or its error for good.
  Result<Frame> outcome_;
  bool in_use_ = false;
  bool release_wanted_ = false;
};

using PendingSelf = nb::pointer_and_handle<PyPendingCall>;

/// Calls `use` with what is lent, which stays valid meanwhile whatever other threads do.
template <typename Use>
auto lend(nb::handle given, bool may_wait, Use use) {
  static const nb::handle buffer_type = nb::type<PyBuffer>();
  if (given.type().is(buffer_type)) {
    const auto buffer = nb::inst_ptr<PyBuffer>(given)->get();
    const auto call = [&] { return use(*buffer); };
    return may_wait ? blocking(call) : unwrap(brief(call));
  }
  if (!nb::isinstance<PyFrame>(given)) {
    wrong_type(given, "a call's argument",
               "a received Frame or a Buffer (client.from_dlpack() copies an array into one)");
  }
  return nb::cast<PyFrame&>(given).lend(may_wait, use);
}

nb::object call(CallerSelf self, nb::handle given, const SendKeywords& keywords,
                nb::handle seconds) {
  const SendArguments arguments(keywords);
  const Timeout timeout = to_timeout(seconds);
  return make_instance<PyFrame>(lend(given, true, [&](CallArgument argument) {
    return self.p->handle.call(argument, arguments.options(), timeout);
  }));
}

nb::object try_submit(CallerSelf self, nb::handle given, nb::handle used, nb::handle timestamp,
                      nb::handle metadata, nb::handle fence, nb::handle cause, nb::handle origin) {
  const SendArguments arguments({used, timestamp, metadata, fence, cause, origin});
  PendingCall pending = lend(given, false, [&](CallArgument argument) {
    return self.p->handle.try_submit(argument, arguments.options());
  });
  if (!pending) return nb::none();
  return make_instance<PyPendingCall>(std::move(pending), nb::borrow(self.h));
}

nb::object submit(CallerSelf self, nb::handle given, const SendKeywords& keywords,
                  nb::handle seconds) {
  const SendArguments arguments(keywords);
  const Timeout timeout = to_timeout(seconds);
  // At the hold limit, the call that may wait decides whether another thread will release a reply.
  PendingCall pending = lend(given, false, [&](CallArgument argument) -> Result<PendingCall> {
    auto tried = self.p->handle.try_submit(argument, arguments.options());
    if (!tried && tried.error().code == Code::hold_limit) return PendingCall();
    return tried;
  });
  if (!pending) {
    pending = lend(given, true, [&](CallArgument argument) {
      return self.p->handle.submit(argument, arguments.options(), timeout);
    });
  }
  return make_instance<PyPendingCall>(std::move(pending), nb::borrow(self.h));
}

nb::object call_async(CallerSelf self, nb::handle given, const SendKeywords& keywords,
                      nb::handle timeout) {
  return start_sending(call_coroutine("call"), self.h, given, keywords, timeout);
}

nb::object submit_async(CallerSelf self, nb::handle given, const SendKeywords& keywords,
                        nb::handle timeout) {
  return start_sending(call_coroutine("submit"), self.h, given, keywords, timeout);
}

void poll_caller(PyCaller& self) {
  unwrap(brief([&] { return self.handle.poll(); }));
}

nb::object wait_for_result(PendingSelf self, nb::handle timeout) {
  return self.p->result(to_timeout(timeout));
}

nb::object try_result(PendingSelf self) { return self.p->try_result(); }

nb::object result_async(PendingSelf self, nb::handle timeout) {
  return call_coroutine("result")(self.h, checked_seconds(timeout));
}

void give_up_call(PendingSelf self) {
  self.p->release();
  wake_tasks(self.p->caller());
}

void bind_pending_call(nb::module_& module) {
  nb::class_<PyPendingCall> type(module, "PendingCall",
                                 "A call that has been made. `await` gives its result.");
  define_with(type, give_up_call);
  type.def("result", wait_for_result, nb::kw_only(), optional("timeout"),
           "The reply, once. Raises RequestFailed; or Timeout, and can then be asked again.")
      .def("try_result", try_result, "As result(), but gives None rather than wait.")
      .def("result_async", result_async, nb::kw_only(), optional("timeout"),
           "As result(), for asyncio.")
      .def("done", &PyPendingCall::done, "Whether result() would not wait.")
      .def("release", give_up_call,
           "Gives the call up. It keeps its place until the worker lets go.")
      .def("_ended", &PyPendingCall::ended)
      .def_prop_ro("_caller", &PyPendingCall::caller)
      .def("__await__",
           [](PendingSelf self) { return result_async(self, nb::none()).attr("__await__")(); });
  add_shortcut<wait_for_result>(type, "result");
  add_shortcut<try_result>(type, "try_result");
}

}  // namespace

void bind_caller(nb::module_& module) {
  bind_pending_call(module);
  auto type = bind_endpoint<PyCaller>(module, "Caller", "Calls a service.");
  define_sending<call>(type, "call", "argument",
                       "Lends a received frame or a buffer to a worker, and gives its reply.");
  define_sending<submit>(type, "submit", "argument",
                         "As call(), but waits only for a place among the calls in flight.");
  define_sending<call_async>(type, "call_async", "argument", "As call(), for asyncio.");
  define_sending<submit_async>(type, "submit_async", "argument", "As submit(), for asyncio.");
  type.def("try_submit", try_submit, nb::arg("argument").none(), nb::kw_only(), optional("used"),
           optional("timestamp"), optional("metadata"), optional("fence"), optional("cause"),
           optional("origin"), "As submit(), but gives None rather than wait.")
      .def(
          "poll",
          [](CallerSelf self) {
            poll_caller(*self.p);
            wake_tasks(self.h);
          },
          "For when fileno() is readable. Afterwards, ask each PendingCall whether it is done().")
      .def("_poll", poll_caller)
      .def_prop_ro(
          "workers", [](PyCaller& self) { return brief([&] { return self.handle.workers(); }); },
          "How many workers a call could go to.");
  add_shortcut<without_keywords<call, PyCaller>>(type, "call");
  add_shortcut<without_keywords<submit, PyCaller>>(type, "submit");
}

}  // namespace tensorheap::python
