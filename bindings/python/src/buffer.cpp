// Memory and Buffer.
#include <algorithm>

#include "convert.hpp"
#include "handles.hpp"
#include "memory/capabilities.hpp"
#include "scope.hpp"

namespace tensorheap::python {
namespace {

using BufferSelf = nb::pointer_and_handle<PyBuffer>;

void destroy_buffer(Buffer* buffer) {
  brief([&] { delete buffer; });
}

AnyView open_view(const PyBuffer& self, bool write) {
  const auto buffer = self.get();
  // Only a cache sync can wait, for a device's implicit fence.
  const auto call = [&](auto open) {
    return buffer->traits().needs_sync ? blocking(open) : unwrap(brief(open));
  };
  if (write) return call([&] { return buffer->write(); });
  return call([&] { return buffer->read(); });
}

std::vector<Region> regions_of(const PyBuffer& self) {
  const auto buffer = self.get();
  return blocking([&] { return buffer->regions(); });
}

Region find_region(const PyBuffer& self, nb::handle region) {
  if (!nb::isinstance<nb::str>(region)) return to_region(region);
  const std::string name = to_text(region, "a region");
  const auto regions = regions_of(self);
  const auto found = std::ranges::find(regions, name, &Region::name);
  if (found == regions.end()) {
    raise(Code::not_found, "buffer ", self.id(), " has no region ", quote(name),
          ". See its `regions`");
  }
  return *found;
}

template <bool Write>
ArrayScope open_buffer_scope(const PyBuffer& self, nb::handle region) {
  if (region.is_none()) return ArrayScope(open_view(self, Write));
  const Region part = find_region(self, region);
  return ArrayScope(open_view(self, Write), &part);
}

nb::object share(const std::shared_ptr<Buffer>& buffer, bool writable, Timeout keep) {
  return to_python(blocking([&] { return buffer->share({.writable = writable, .keep = keep}); }));
}

void release_buffer(BufferSelf self) {
  if (!self.p->is_open()) return self.p->drop();
  self.p->park();
  if (!nb::cast<bool>(imported("tensorheap._queues", "drop_later")(self.h))) self.p->drop();
}

nb::object reduce_buffer(const PyBuffer& self) {
  const auto buffer = self.held();
  const Timeout keep = to_timeout(imported("tensorheap._queues", "KEEP_SECONDS"));
  return nb::make_tuple(
      imported("tensorheap._queues", "reopen"),
      nb::make_tuple(self.client().attr("dir"), share(buffer, buffer->writable(), keep)));
}

void bind_memory(nb::module_& module) {
  using Self = const PyMemory&;
  nb::class_<PyMemory>(module, "Memory", "What buffers and frames have in common.")
      .def_prop_ro("id", [](Self self) { return to_python(self.memory().id()); })
      .def_prop_ro("name", [](Self self) { return to_python(self.memory().name()); })
      .def_prop_ro("heap", [](Self self) { return to_python(self.memory().heap()); })
      .def_prop_ro(
          "layout", [](Self self) { return layout_to_python(Layout(self.memory().layout())); },
          "Complete, with strides and offsets, and with actual sizes in place of bounds.")
      .def_prop_ro(
          "bounds", [](Self self) { return layout_to_python(Layout(self.memory().bounds())); },
          "The layout as it was allocated, with its UpTo sizes.")
      .def_prop_ro(
          "size", [](Self self) { return self.memory().size(); },
          "The bytes that the layout and the needs call for.")
      .def_prop_ro(
          "capacity", [](Self self) { return self.memory().capacity(); },
          "The bytes that the memory really has.")
      .def_prop_ro("traits", [](Self self) { return to_python(Traits(self.memory().traits())); })
      .def_prop_ro("writable", [](Self self) { return self.memory().writable(); })
      .def_prop_ro(
          "closed", [](Self self) { return !self.is_open(); }, "It was released or sent.")
      .def(
          "fileno", [](Self self) { return unwrap(self.memory().fd()); },
          "The borrowed descriptor. Nobody can tell who has it, so the memory is never reused.")
      .def(
          "locate",
          [](Self self, nb::handle offset) {
            const std::uint64_t wanted = to_unsigned(offset, "an offset");
            const FdLocation found = unwrap(self.memory().locate(wanted));
            return nb::make_tuple(found.fd, found.offset);
          },
          nb::arg("offset"), "The (fd, offset) of a byte, for imports with an fd for each plane.")
      .def(
          "hardware_buffer",
          [](Self self) -> nb::object {
            void* const pointer = self.memory().hardware_buffer();
            return pointer == nullptr ? nb::none() : nb::steal(PyLong_FromVoidPtr(pointer));
          },
          "The address of the borrowed AHardwareBuffer, or None for other memory.")
      .def("__array__",
           [](nb::pointer_and_handle<PyMemory> self, const nb::args& given,
              const nb::kwargs& named) {
             return imported("tensorheap._interop", "as_array")(self.h, *given, **named);
           })
      .def("__dlpack_device__",
           [](nb::pointer_and_handle<PyMemory> self) {
             // kDLCPU and kDLCUDA.
             if (!self.p->is_open() || !is_on_cuda(*self.p)) return nb::make_tuple(1, 0);
             return nb::make_tuple(2, imported("tensorheap._native", "_cuda_device")(self.h));
           })
      .def("__repr__", [](nb::pointer_and_handle<PyMemory> self) {
        const std::string type = nb::str(self.h.type().attr("__name__")).c_str();
        if (!self.p->is_open()) return to_python(concat("<", type, ", closed>"));
        const MemoryHandle& memory = self.p->memory();
        return to_python(concat("<", type, ' ', memory.id(), ' ', quote(memory.name()), ": ",
                                to_string(memory.layout()), " in ", printable(memory.heap()), ">"));
      });
}

}  // namespace

PyBuffer::PyBuffer(Buffer buffer, nb::object client)
    : client_(std::move(client)),
      buffer_(new Buffer(std::move(buffer)), destroy_buffer),
      id_(buffer_->id()) {}

std::shared_ptr<Buffer> PyBuffer::get() const {
  if (released_) raise(Code::closed, "buffer ", id_, " was released");
  return held();
}

std::shared_ptr<Buffer> PyBuffer::held() const {
  if (!buffer_) raise(Code::closed, "buffer ", id_, " was released");
  return buffer_;
}

void PyBuffer::drop() {
  released_ = true;
  buffer_.reset();
}

void bind_buffer(nb::module_& module) {
  bind_memory(module);
  using Self = const PyBuffer&;
  nb::class_<PyBuffer, PyMemory> type(
      module, "Buffer", nb::is_weak_referenceable(),
      "One client's hold on a buffer. The memory goes when its last holder lets go.");
  define_with(type, release_buffer);
  type.def_prop_ro("id", [](Self self) { return to_python(self.id()); })
      .def("read", open_buffer_scope<false>, nb::kw_only(), optional("region"),
           "A scope with a read-only array of the buffer, or of a Region or its name.")
      .def("write", open_buffer_scope<true>, nb::kw_only(), optional("region"),
           "A scope with an array that is writable until the scope ends.")
      .def(
          "map",
          [](Self self) {
            // Its error says why such an array could not be used.
            if (!capabilities_of(self.memory().traits().kind).mappable) unwrap(self.memory().map());
            return ArrayScope::shown(ArrayScope(open_view(self, self.memory().writable())).end());
          },
          "An array outside any scope, for runtimes that keep a pointer. Nothing syncs its caches.")
      .def(
          "share",
          [](Self self, bool writable, nb::handle keep) {
            return share(self.get(), writable, keep.is_none() ? Timeout::zero() : to_timeout(keep));
          },
          nb::kw_only(), nb::arg("writable") = false, optional("keep"),
          "A token for Client.open(). It holds the buffer only for `keep` seconds or until opened.")
      .def_prop_rw(
          "used", [](Self self) { return self.get()->used(); },
          [](Self self, nb::handle used) {
            const auto buffer = self.get();
            const std::uint64_t bytes = to_unsigned(used, "used");
            blocking([&] { return buffer->set_used(bytes); });
          },
          "How many bytes hold data, as of the open or the last assignment.")
      .def_prop_rw(
          "regions",
          [](Self self) {
            nb::list regions;
            for (const Region& region : regions_of(self)) regions.append(to_python(region));
            return nb::tuple(regions);
          },
          [](Self self, nb::handle given) {
            std::vector<Region> regions;
            for (const nb::handle region : given) regions.push_back(to_region(region));
            const auto buffer = self.get();
            blocking([&] { return buffer->set_regions(regions); });
          },
          "Named parts of the buffer, which all its holders see.")
      .def_prop_ro(
          "created", [](Self self) { return self.get()->created(); },
          "False if it was opened, or if Client.keep() found it already there.")
      .def(
          "commit",
          [](Self self, bool seal) {
            const auto buffer = self.get();
            blocking([&] { return buffer->commit({.seal = seal}); });
          },
          nb::kw_only(), nb::arg("seal") = false,
          "Finishes a buffer that Client.keep() created. With `seal`, nobody can write it again.")
      .def("release", release_buffer, "Lets go of the buffer. Arrays over it stay valid.")
      .def("_drop", &PyBuffer::drop)
      .def("__dlpack__",
           [](Self self, const nb::kwargs& options) {
             if (is_on_cuda(self))
               return imported("tensorheap.cuda", "_export")(nb::find(self), options);
             return ArrayScope::of_bits(open_view(self, self.memory().writable()))
                 .to_dlpack(options);
           })
      .def("__reduce__", reduce_buffer)
      .def("__deepcopy__", [](Self /*self*/, nb::handle /*memo*/) {
        throw nb::type_error(
            "a deep copy of a Buffer would share its memory. Use client.from_dlpack(buffer)");
      });
}

}  // namespace tensorheap::python
