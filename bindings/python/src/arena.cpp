// Arena and ArenaGroup. Their plain values are in tensorheap/arena.py.
#include <tuple>

#include "convert.hpp"
#include "handles.hpp"
#include "scope.hpp"
#include "tensorheap/arena_group.hpp"

namespace tensorheap::python {
namespace {

nb::object arena_helper(const char* name) { return imported("tensorheap.arena", name); }

/// What an arena, or a group and all of its arenas, have in common.
struct ArenaSession {
  /// Its buffers would be released with it.
  nb::object client;
  /// Guarded by the GIL.
  bool in_use = false;
};

/// Calls give up the GIL, and arenas are not for several threads at once.
class ArenaTurn {
 public:
  explicit ArenaTurn(ArenaSession& session) : session_(session) {
    if (session.in_use) raise(Code::busy, "another call is using this arena");
    session.in_use = true;
  }
  ArenaTurn(const ArenaTurn&) = delete;
  ArenaTurn& operator=(const ArenaTurn&) = delete;
  ~ArenaTurn() { session_.in_use = false; }

 private:
  ArenaSession& session_;
};

template <typename Target>
struct ArenaHandle {
  std::shared_ptr<ArenaSession> session;
  std::shared_ptr<Target> target;

  static ArenaHandle own(Target made, nb::object client = {}) {
    const auto destroy = [](Target* doomed) { brief([&] { delete doomed; }); };
    return {std::make_shared<ArenaSession>(ArenaSession{std::move(client)}),
            {new Target(std::move(made)), destroy}};
  }

  /// For a method that may plan, or wait for the daemon.
  template <typename Call>
  auto slow(const Call& call) const {
    const ArenaTurn turn(*session);
    return blocking([&] { return call(*target); });
  }

  template <typename Call>
  auto quick(const Call& call) const {
    const ArenaTurn turn(*session);
    return brief([&] { return call(*target); });
  }
};

using PyArena = ArenaHandle<Arena>;
using PyArenaGroup = ArenaHandle<ArenaGroup>;

/// The `owner` of memory that belongs to a Python object: a flat memoryview, which pins it.
struct PinnedMemory {
  nb::object view;
};

/// Takes an object with a writable buffer, or a tuple of that, an fd and an offset.
ExternalMemory to_external(nb::handle memory) {
  const nb::object parts = arena_helper("_pin")(memory);
  const nb::object view = parts[0];
  Py_buffer lent{};
  if (PyObject_GetBuffer(view.ptr(), &lent, PyBUF_WRITABLE) != 0) throw nb::python_error();
  const std::span bytes(static_cast<std::byte*>(lent.buf), static_cast<std::size_t>(lent.len));
  PyBuffer_Release(&lent);
  const auto unpin = [](PinnedMemory* pinned) {
    const nb::gil_scoped_acquire locked;
    const nb::error_scope pending;
    delete pinned;
  };
  return {.bytes = bytes,
          .fd = parts[1].is_none() ? -1 : to_fd(parts[1]),
          .fd_offset = to_unsigned(parts[2], "the memory's offset"),
          .owner = std::shared_ptr<PinnedMemory>(new PinnedMemory{view}, unpin)};
}

CustomAllocator to_allocator(nb::handle function) {
  if (function.is_none()) return {};
  if (PyCallable_Check(function.ptr()) == 0) throw nb::type_error("an allocator must be callable");
  const std::shared_ptr<nb::object> held(new nb::object(nb::borrow(function)),
                                         [](nb::object* doomed) {
                                           const nb::gil_scoped_acquire locked;
                                           delete doomed;
                                         });
  return [held](std::uint64_t size, std::uint64_t alignment) -> Result<ExternalMemory> {
    const nb::gil_scoped_acquire locked;
    return to_external((*held)(size, alignment));
  };
}

std::string text_or_empty(nb::handle value, std::string_view what) {
  return value.is_none() ? std::string() : to_text(value, what);
}

std::int64_t to_operator(nb::handle value, std::string_view what) {
  return static_cast<std::int64_t>(to_unsigned(value, what, INT64_MAX));
}

ArenaOptions to_arena_options(nb::handle alignment, nb::handle spare_bytes, nb::handle steps,
                              nb::handle time_limit) {
  ArenaOptions options{to_unsigned(alignment, "alignment"),
                       to_unsigned(spare_bytes, "spare_bytes")};
  if (!steps.is_none()) options.search.steps = to_unsigned(steps, "steps");
  if (!time_limit.is_none()) options.search.time_limit = to_timeout(time_limit);
  return options;
}

AllocateOptions to_allocation(nb::handle heap, nb::handle devices, nb::handle needs, bool zero,
                              nb::handle timeout) {
  return {.heap = text_or_empty(heap, "heap"),
          .devices = to_texts(devices, "a device"),
          .needs = to_needs(needs),
          .zero = zero,
          .timeout = to_timeout(timeout)};
}

Client& to_client(nb::handle client) {
  if (!nb::isinstance<PyClient>(client)) throw nb::type_error("expected a Client");
  return nb::cast<PyClient&>(client).handle;
}

nb::object placement_to_python(const Placement& place) {
  return arena_helper("Placement")(
      place.fd < 0 ? nb::none() : nb::cast(place.fd), place.offset,
      place.data == nullptr ? nb::none() : nb::steal(PyLong_FromVoidPtr(place.data)), place.size,
      layout_to_python(place.layout), place.writable);
}

const Arena* holder_of(const Arena& arena, std::string_view /*name*/) { return &arena; }
const Arena* holder_of(const ArenaGroup& group, std::string_view name) {
  return unwrap(group.arena_of(name));
}

template <typename Handle, bool Write>
nb::object open_tensor(const Handle& self, nb::handle name) {
  const std::string tensor = to_text(name, "a tensor's name");
  const ArenaTurn turn(*self.session);
  const Arena& arena = *holder_of(*self.target, tensor);
  const Region region = unwrap(arena.region(tensor));
  if (const ExternalMemory* memory = arena.external_memory()) {
    const nb::object& view = static_cast<PinnedMemory*>(memory->owner.get())->view;
    return arena_helper("_scope")(view, to_python(region), Write);
  }
  const auto buffer = arena.buffer();
  AnyView view = Write ? AnyView(blocking([&] { return buffer->write(); }))
                       : AnyView(blocking([&] { return buffer->read(); }));
  return nb::cast(ArrayScope(std::move(view), &region));
}

/// What arenas and groups can both do.
template <typename Target>
void bind_arena_access(nb::class_<ArenaHandle<Target>>& type) {
  using Handle = ArenaHandle<Target>;
  using Self = const Handle&;
  const auto deallocate = [](Self self) {
    self.quick([](Target& target) { target.deallocate(); });
  };
  define_with(type, [deallocate](nb::pointer_and_handle<Handle> self) { deallocate(*self.p); });
  type.def("deallocate", deallocate, "Lets go of the memory. The plan stays, and so do arrays.")
      .def_static(
          "open",
          [](nb::handle client, nb::handle token) {
            Client& opener = to_client(client);
            const std::string text = to_text(token, "a token");
            return Handle::own(blocking([&] { return Target::open(opener, text); }),
                               nb::borrow(client));
          },
          nb::arg("client"), nb::arg("token"), "Opens what share() gave, in any process.")
      .def_prop_ro(
          "has_memory",
          [](Self self) { return self.quick([](Target& target) { return target.has_memory(); }); })
      .def(
          "find",
          [](Self self, nb::handle name) {
            const std::string tensor = to_text(name, "a tensor's name");
            return placement_to_python(
                unwrap(self.quick([&](Target& target) { return target.find(tensor); })));
          },
          nb::arg("name"), "The tensor's fd, offset and address.")
      .def("read", open_tensor<Handle, false>, nb::arg("name"),
           "A scope with a read-only array of the tensor.")
      .def("write", open_tensor<Handle, true>, nb::arg("name"),
           "A scope with an array that is writable until the scope ends.")
      .def(
          "reset_variables",
          [](Self self) { self.slow([](Target& target) { return target.reset_variables(); }); },
          "Sets every variable to its zero point.")
      .def(
          "share",
          [](Self self, bool writable, nb::handle keep) {
            const ShareOptions options{writable,
                                       keep.is_none() ? Timeout::zero() : to_timeout(keep)};
            return to_python(self.slow([&](Target& target) { return target.share(options); }));
          },
          nb::kw_only(), nb::arg("writable") = false, option("keep", nb::none()),
          "A token for open(). Options as Buffer.share().");
}

void add_arena_tensor(const PyArena& self, nb::handle name, nb::handle layout, nb::handle lower,
                      nb::handle upper, nb::handle model, nb::handle offset) {
  const std::string tensor = to_text(name, "a tensor's name");
  const Layout wanted = to_layout(layout);
  TensorUse use{to_operator(lower, "lower"), to_operator(upper, "upper"),
                text_or_empty(model, "model")};
  if (!offset.is_none()) use.offset = to_unsigned(offset, "offset");
  unwrap(self.quick([&](Arena& arena) { return arena.add_tensor(tensor, wanted, use); }));
}

void add_arena_model(const PyArena& self, nb::handle source, nb::handle name, bool in_place) {
  const AddModelOptions options{text_or_empty(name, "name"), in_place};
  const auto file = nb::cast<nb::bytes>(arena_helper("_model_bytes")(source));
  const std::string_view bytes(file.c_str(), file.size());
  const planner::Model model = blocking([&] { return planner::read_tflite(bytes); });
  for (const std::string& warning : model.warnings) {
    imported("warnings", "warn")(to_python(warning));
  }
  self.slow([&](Arena& arena) { return arena.add_model(model, options); });
}

template <auto Add>
void add_to_arena_tail(const PyArena& self, nb::handle name, nb::handle layout) {
  const std::string tensor = to_text(name, "a tensor's name");
  const Layout wanted = to_layout(layout);
  self.slow([&](Arena& arena) { return (arena.*Add)(tensor, wanted); });
}

void allocate_arena(const PyArena& self, nb::handle client, nb::handle name, nb::handle heap,
                    nb::handle devices, nb::handle needs, bool zero, nb::handle timeout) {
  Client& allocator = to_client(client);
  AllocateOptions options = to_allocation(heap, devices, needs, zero, timeout);
  options.name = text_or_empty(name, "name");
  self.slow([&](Arena& arena) { return arena.allocate(allocator, options); });
  self.session->client = nb::borrow(client);
}

void place_arena(const PyArena& self, nb::handle memory) {
  if (!nb::isinstance<PyBuffer>(memory)) {
    const ExternalMemory external = to_external(memory);
    return self.slow([&](Arena& arena) { return arena.place(external); });
  }
  const auto& given = nb::cast<const PyBuffer&>(memory);
  const auto buffer = given.get();
  self.slow([&](Arena& arena) { return arena.place(buffer); });
  self.session->client = given.client();
}

nb::object arena_usage(const PyArena& self) {
  const ArenaUsage usage = self.slow([](Arena& arena) { return arena.usage(); });
  return arena_helper("ArenaUsage")(usage.activation_bytes, usage.scratch_bytes, usage.head_bytes,
                                    usage.lower_bound, usage.optimal, usage.persistent_bytes,
                                    usage.variable_bytes, usage.total_bytes, usage.available_bytes,
                                    to_python(to_string(usage)));
}

void bind_single_arena(nb::module_& module) {
  using Self = const PyArena&;
  const auto none = [](const char* name) { return option(name, nb::none()); };
  nb::class_<PyArena> type(module, "Arena",
                           "One piece of memory for many tensors: a planned head and a persistent "
                           "tail. Describe them, then allocate() or place(), then find them.");
  bind_arena_access(type);
  type.def(
          "__init__",
          [](PyArena* self, nb::handle alignment, nb::handle spare_bytes, nb::handle steps,
             nb::handle time_limit) {
            Arena arena(to_arena_options(alignment, spare_bytes, steps, time_limit));
            std::ignore = unwrap(arena.usage());  // Refuses a wrong alignment here, not later.
            new (self) PyArena(PyArena::own(std::move(arena)));
          },
          nb::kw_only(), nb::arg("alignment") = planner::default_alignment,
          nb::arg("spare_bytes") = 0, none("steps"), none("time_limit"))
      .def("add_tensor", add_arena_tensor, nb::arg("name"), nb::arg("layout"), nb::kw_only(),
           nb::arg("lower"), nb::arg("upper"), none("model"), none("offset"),
           "Live for the operators in range(lower, upper). Different models share the head.")
      .def("add_model", add_arena_model, nb::arg("tflite"), nb::kw_only(), none("name"),
           nb::arg("in_place") = false,
           "Adds the activations and variables of a .tflite, given its path or its bytes.")
      .def(
          "request_scratch",
          [](Self self, nb::handle index, nb::handle size, nb::handle model) {
            const std::int64_t when = to_operator(index, "an operator's index");
            const std::uint64_t bytes = to_unsigned(size, "size");
            const std::string owner = text_or_empty(model, "model");
            return to_python(unwrap(self.quick(
                [&](Arena& arena) { return arena.request_scratch(when, bytes, owner); })));
          },
          nb::arg("operator_index"), nb::arg("size"), nb::kw_only(), none("model"),
          "Memory for one operator alone. Returns the name under which to find it.")
      .def("add_persistent", add_to_arena_tail<&Arena::add_persistent>, nb::arg("name"),
           nb::arg("layout"), "Adds to the tail, at any time.")
      .def("add_variable", add_to_arena_tail<&Arena::add_variable>, nb::arg("name"),
           nb::arg("layout"), "A persistent tensor that starts at its zero point.")
      .def("usage", arena_usage, "Plans the head if it has changed, and reports the use by kind.")
      .def("allocate", allocate_arena, nb::arg("client"), nb::kw_only(), none("name"), none("heap"),
           none("devices"), none("needs"), nb::arg("zero") = false, option("timeout", 0.0),
           "Puts the arena in a new buffer. Options as Client.allocate().")
      .def("place", place_arena, nb::arg("memory"),
           "Puts the arena in a Buffer, any writable bytes, or a tuple (bytes, fd, offset).")
      .def("__contains__",
           [](Self self, nb::handle name) {
             const std::string tensor = to_text(name, "a tensor's name");
             return self.quick([&](Arena& arena) { return arena.contains(tensor); });
           })
      .def_prop_ro("regions",
                   [](Self self) {
                     nb::list regions;
                     for (const Region& region :
                          unwrap(self.quick([](Arena& arena) { return arena.regions(); }))) {
                       regions.append(to_python(region));
                     }
                     return nb::tuple(regions);
                   })
      .def_prop_ro("buffer_id", [](Self self) -> nb::object {
        const auto buffer = self.quick([](Arena& arena) { return arena.buffer(); });
        return buffer ? to_python(buffer->id()) : nb::none();
      });
}

PyArena storage_of(const PyArenaGroup& group, Result<Arena*> arena) {
  return {group.session, {group.target, unwrap(std::move(arena))}};
}

void bind_arena_group(nb::module_& module) {
  using Self = const PyArenaGroup&;
  using Given = nb::handle;
  const auto none = [](const char* name) { return option(name, nb::none()); };
  nb::class_<PyArenaGroup> type(module, "ArenaGroup",
                                "Arenas in different kinds of memory that come and go together.");
  bind_arena_access(type);
  type.def("__init__", [](PyArenaGroup* self) { new (self) PyArenaGroup(PyArenaGroup::own({})); })
      .def(
          "add_storage",
          [](Self self, Given name, Given alignment, Given spare_bytes, Given steps,
             Given time_limit, Given heap, Given devices, Given needs, bool zero, Given timeout,
             Given allocator) {
            const std::string storage = to_text(name, "a storage's name");
            const StorageOptions options{
                to_arena_options(alignment, spare_bytes, steps, time_limit),
                to_allocation(heap, devices, needs, zero, timeout), to_allocator(allocator)};
            return storage_of(self, self.quick([&](ArenaGroup& group) {
              return group.add_storage(storage, options);
            }));
          },
          nb::arg("name"), nb::kw_only(), nb::arg("alignment") = planner::default_alignment,
          nb::arg("spare_bytes") = 0, none("steps"), none("time_limit"), none("heap"),
          none("devices"), none("needs"), nb::arg("zero") = false, option("timeout", 0.0),
          none("allocator"),
          "Returns its Arena. allocator(size, alignment) returns writable bytes or (bytes, fd, "
          "offset).")
      .def(
          "storage",
          [](Self self, Given name) {
            const std::string storage = to_text(name, "a storage's name");
            return storage_of(
                self, self.quick([&](ArenaGroup& group) { return group.storage(storage); }));
          },
          nb::arg("name"))
      .def_prop_ro("storage_names",
                   [](Self self) {
                     nb::list names;
                     for (const std::string& name :
                          self.quick([](ArenaGroup& group) { return group.storage_names(); })) {
                       names.append(to_python(name));
                     }
                     return nb::tuple(names);
                   })
      .def(
          "allocate",
          [](Self self, Given client) {
            Client* const allocator = client.is_none() ? nullptr : &to_client(client);
            self.slow([&](ArenaGroup& group) {
              return allocator != nullptr ? group.allocate(*allocator) : group.allocate();
            });
            self.session->client = nb::borrow(client);
          },
          none("client"), "Gives every storage its memory or, on failure, none of them.");
}

}  // namespace

void bind_arena(nb::module_& module) {
  bind_single_arena(module);
  bind_arena_group(module);
}

}  // namespace tensorheap::python
