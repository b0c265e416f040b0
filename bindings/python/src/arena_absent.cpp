// Stands for arena.cpp in a build without the planner. The names exist, so that the package
// imports.
#include "calls.hpp"
#include "handles.hpp"

namespace tensorheap::python {
namespace {

struct AbsentArena {};
struct AbsentArenaGroup {};

[[noreturn]] void refuse(const nb::args& /*arguments*/, const nb::kwargs& /*options*/) {
  raise(Code::unsupported,
        "this tensorheap was built without arenas. Install flatc and the FlatBuffers headers, and "
        "build with -DTENSORHEAP_PLANNER=ON");
}

}  // namespace

void bind_arena(nb::module_& module) {
  nb::class_<AbsentArena>(module, "Arena").def("__init__", refuse).def_static("open", refuse);
  nb::class_<AbsentArenaGroup>(module, "ArenaGroup")
      .def("__init__", refuse)
      .def_static("open", refuse);
}

}  // namespace tensorheap::python
