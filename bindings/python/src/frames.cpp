// Frame and OutgoingFrame.
#include "frames.hpp"

#include <fcntl.h>

#include "convert.hpp"
#include "error/fail.hpp"
#include "fence/fence.hpp"

namespace tensorheap::python {
namespace {

ReadView read_frame(PyFrame& self, Timeout timeout) {
  const Frame& frame = self.memory();
  const bool may_wait = frame.fence() >= 0 || frame.traits().needs_sync;
  return self.exclusively(may_wait, [&](Frame& held) { return held.read(timeout); });
}

WriteView write_frame(PyOutgoingFrame& self) {
  return self.exclusively(self.memory().traits().needs_sync,
                          [](OutgoingFrame& frame) { return frame.write(); });
}

nb::object write_scope(nb::pointer_and_handle<PyOutgoingFrame> self) {
  ArrayScope scope(write_frame(*self.p));
  self.p->remember(scope.arrays());
  return Box<ArrayScope>::make(std::move(scope));
}

nb::object plain_read(nb::pointer_and_handle<PyFrame> self) {
  return Box<ArrayScope>::make(ArrayScope(read_frame(*self.p, forever)));
}

nb::object plain_release(nb::pointer_and_handle<PyFrame> self) {
  self.p->release();
  return nb::none();
}

void release_frame(PyFrame& self, nb::handle fence) {
  if (fence.is_none() || !self.is_open()) return self.release();
  unwrap(Fence::check(to_fd(fence)));
  UniqueFd copy(fcntl(to_fd(fence), F_DUPFD_CLOEXEC, 0));
  if (!copy) raise(fail_errno("cannot duplicate the fence").value());
  self.exclusively(false, [&](Frame& frame) {
    frame.release(std::move(copy));
    return Result<>();
  });
}

std::uint64_t send_frame(PyOutgoingFrame& self, nb::handle used, nb::handle timestamp,
                         nb::handle metadata, nb::handle fence) {
  SendArguments arguments = self.arguments;
  arguments.update(used, timestamp, metadata);
  const SendOptions options = arguments.options(fence);
  const std::uint64_t sequence =
      self.exclusively(false, [&](OutgoingFrame& frame) { return frame.send(options); });
  self.give_back();
  return sequence;
}

nb::object plain_send(nb::pointer_and_handle<PyOutgoingFrame> self) {
  return nb::int_(send_frame(*self.p, nb::none(), nb::none(), nb::none(), nb::none()));
}

/// The frame's arguments, which are of no use once it has gone.
SendArguments& arguments_of(PyOutgoingFrame& self) {
  static_cast<void>(self.memory());
  return self.arguments;
}

void bind_received_frame(nb::module_& module) {
  nb::class_<PyFrame, PyMemory> type(
      module, "Frame",
      "A received frame, on loan and read-only. It goes back when it and its arrays are gone.");
  define_with(type, [](auto self) { self.p->release(); });
  type.def_ro("sequence", &PyFrame::sequence, "Counts its publisher's frames, from 0.")
      .def_ro("timestamp", &PyFrame::timestamp, "In the nanoseconds of time.monotonic_ns().")
      .def_ro("used", &PyFrame::used, "How many bytes hold data.")
      .def_prop_ro("metadata",
                   [](const PyFrame& self) {
                     const auto bytes = self.memory().metadata();
                     return nb::bytes(bytes.data(), bytes.size());
                   })
      .def_prop_ro(
          "fence",
          [](const PyFrame& self) -> nb::object {
            const int fence = self.memory().fence();
            return fence < 0 ? nb::none() : nb::cast(fence);
          },
          "The borrowed sync_file that the frame was sent with, or None.")
      .def(
          "read",
          [](PyFrame& self, nb::handle timeout) {
            return ArrayScope(read_frame(self, to_timeout(timeout)));
          },
          nb::kw_only(), option("timeout", nb::none()),
          "A scope with a read-only array. It waits for the frame's fence, if there is one.")
      .def(
          "write",
          [](const PyFrame& /*self*/) {
            raise(Code::read_only,
                  "a received frame is read-only, since other subscribers see the same memory. "
                  "Acquire a frame of your own stream, copy into it, and draw on that");
          },
          "Raises ReadOnly.")
      .def("release", release_frame, nb::kw_only(), option("fence", nb::none()),
           "Gives the frame back. Its buffer is not reused before `fence` signals.")
      .def("__dlpack__", [](PyFrame& self, const nb::kwargs& options) {
        return ArrayScope::of_bits(read_frame(self, forever)).to_dlpack(options);
      });
  add_shortcut<plain_read>(type, "read");
  add_shortcut<plain_release>(type, "release");
}

void bind_outgoing_frame(nb::module_& module) {
  using Self = PyOutgoingFrame&;
  nb::class_<PyOutgoingFrame, PyMemory> type(
      module, "OutgoingFrame",
      "A free buffer of a stream, to fill and send. It holds the bytes of some earlier frame.");
  define_with(type, [](auto self) { self.p->give_back(); });
  type.def("write", write_scope,
           "A scope with an array that is writable until the scope ends or the frame is sent.")
      .def("read",
           [](Self self) {
             return ArrayScope(self.exclusively(self.memory().traits().needs_sync,
                                                [](OutgoingFrame& frame) { return frame.read(); }));
           })
      .def_prop_ro(
          "index", [](Self self) { return self.memory().index(); },
          "Where its buffer stands in the `pool` that was given to Client.publish().")
      .def_prop_rw(
          "used", [](Self self) { return arguments_of(self).used.value_or(self.memory().size()); },
          [](Self self, nb::handle used) {
            arguments_of(self).update(used, nb::none(), nb::none());
          })
      .def_prop_rw(
          "timestamp",
          [](Self self) {
            const auto timestamp = arguments_of(self).timestamp;
            return timestamp ? nb::cast(*timestamp) : nb::none();
          },
          [](Self self, nb::handle time) {
            arguments_of(self).update(nb::none(), time, nb::none());
          })
      .def_prop_rw(
          "metadata",
          [](Self self) -> nb::object {
            return arguments_of(self).metadata ? self.arguments.metadata : nb::bytes("");
          },
          [](Self self, nb::handle data) {
            arguments_of(self).update(nb::none(), nb::none(), data);
          })
      .def("send", send_frame, nb::kw_only(), option("used", nb::none()),
           option("timestamp", nb::none()), option("metadata", nb::none()),
           option("fence", nb::none()),
           "Offers the frame to every subscriber, and returns its sequence number. Arguments "
           "override the attributes of the same names. After an error the frame is still held.")
      .def("release", &PyOutgoingFrame::give_back, "Gives the buffer back unsent.")
      .def("__dlpack__", [](Self self, const nb::kwargs& options) {
        return ArrayScope::of_bits(write_frame(self)).to_dlpack(options);
      });
  add_shortcut<write_scope>(type, "write");
  add_shortcut<plain_send>(type, "send");
}

}  // namespace

void SendArguments::update(nb::handle new_used, nb::handle new_timestamp, nb::handle new_metadata) {
  if (!new_used.is_none()) used = to_unsigned(new_used, "used");
  if (!new_timestamp.is_none()) {
    std::int64_t nanoseconds = 0;
    if (!nb::try_cast(new_timestamp, nanoseconds)) {
      throw nb::type_error("a timestamp must be nanoseconds, as an integer of at most 64 bits");
    }
    timestamp = nanoseconds;
  }
  if (!new_metadata.is_none()) {
    nb::object bytes = nb::steal(PyBytes_FromObject(new_metadata.ptr()));
    if (!bytes) throw nb::python_error();
    metadata = std::move(bytes);
  }
}

SendOptions SendArguments::options(nb::handle fence) const {
  SendOptions options{.used = used, .timestamp = timestamp};
  if (metadata) {
    const auto bytes = nb::borrow<nb::bytes>(metadata);
    options.metadata = {static_cast<const std::byte*>(bytes.data()), bytes.size()};
  }
  if (!fence.is_none()) options.fence = to_fd(fence);
  return options;
}

void PyOutgoingFrame::remember(nb::object arrays) {
  if (last_written) earlier_written.push_back(std::move(last_written));
  last_written = std::move(arrays);
}

void PyOutgoingFrame::give_back() {
  if (last_written) {
    freeze(std::exchange(last_written, {}));
    for (const nb::object& arrays : std::exchange(earlier_written, {})) freeze(arrays);
  }
  release();
}

void bind_frames(nb::module_& module) {
  bind_received_frame(module);
  bind_outgoing_frame(module);
}

}  // namespace tensorheap::python
