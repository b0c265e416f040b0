// Publisher and Subscriber. Each wait first tries without giving up the GIL.
#include "convert.hpp"
#include "frames.hpp"

namespace tensorheap::python {
namespace {

using PublisherSelf = nb::pointer_and_handle<PyPublisher>;
using SubscriberSelf = nb::pointer_and_handle<PySubscriber>;

nb::object try_acquire(PublisherSelf self) {
  OutgoingFrame frame = unwrap(brief([&] { return self.p->handle.try_acquire(); }));
  return frame ? make_instance<PyOutgoingFrame>(std::move(frame), nb::borrow(self.h)) : nb::none();
}

nb::object acquire(PublisherSelf self, nb::handle seconds) {
  const Timeout timeout = to_timeout(seconds);
  OutgoingFrame frame = unwrap(brief([&] { return self.p->handle.try_acquire(); }));
  if (!frame) frame = blocking([&] { return self.p->handle.acquire(timeout); });
  return make_instance<PyOutgoingFrame>(std::move(frame), nb::borrow(self.h));
}

nb::object plain_acquire(PublisherSelf self) { return acquire(self, nb::none()); }

std::uint64_t forward(PyPublisher& self, PyFrame& frame, nb::handle used, nb::handle timestamp,
                      nb::handle metadata, nb::handle fence, nb::handle seconds) {
  SendArguments arguments;
  arguments.update(used, timestamp, metadata);
  const SendOptions options = arguments.options(fence);
  const Timeout timeout = to_timeout(seconds);
  return frame.exclusively(
      true, [&](Frame& received) { return self.handle.forward(received, options, timeout); });
}

nb::object try_receive(SubscriberSelf self) {
  Frame frame = unwrap(brief([&] { return self.p->handle.try_receive(); }));
  return frame ? make_instance<PyFrame>(std::move(frame)) : nb::none();
}

Result<Frame> wait_for_frame(Subscriber& subscriber, Timeout timeout) {
  Result<Frame> frame = brief([&] { return subscriber.try_receive(); });
  if (!frame || *frame) return frame;
  const WithoutGil unlocked;
  return subscriber.receive(timeout);
}

nb::object receive(SubscriberSelf self, nb::handle timeout) {
  return make_instance<PyFrame>(unwrap(wait_for_frame(self.p->handle, to_timeout(timeout))));
}

nb::object plain_receive(SubscriberSelf self) { return receive(self, nb::none()); }

nb::object next_frame(PySubscriber& self) {
  Result<Frame> frame = wait_for_frame(self.handle, forever);
  if (!frame && frame.error().code == Code::end_of_stream && PyErr_Occurred() == nullptr) {
    throw nb::stop_iteration();
  }
  return make_instance<PyFrame>(unwrap(std::move(frame)));
}

/// What publishers and subscribers have in common.
template <typename Endpoint>
nb::class_<Endpoint> bind_endpoint(nb::module_& module, const char* name, const char* doc) {
  nb::class_<Endpoint> type(module, name, doc);
  define_with(type, [](auto self) { self.p->close(); });
  type.def_prop_ro("name", [](const Endpoint& self) { return to_python(self.handle.name()); })
      .def(
          "fileno", [](Endpoint& self) { return unwrap(brief([&] { return self.handle.fd(); })); },
          "For select or epoll. When it is readable, call the try_ method until that gives None.")
      .def("close", &Endpoint::close, "Leaves the stream, and ends other threads' waits.")
      .def("__repr__", [name](const Endpoint& self) {
        return to_python(concat("<", name, " of ", quote(self.handle.name()), ">"));
      });
  return type;
}

/// A method that is a coroutine of tensorheap/_asyncio.py.
auto coroutine(const char* name) {
  return [name](nb::handle self, nb::handle timeout) {
    const Timeout checked = to_timeout(timeout);
    return imported("tensorheap._asyncio", name)(self, checked == forever ? nb::none() : timeout);
  };
}

void bind_publisher(nb::module_& module) {
  auto type = bind_endpoint<PyPublisher>(module, "Publisher", "The sending end of a stream.");
  type.def("acquire", acquire, nb::kw_only(), option("timeout", nb::none()),
           "A free frame, and a place in every lossless subscriber's queue.")
      .def("try_acquire", try_acquire, "As acquire(), but gives None rather than wait.")
      .def("acquire_async", coroutine("acquire"), nb::kw_only(), option("timeout", nb::none()),
           "As acquire(), for asyncio.")
      .def("forward", forward, nb::arg("frame"), nb::kw_only(), option("used", nb::none()),
           option("timestamp", nb::none()), option("metadata", nb::none()),
           option("fence", nb::none()), option("timeout", nb::none()),
           "Sends a received frame on, with new metadata and no copy. Returns its sequence number.")
      .def_prop_ro(
          "subscribers",
          [](PyPublisher& self) { return brief([&] { return self.handle.subscribers(); }); },
          "How many subscribers the next frame would be offered to.")
      .def(
          "wait_for_subscribers",
          [](PyPublisher& self, nb::handle count, nb::handle seconds) {
            const std::uint32_t wanted = to_uint32(count, "count");
            const Timeout timeout = to_timeout(seconds);
            blocking([&] { return self.handle.wait_for_subscribers(wanted, timeout); });
          },
          nb::arg("count") = 1, nb::kw_only(), option("timeout", nb::none()))
      .def(
          "finish",
          [](PyPublisher& self) {
            blocking([&] {
              self.handle.finish();
              return Result<>();
            });
          },
          "Closes, and has subscribers get EndOfStream once they have drained their queues.");
  add_shortcut<plain_acquire>(type, "acquire");
  add_shortcut<try_acquire>(type, "try_acquire");
}

void bind_subscriber(nb::module_& module) {
  auto type = bind_endpoint<PySubscriber>(
      module, "Subscriber", "A receiving end of a stream. `for` and `async for` give its frames.");
  type.def("receive", receive, nb::kw_only(), option("timeout", nb::none()),
           "The next frame. Raises Timeout, EndOfStream or HoldLimit.")
      .def("try_receive", try_receive, "As receive(), but gives None rather than wait.")
      .def("receive_async", coroutine("receive"), nb::kw_only(), option("timeout", nb::none()),
           "As receive(), for asyncio.")
      .def_prop_ro(
          "dropped",
          [](const PySubscriber& self) { return brief([&] { return self.handle.dropped(); }); },
          "Frames that were offered to this subscriber and that it will never receive.")
      .def_prop_ro(
          "at_hold_limit",
          [](const PySubscriber& self) {
            return brief([&] { return self.handle.at_hold_limit(); });
          },
          "It holds as many frames as its hold allows.")
      .def("__iter__", [](nb::handle self) { return self; })
      .def("__next__", next_frame)
      .def("__aiter__", [](nb::handle self) { return self; })
      .def("__anext__",
           [](nb::handle self) { return imported("tensorheap._asyncio", "next_frame")(self); });
  add_shortcut<plain_receive>(type, "receive");
  add_shortcut<try_receive>(type, "try_receive");
}

}  // namespace

void bind_streams(nb::module_& module) {
  bind_publisher(module);
  bind_subscriber(module);
}

}  // namespace tensorheap::python
