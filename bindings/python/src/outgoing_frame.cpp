// OutgoingFrame: of a stream, or a reply.
#include "convert.hpp"
#include "frames.hpp"
#include "source_arrays.hpp"

namespace tensorheap::python {
namespace {

using OutgoingSelf = nb::pointer_and_handle<PyOutgoingFrame>;

WriteView write_frame(PyOutgoingFrame& self) {
  return self.exclusively(self.memory().traits().needs_sync,
                          [](OutgoingFrame& frame) { return frame.write(); });
}

nb::object write_scope(OutgoingSelf self) {
  ArrayScope scope(write_frame(*self.p));
  self.p->remember(scope.arrays());
  return Box<ArrayScope>::make(std::move(scope));
}

std::uint64_t send_frame(PyOutgoingFrame& self, nb::handle used, nb::handle timestamp,
                         nb::handle metadata, nb::handle fence, nb::handle cause,
                         nb::handle origin) {
  const SendArguments arguments({used, timestamp, metadata, fence, cause, origin}, self.attributes);
  return self.send(arguments.options());
}

nb::object plain_send(OutgoingSelf self) {
  static const SendOptions defaults;
  const auto& [used, timestamp, metadata] = self.p->attributes;
  if (!used && !timestamp && !metadata) return nb::int_(self.p->send(defaults));
  return nb::int_(self.p->send(SendArguments({}, self.p->attributes).options()));
}

/// The frame's attributes, which are of no use once it has gone.
SendAttributes& attributes_of(PyOutgoingFrame& self) {
  static_cast<void>(self.memory());
  return self.attributes;
}

struct NewSize {
  std::string field;
  std::vector<std::uint64_t> shape;
};

/// What would resize `field` of `layout` to the size that it has now.
NewSize present_size(const Layout& layout, const std::string& field) {
  const auto found = find_field(layout, field);
  const Layout& part = found ? (*found)->layout : layout;
  if (const auto* image = std::get_if<Image>(&part)) return {field, {image->height, image->width}};
  if (const auto* tensor = std::get_if<Tensor>(&part)) return {field, tensor->shape};
  return {field, {}};
}

/// All of them, or none.
Result<> resize_all(OutgoingFrame& frame, const std::vector<NewSize>& sizes) {
  std::vector<NewSize> earlier;
  for (const auto& [field, shape] : sizes) {
    if (sizes.size() > 1) earlier.push_back(present_size(frame.layout(), field));
    Result<> resized = frame.resize(field, shape);
    if (resized) continue;
    for (const NewSize& size : earlier) std::ignore = frame.resize(size.field, size.shape);
    return resized;
  }
  return {};
}

void resize(PyOutgoingFrame& self, const nb::args& shape, const nb::kwargs& fields) {
  if (shape.size() + (fields.empty() ? 0 : 1) != 1) {
    throw nb::type_error("resize() takes one shape, or for a record a shape for each keyword");
  }
  std::vector<NewSize> sizes;
  for (const nb::handle whole : shape) sizes.push_back({{}, to_shape(whole)});
  for (const auto [name, lengths] : fields) {
    sizes.push_back({to_text(name, "a field's name"), to_shape(lengths)});
  }
  self.exclusively(false, [&](OutgoingFrame& frame) { return resize_all(frame, sizes); });
}

void bind_attributes(nb::class_<PyOutgoingFrame, PyMemory>& type) {
  using Self = PyOutgoingFrame&;
  type.def_prop_ro(
          "index", [](Self self) { return self.memory().index(); },
          "Where its buffer stands in the `pool` that was given to Client.publish().")
      .def_prop_rw(
          "used", [](Self self) { return attributes_of(self).used.value_or(self.memory().size()); },
          [](Self self, nb::handle used) { attributes_of(self).update({.used = used}); })
      .def_prop_rw(
          "timestamp",
          [](Self self) {
            const auto timestamp = attributes_of(self).timestamp;
            return timestamp ? nb::cast(*timestamp) : nb::none();
          },
          [](Self self, nb::handle time) { attributes_of(self).update({.timestamp = time}); })
      .def_prop_rw(
          "metadata",
          [](Self self) -> nb::object {
            return attributes_of(self).metadata ? self.attributes.metadata : nb::bytes("");
          },
          [](Self self, nb::handle data) { attributes_of(self).update({.metadata = data}); });
}

}  // namespace

void PyOutgoingFrame::fill(const SourceArrays& sources) {
  exclusively(sources.large() || memory().traits().needs_sync,
              [&](OutgoingFrame& frame) { return frame.fill(sources.arrays()); });
}

std::uint64_t PyOutgoingFrame::send(const SendOptions& options) {
  // First, so that the caller has its memory back by the time that it sees the reply.
  if (request_ != nullptr && is_open()) request_->release();
  const std::uint64_t sequence =
      exclusively(false, [&](OutgoingFrame& frame) { return frame.send(options); });
  give_back();
  return sequence;
}

void PyOutgoingFrame::remember(nb::object arrays) {
  if (last_written_) earlier_written_.push_back(std::move(last_written_));
  last_written_ = std::move(arrays);
}

void PyOutgoingFrame::give_back() {
  if (last_written_) {
    freeze(std::exchange(last_written_, {}));
    for (const nb::object& arrays : std::exchange(earlier_written_, {})) freeze(arrays);
  }
  release();
}

void bind_outgoing_frame(nb::module_& module) {
  using Self = PyOutgoingFrame&;
  nb::class_<PyOutgoingFrame, PyMemory> type(
      module, "OutgoingFrame",
      "A free buffer of a stream, to fill and send. It holds the bytes of some earlier frame, and "
      "is at its largest until it is resized.");
  define_with(type, [](auto self) { self.p->give_back(); });
  bind_attributes(type);
  type.def("write", write_scope,
           "A scope with an array that is writable until the scope ends or the frame is sent.")
      .def("read",
           [](Self self) {
             return ArrayScope(self.exclusively(self.memory().traits().needs_sync,
                                                [](OutgoingFrame& frame) { return frame.read(); }));
           })
      .def("resize", resize,
           "Sets the sizes that vary: a tensor's shape or an image's (height, width), and for a "
           "record one for each keyword. Shortening only the first axis keeps the contents.")
      .def(
          "fill",
          [](Self self, nb::handle array) {
            // A copy, since another thread may release the frame while the array is converted.
            const Layout bounds = self.memory().bounds();
            self.fill({array, bounds});
          },
          nb::arg("array").none(), "Resizes, and copies an array or a mapping of them in.")
      .def("send", send_frame, nb::kw_only(), optional("used"), optional("timestamp"),
           optional("metadata"), optional("fence"), optional("cause"), optional("origin"),
           "Offers the frame to every subscriber, and returns its sequence number. Arguments "
           "override the attributes of the same names. After an error the frame is still held.")
      .def("release", &PyOutgoingFrame::give_back, "Gives the buffer back unsent.")
      .def("__dlpack__", [](Self self, const nb::kwargs& options) {
        if (is_on_cuda(self))
          return imported("tensorheap.cuda", "_export")(nb::find(self), options);
        return ArrayScope::of_bits(write_frame(self)).to_dlpack(options);
      });
  add_shortcut<write_scope>(type, "write");
  add_shortcut<plain_send>(type, "send");
}

}  // namespace tensorheap::python
