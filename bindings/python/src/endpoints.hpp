// What publishers, subscribers, services and callers have in common in Python, and what the two
// that receive have besides. Each wait first tries without giving up the GIL.
#pragma once

#include <algorithm>
#include <iterator>

#include "convert.hpp"
#include "frames.hpp"
#include "tasks.hpp"

namespace tensorheap::python {

template <typename Endpoint>
nb::class_<Endpoint> bind_endpoint(nb::module_& module, const char* name, const char* doc) {
  nb::class_<Endpoint> type(module, name, doc);
  define_with(type, [](auto self) { self.p->close(); });
  type.def_prop_ro("name", [](const Endpoint& self) { return to_python(self.handle.name()); })
      .def(
          "fileno", [](Endpoint& self) { return unwrap(brief([&] { return self.handle.fd(); })); },
          "For select or epoll. When it is readable, call the try_ method until that gives None.")
      .def(
          "close", [](Endpoint& self) { self.close(); }, "Leaves, and ends other threads' waits.")
      .def("__repr__", [name](const Endpoint& self) {
        return to_python(concat("<", name, " of ", quote(self.handle.name()), ">"));
      });
  return type;
}

/// The methods of a PySubscriber or a PyService. `Wrap`(self, frame) makes a frame's object.
template <typename Receiver, auto Wrap>
class Receiving {
 public:
  static void bind(nb::class_<Receiver>& type) {
    type.def("receive", receive, nb::kw_only(), optional("timeout"),
             "The next one. Raises Timeout, EndOfStream or HoldLimit.")
        .def("try_receive", try_receive, "As receive(), but gives None rather than wait.")
        .def("receive_async", timed_coroutine("receive"), nb::kw_only(), optional("timeout"),
             "As receive(), for asyncio.")
        .def(
            "receive_batch", receive_batch, nb::arg("n"), nb::kw_only(), option("linger", 0.0),
            optional("timeout"),
            "Waits for one, and then up to `linger` for more. A list of 1 to `n`, within the hold.")
        .def("receive_batch_async", receive_batch_async, nb::arg("n"), nb::kw_only(),
             option("linger", 0.0), optional("timeout"), "As receive_batch(), for asyncio.")
        .def("_try_receive_more", try_receive_more)
        .def("_batch_is_over",
             [](Receiver& self) { return brief([&] { return self.handle.batch_is_over(); }); })
        .def("_put_back", put_back)
        .def_prop_ro(
            "at_hold_limit",
            [](const Receiver& self) {
              return self.put_back.empty() && brief([&] { return self.handle.at_hold_limit(); });
            },
            "It holds as many as its hold allows.")
        .def("__iter__", [](nb::handle self) { return self; })
        .def("__next__", next)
        .def("__aiter__", [](nb::handle self) { return self; })
        .def("__anext__", [](nb::handle self) { return coroutine("next_frame")(self); });
    add_shortcut<receive>(type, "receive");
    add_shortcut<try_receive>(type, "try_receive");
  }

 private:
  using Self = nb::pointer_and_handle<Receiver>;

  [[gnu::noinline]] static nb::object first_put_back(Self self) {
    Frame frame = std::move(self.p->put_back.front());
    self.p->put_back.erase(self.p->put_back.begin());
    return Wrap(self, std::move(frame));
  }

  static auto wait_for_frame(Self self, Timeout timeout) {
    auto frame = brief([&] { return self.p->handle.try_receive(); });
    if (!frame || *frame) return frame;
    const WithoutGil unlocked;
    return self.p->handle.receive(timeout);
  }

  static nb::object receive(Self self, nb::handle seconds) {
    const Timeout timeout = to_timeout(seconds);
    if (!self.p->put_back.empty()) return first_put_back(self);
    return Wrap(self, unwrap(wait_for_frame(self, timeout)));
  }

  static nb::object try_receive(Self self) {
    if (!self.p->put_back.empty()) return first_put_back(self);
    auto frame = unwrap(brief([&] { return self.p->handle.try_receive(); }));
    return frame ? Wrap(self, std::move(frame)) : nb::none();
  }

  static nb::object try_receive_more(Self self) {
    if (!self.p->put_back.empty()) return first_put_back(self);
    auto frame = brief([&] { return self.p->handle.try_receive_more(); });
    return frame ? Wrap(self, std::move(frame)) : nb::none();
  }

  static nb::object next(Self self) {
    if (!self.p->put_back.empty()) return first_put_back(self);
    auto frame = wait_for_frame(self, forever);
    if (!frame && frame.error().code == Code::end_of_stream && PyErr_Occurred() == nullptr) {
      throw nb::stop_iteration();
    }
    return Wrap(self, unwrap(std::move(frame)));
  }

  static std::size_t batch_size(nb::handle n) {
    const std::uint64_t most = to_unsigned(n, "a batch's size");
    if (most == 0) raise(Code::invalid_argument, "a batch's size must be at least 1");
    return most;
  }

  static nb::list receive_batch(Self self, nb::handle n, nb::handle more, nb::handle seconds) {
    const std::size_t most = batch_size(n);
    const Timeout linger = to_timeout(more);
    const Timeout timeout = to_timeout(seconds);
    nb::list batch;
    while (!self.p->put_back.empty() && batch.size() < most) batch.append(first_put_back(self));
    if (!batch.empty()) return batch;
    auto frames = [&] {
      const WithoutGil unlocked;
      return self.p->handle.receive_batch(most, linger, timeout);
    }();
    if (frames && PyErr_Occurred() != nullptr) {
      // A signal handler raised while it lingered.
      keep(self, {std::move_iterator(frames->begin()), std::move_iterator(frames->end())});
    }
    for (auto& frame : unwrap(std::move(frames))) batch.append(Wrap(self, std::move(frame)));
    return batch;
  }

  static nb::object receive_batch_async(Self self, nb::handle n, nb::handle linger,
                                        nb::handle timeout) {
    return coroutine("receive_batch")(self.h, batch_size(n), checked_seconds(linger),
                                      checked_seconds(timeout));
  }

  static void keep(Self self, std::vector<Frame> frames) {
    if (self.p->closed) return self.p->give_up(std::move(frames));
    self.p->put_back.insert(self.p->put_back.begin(), std::move_iterator(frames.begin()),
                            std::move_iterator(frames.end()));
  }

  static void put_back(Self self, const nb::list& batch) {
    std::vector<Frame> frames;
    for (const nb::handle each : batch) frames.push_back(nb::cast<PyFrame&>(each).take());
    keep(self, std::move(frames));
    wake_tasks(self.h);
  }
};

}  // namespace tensorheap::python
