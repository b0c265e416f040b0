#include "convert.hpp"
#include "handles.hpp"
#include "scope.hpp"

namespace tensorheap::python {
namespace {

/// The rules of layouts, for the classes in tensorheap/_layout.py.
void bind_layout_rules(nb::module_& module) {
  module.def("complete", [](nb::handle layout) {
    return layout_to_python(unwrap(complete(to_layout(layout))));
  });
  module.def("byte_size",
             [](nb::handle layout) { return byte_size(unwrap(complete(to_layout(layout)))); });
  module.def("matches", [](nb::handle actual, nb::handle expected) {
    return matches(unwrap(complete(to_layout(actual))), to_layout(expected));
  });
  module.def("drm_fourccs", [] {
    nb::dict codes;
    for (const PixelFormat& format : pixel_formats())
      codes[to_python(format.name)] = format.drm_fourcc;
    return codes;
  });
}

}  // namespace
}  // namespace tensorheap::python

NB_MODULE(_native, module) {
  using namespace tensorheap::python;
  // Daemon threads and kept tracebacks hold handles at exit, which is no leak.
  nb::set_leak_warnings(false);
  WithoutGil::remember_main_thread();
  module.attr("version") = to_python(tensorheap::version());
  module.attr("MAX_METADATA_SIZE") = tensorheap::max_metadata_size;
  module.def("count_buffer_objects", [] { return InstanceCount<PyBuffer>::value; });
  bind_layout_rules(module);
  bind_scope(module);
  bind_buffer(module);
  bind_received_frame(module);
  bind_outgoing_frame(module);
  bind_streams(module);
  bind_service(module);
  bind_caller(module);
  bind_client(module);
  bind_cuda(module);
  nb::module_ arena = module.def_submodule("arena");
  imported("sys", "modules")["tensorheap._arena"] = arena;
  bind_arena(arena);
}
