// Publisher and Subscriber.
#include "endpoints.hpp"
#include "source_arrays.hpp"

namespace tensorheap::python {
namespace {

using PublisherSelf = nb::pointer_and_handle<PyPublisher>;
using SubscriberSelf = nb::pointer_and_handle<PySubscriber>;

nb::object wrap_outgoing(PublisherSelf self, OutgoingFrame&& frame) {
  return make_instance<PyOutgoingFrame>(std::move(frame), nb::borrow(self.h));
}

nb::object try_acquire(PublisherSelf self) {
  OutgoingFrame frame = unwrap(brief([&] { return self.p->handle.try_acquire(); }));
  return frame ? wrap_outgoing(self, std::move(frame)) : nb::none();
}

OutgoingFrame wait_for_free_frame(Publisher& publisher, nb::handle seconds) {
  const Timeout timeout = to_timeout(seconds);
  OutgoingFrame frame = unwrap(brief([&] { return publisher.try_acquire(); }));
  if (!frame) frame = blocking([&] { return publisher.acquire(timeout); });
  return frame;
}

nb::object acquire(PublisherSelf self, nb::handle timeout) {
  return wrap_outgoing(self, wait_for_free_frame(self.p->handle, timeout));
}

nb::object send_array(PublisherSelf self, nb::handle array, const SendKeywords& keywords,
                      nb::handle timeout) {
  const SendArguments arguments(keywords);
  const SourceArrays sources(array, self.p->handle.layout());
  PyOutgoingFrame frame(wait_for_free_frame(self.p->handle, timeout), nb::borrow(self.h));
  frame.fill(sources);
  return nb::int_(frame.send(arguments.options()));
}

nb::object send_async(PublisherSelf self, nb::handle array, const SendKeywords& keywords,
                      nb::handle timeout) {
  return start_sending(coroutine("send"), self.h, array, keywords, timeout);
}

nb::object forward(PublisherSelf self, nb::handle given, const SendKeywords& keywords,
                   nb::handle seconds) {
  if (!nb::isinstance<PyFrame>(given)) wrong_type(given, "what is forwarded", "a received Frame");
  const SendArguments arguments(keywords);
  const Timeout timeout = to_timeout(seconds);
  return nb::int_(nb::cast<PyFrame&>(given).hand_over(true, [&](Frame& received) {
    return self.p->handle.forward(received, arguments.options(), timeout);
  }));
}

std::shared_ptr<Buffer> lent_buffer(nb::handle given) {
  if (!nb::isinstance<PyBuffer>(given)) wrong_type(given, "what is lent", "a Buffer");
  return nb::cast<const PyBuffer&>(given).get();
}

nb::object lend_buffer(PublisherSelf self, nb::handle given, const SendKeywords& keywords,
                       nb::handle seconds) {
  const auto buffer = lent_buffer(given);
  const SendArguments arguments(keywords);
  const Timeout timeout = to_timeout(seconds);
  return nb::int_(
      blocking([&] { return self.p->handle.lend(*buffer, arguments.options(), timeout); }));
}

void take_back(PyPublisher& self, nb::handle given, nb::handle seconds, bool drop_queued) {
  const auto buffer = lent_buffer(given);
  const TakeBackOptions options{to_timeout(seconds), drop_queued};
  blocking([&] { return self.handle.take_back(*buffer, options); });
}

void finish(PyPublisher& self, nb::handle seconds) {
  if (seconds.is(nb::ellipsis())) {
    return blocking([&] {
      self.handle.finish();
      return Result<>();
    });
  }
  const Timeout timeout = to_timeout(seconds);
  blocking([&] { return self.handle.finish(timeout); });
}

void bind_publisher(nb::module_& module) {
  auto type = bind_endpoint<PyPublisher>(module, "Publisher", "The sending end of a stream.");
  type.def("acquire", acquire, nb::kw_only(), optional("timeout"),
           "A free frame, and a place in every lossless subscriber's queue.")
      .def("try_acquire", try_acquire, "As acquire(), but gives None rather than wait.")
      .def("acquire_async", timed_coroutine("acquire"), nb::kw_only(), optional("timeout"),
           "As acquire(), for asyncio.")
      .def_prop_ro(
          "layout", [](const PyPublisher& self) { return layout_to_python(self.handle.layout()); },
          "As it was given, with its bounds.")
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
          nb::arg("count") = 1, nb::kw_only(), optional("timeout"))
      .def(
          "count_skipped",
          [](PyPublisher& self, nb::handle frames, bool as_dropped) {
            const std::uint64_t count = to_unsigned(frames, "frames");
            brief([&] { self.handle.count_skipped(count, as_dropped); });
          },
          nb::arg("frames") = 1, nb::kw_only(), nb::arg("as_dropped") = false,
          "Tells the operator of frames that the source passed over. With `as_dropped`, its "
          "subscribers count them too.")
      .def("finish", finish, nb::kw_only(), option("timeout", nb::ellipsis()),
           "Closes, and has subscribers get EndOfStream once they have drained their queues. With "
           "a `timeout`, even None, it first waits for lossless groups to release every frame.")
      .def("finish_async", timed_coroutine("finish"), nb::kw_only(), optional("timeout"),
           "As finish(timeout=), for asyncio.");
  define_sending<send_array>(
      type, "send", "array",
      "Acquires, resizes, copies and sends an array, or a mapping of them for a record. Returns "
      "the sequence number.");
  define_sending<send_async>(type, "send_async", "array", "As send(), for asyncio.");
  define_sending<forward>(
      type, "forward", "frame",
      "Sends a received frame on, with new metadata and no copy. Returns its sequence number.");
  define_sending<lend_buffer>(type, "lend", "buffer",
                              "Sends a Buffer as it is. Write to it again only after take_back().");
  type.def(
      "take_back", take_back, nb::arg("buffer").none(), nb::kw_only(), optional("timeout"),
      nb::arg("drop_queued") = false,
      "Waits until nobody has a buffer that was lent. `latest` queues can be made to drop it.");
  add_shortcut<acquire>(type, "acquire");
  add_shortcut<try_acquire>(type, "try_acquire");
  add_shortcut<without_keywords<send_array, PyPublisher>>(type, "send");
}

nb::object wrap_frame(SubscriberSelf /*self*/, Frame&& frame) {
  return make_instance<PyFrame>(std::move(frame));
}

void bind_subscriber(nb::module_& module) {
  auto type = bind_endpoint<PySubscriber>(
      module, "Subscriber", "A receiving end of a stream. `for` and `async for` give its frames.");
  Receiving<PySubscriber, wrap_frame>::bind(type);
  type.def_prop_ro(
          "dropped",
          [](const PySubscriber& self) { return brief([&] { return self.handle.dropped(); }); },
          "Frames that were offered to this subscriber and that it will never receive.")
      .def_prop_ro(
          "connected",
          [](const PySubscriber& self) { return brief([&] { return self.handle.connected(); }); },
          "It has a live publisher.")
      .def_prop_ro(
          "layout",
          [](const PySubscriber& self) {
            const auto layout = brief([&] { return self.handle.layout(); });
            return layout ? layout_to_python(*layout) : nb::none();
          },
          "What the publisher gave, with its bounds. None if there is none, or if they differ.");
}

}  // namespace

void bind_streams(nb::module_& module) {
  bind_publisher(module);
  bind_subscriber(module);
}

}  // namespace tensorheap::python
