// Frame.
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

nb::object read_scope(nb::pointer_and_handle<PyFrame> self, nb::handle timeout) {
  return Box<ArrayScope>::make(ArrayScope(read_frame(*self.p, to_timeout(timeout))));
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
  self.hand_over(false, [&](Frame& frame) {
    frame.release(std::move(copy));
    return Result<>();
  });
}

}  // namespace

PyFrame::PyFrame(Frame frame)
    : PyLoan(std::move(frame)),
      sequence(memory().sequence()),
      timestamp(memory().timestamp()),
      used(memory().used()),
      origin(memory().origin()),
      redelivered(memory().redelivered()) {
  if (const std::string& name = memory().stream(); name != origin.stream) other_stream_ = name;
}

void bind_received_frame(nb::module_& module) {
  nb::class_<PyFrame, PyMemory> type(
      module, "Frame",
      "A received frame, on loan and read-only. It goes back when it and its arrays are gone.");
  define_with(type, [](auto self) { self.p->release(); });
  type.def_ro("sequence", &PyFrame::sequence, "Counts its publisher's frames, from 0.")
      .def_ro("timestamp", &PyFrame::timestamp, "In the nanoseconds of time.monotonic_ns().")
      .def_ro("used", &PyFrame::used, "How many bytes hold data.")
      .def_prop_ro(
          "stream", [](const PyFrame& self) { return to_python(self.stream()); },
          "The stream that it came on.")
      .def_prop_ro(
          "origin", [](const PyFrame& self) { return to_python(self.origin); },
          "Its own (stream, epoch, sequence), unless it was forwarded or sent with a cause.")
      .def_ro("redelivered", &PyFrame::redelivered,
              "Another member of the group had received it, and died.")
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
      .def("read", read_scope, nb::kw_only(), optional("timeout"),
           "A scope with a read-only array. It waits for the frame's fence, if there is one.")
      .def(
          "write",
          [](const PyFrame& /*self*/) {
            raise(Code::read_only,
                  "a received frame is read-only, since other subscribers see the same memory. "
                  "Acquire a frame of your own stream, copy into it, and draw on that");
          },
          "Raises ReadOnly.")
      .def("release", release_frame, nb::kw_only(), optional("fence"),
           "Gives the frame back. Its buffer is not reused before `fence` signals.")
      .def("__dlpack__", [](PyFrame& self, const nb::kwargs& options) {
        if (is_on_cuda(self))
          return imported("tensorheap.cuda", "_export")(nb::find(self), options);
        return ArrayScope::of_bits(read_frame(self, forever)).to_dlpack(options);
      });
  add_shortcut<read_scope>(type, "read");
  add_shortcut<plain_release>(type, "release");
}

}  // namespace tensorheap::python
