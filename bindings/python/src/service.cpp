// Service and Request: a worker's side.
#include "endpoints.hpp"
#include "source_arrays.hpp"

namespace tensorheap::python {
namespace {

using RequestSelf = nb::pointer_and_handle<PyRequest>;

/// A PyRequest keeps a plain Frame, so that all of Frame's methods are its own. This calls `use`
/// with that frame as the request that it is.
template <typename Use>
auto as_request(Use use) {
  static_assert(sizeof(ServiceRequest) == sizeof(Frame));
  return [use](Frame& frame) {
    ServiceRequest request;
    static_cast<Frame&>(request) = std::move(frame);
    auto result = use(request);
    frame = std::move(request);
    return result;
  };
}

nb::object acquire_reply(RequestSelf self, nb::handle seconds) {
  const Timeout timeout = to_timeout(seconds);
  Result<OutgoingFrame> at_once;
  self.p->hand_over(false, as_request([&](ServiceRequest& request) {
                      at_once = request.acquire_reply(Timeout::zero());
                      return Result<>();
                    }));
  const auto wait = [&](ServiceRequest& request) { return request.acquire_reply(timeout); };
  const bool must_wait = !at_once && at_once.error().code == Code::timeout;
  OutgoingFrame frame =
      must_wait ? self.p->hand_over(true, as_request(wait)) : unwrap(std::move(at_once));
  return make_instance<PyOutgoingFrame>(std::move(frame), nb::borrow(self.h), self.p);
}

nb::object reply(RequestSelf self, nb::handle array, const SendKeywords& keywords,
                 nb::handle seconds) {
  const SendArguments arguments(keywords);
  const Timeout timeout = to_timeout(seconds);
  const SourceArrays sources(array,
                             nb::inst_ptr<PyService>(self.p->service)->handle.reply_layout());
  self.p->hand_over(true, as_request([&](ServiceRequest& request) {
                      return request.reply(sources.arrays(), arguments.options(), timeout);
                    }));
  return nb::none();
}

void fail_request(PyRequest& self, nb::handle why) {
  const bool is_exception = PyExceptionInstance_Check(why.ptr());
  const std::string text = to_text(is_exception ? nb::repr(why) : why, "why");
  self.hand_over(false, as_request([&](ServiceRequest& request) { return request.fail(text); }));
}

void bind_request(nb::module_& module) {
  nb::class_<PyRequest, PyFrame> type(
      module, "Request",
      "A frame that is owed one answer. If it is released without one, its call fails.");
  type.def("acquire_reply", acquire_reply, nb::kw_only(), optional("timeout"),
           "A frame to fill. Its send() answers the request, and releases it.")
      .def("fail", fail_request, nb::arg("why"),
           "Releases the request, and has its call raise RequestFailed with this text.");
  define_sending<reply>(
      type, "reply", "array",
      "Answers with a copy of an array, or of a mapping of them, and releases the request.");
  add_shortcut<acquire_reply>(type, "acquire_reply");
  add_shortcut<without_keywords<reply, PyRequest>>(type, "reply");
}

nb::object wrap_request(nb::pointer_and_handle<PyService> self, Frame&& frame) {
  return make_instance<PyRequest>(std::move(frame), nb::borrow(self.h));
}

}  // namespace

void bind_service(nb::module_& module) {
  bind_request(module);
  auto type = bind_endpoint<PyService>(
      module, "Service", "One worker of a service. `for` and `async for` give its requests.");
  Receiving<PyService, wrap_request>::bind(type);
  type.def_prop_ro(
      "reply_layout",
      [](const PyService& self) { return layout_to_python(self.handle.reply_layout()); },
      "As it was given, with its bounds.");
}

}  // namespace tensorheap::python
