// connect() and Client.
#include "convert.hpp"
#include "handles.hpp"
#include "session/option_fields.hpp"

namespace tensorheap::python {
namespace {

using ClientSelf = nb::pointer_and_handle<PyClient>;
using Value = nb::handle;

std::string optional_text(Value value, std::string_view what) {
  return value.is_none() ? std::string() : to_text(value, what);
}

/// Fills in what the options of allocate, keep and the endpoints have in common.
template <typename Options>
Options with_needs(Options options, Value heap, Value devices, Value needs) {
  options.heap = optional_text(heap, "heap");
  options.devices = to_texts(devices, "a device");
  options.needs = to_needs(needs);
  return options;
}

template <typename Call>
PyBuffer hold_buffer(ClientSelf self, Call call) {
  return {blocking([&] { return call(self.p->handle); }), nb::borrow(self.h)};
}

PyClient connect_client(Value name, Value dir, Value timeout, Value call_timeout,
                        Value cache_bytes) {
  const nb::object shown =
      name.is_none() ? imported("tensorheap._interop", "program_name")() : nb::borrow(name);
  const ClientOptions options{
      .name = to_text(shown, "name"),
      .dir = dir.is_none() ? "" : to_text(imported("os", "fsdecode")(dir), "dir"),
      .timeout = to_timeout(timeout),
      .call_timeout = to_timeout(call_timeout),
      .cache_bytes = to_unsigned(cache_bytes, "cache_bytes"),
      .keep_waiting = run_signal_handlers};
  return PyClient(blocking([&] { return connect(options); }));
}

PyBuffer allocate(ClientSelf self, Value layout, Value name, Value heap, Value devices, Value needs,
                  bool zero, Value timeout) {
  const Layout wanted = to_layout(layout);
  const auto options = with_needs<AllocateOptions>(
      {.name = optional_text(name, "name"), .zero = zero, .timeout = to_timeout(timeout)}, heap,
      devices, needs);
  return hold_buffer(self, [&](Client& client) { return client.allocate(wanted, options); });
}

PyBuffer keep(ClientSelf self, Value name, Value layout, Value heap, Value devices, Value needs,
              Value timeout, Value fill_timeout) {
  const std::string key = to_text(name, "name");
  const Layout wanted = to_layout(layout);
  const auto options =
      with_needs<AllocateOptions>({.timeout = to_timeout(timeout)}, heap, devices, needs);
  const Timeout for_filler = to_timeout(fill_timeout);
  return hold_buffer(self,
                     [&](Client& client) { return client.keep(key, wanted, options, for_filler); });
}

PyBuffer import_fds(ClientSelf self, Value files, Value layout, Value name, bool contiguous,
                    bool below_4gib) {
  std::vector<int> fds;
  for (const Value file : files) fds.push_back(to_fd(file));
  const Layout stated = to_layout(layout);
  const ImportOptions options{optional_text(name, "name"), contiguous, below_4gib};
  return hold_buffer(self, [&](Client& client) { return client.import_fds(fds, stated, options); });
}

PyPublisher publish(ClientSelf self, Value name, Value layout, PublishOptions options, Value pool) {
  const std::string stream = to_text(name, "a stream's name");
  const Layout offered = to_layout(layout);
  std::vector<std::shared_ptr<Buffer>> buffers;
  for (const Value buffer : pool.is_none() ? nb::tuple() : nb::tuple(pool)) {
    if (!nb::isinstance<PyBuffer>(buffer)) throw nb::type_error("a pool must hold Buffers");
    options.pool.push_back(buffers.emplace_back(nb::cast<PyBuffer&>(buffer).get()).get());
  }
  return PyPublisher(blocking([&] { return self.p->handle.publish(stream, offered, options); }),
                     nb::borrow(self.h));
}

PySubscriber subscribe(ClientSelf self, Value name, Value pattern, Value group,
                       SubscribeOptions options, Value layout) {
  if (name.is_none() == pattern.is_none()) {
    throw nb::type_error("subscribe() takes either a stream's name or a `pattern`");
  }
  options.pattern = name.is_none();
  const std::string stream =
      options.pattern ? to_text(pattern, "a pattern") : to_text(name, "a stream's name");
  options.group = optional_text(group, "a group");
  if (options.group.empty() && !group.is_none()) {
    raise(Code::invalid_argument, "a group's name cannot be empty");
  }
  if (!layout.is_none()) options.layout = to_layout(layout);
  return PySubscriber(blocking([&] { return self.p->handle.subscribe(stream, options); }),
                      nb::borrow(self.h));
}

PyService serve(ClientSelf self, Value name, Value reply, ServeOptions options, Value request) {
  const std::string service = to_text(name, "a service's name");
  const Layout offered = to_layout(reply);
  if (!request.is_none()) options.request = to_layout(request);
  return PyService(blocking([&] { return self.p->handle.serve(service, offered, options); }),
                   nb::borrow(self.h));
}

PyCaller make_caller(ClientSelf self, Value name, const CallerOptions& options) {
  const std::string service = to_text(name, "a service's name");
  return PyCaller(blocking([&] { return self.p->handle.caller(service, options); }),
                  nb::borrow(self.h));
}

constexpr auto serve_keywords =
    std::tuple_cat(std::tuple{TH_FIELD(hold, NumberField{})}, detail::wait_field);
constexpr auto caller_keywords =
    std::tuple_cat(std::tuple{TH_FIELD(in_flight, NumberField{})}, detail::wait_field);

// Each row of a table of options becomes a keyword argument.

/// A flag takes only True or False.
template <typename Row>
using Argument = std::conditional_t<Row::is_flag, bool, Value>;

template <typename Options, typename Row>
auto keyword(const Row& field) {
  const Options defaults;
  if constexpr (Row::is_choice) {
    const auto index = static_cast<std::size_t>(field.in(defaults));
    return nb::arg(field.name) = to_python(field.type.names[index]);
  } else {
    return nb::arg(field.name) = field.in(defaults);
  }
}

template <typename Options, typename... Rows>
Options read_keywords(const std::tuple<Rows...>& table, Argument<Rows>... values) {
  Options options;
  (set_field(std::get<Rows>(table), options, nb::cast(values)), ...);
  return options;
}

template <typename... Rows>
void bind_publish(nb::class_<PyClient>& type, const std::tuple<Rows...>& table) {
  type.def(
      "publish",
      [&table](ClientSelf self, Value name, Value layout, Argument<Rows>... values, Value heap,
               Value devices, Value needs, Value pool) {
        const auto options = read_keywords<PublishOptions>(table, values...);
        return publish(self, name, layout, with_needs(options, heap, devices, needs), pool);
      },
      nb::arg("name"), nb::arg("layout").none(), nb::kw_only(),
      keyword<PublishOptions>(std::get<Rows>(table))..., optional("heap"), optional("devices"),
      optional("needs"), optional("pool"), "Becomes the publisher of a stream.");
}

template <typename... Rows>
void bind_subscribe(nb::class_<PyClient>& type, const std::tuple<Rows...>& table) {
  type.def(
      "subscribe",
      [&table](ClientSelf self, Value name, Value pattern, Value group, Argument<Rows>... values,
               Value layout, Value heap, Value devices, Value needs) {
        const auto options = read_keywords<SubscribeOptions>(table, values...);
        return subscribe(self, name, pattern, group, with_needs(options, heap, devices, needs),
                         layout);
      },
      optional("name"), nb::kw_only(), optional("pattern"), optional("group"),
      keyword<SubscribeOptions>(std::get<Rows>(table))..., optional("layout"), optional("heap"),
      optional("devices"), optional("needs"),
      "Joins a stream, which need not have a publisher yet, or all that match a `pattern`. Each "
      "frame goes to one member of a `group`.");
}

template <typename... Rows>
void bind_serve(nb::class_<PyClient>& type, const std::tuple<Rows...>& table) {
  type.def(
      "serve",
      [&table](ClientSelf self, Value name, Value reply, Argument<Rows>... values, Value request,
               Value heap, Value devices, Value needs, Value reply_heap) {
        auto options = read_keywords<ServeOptions>(table, values...);
        if (!reply_heap.is_none()) options.reply_heap = to_text(reply_heap, "reply_heap");
        return serve(self, name, reply, with_needs(options, heap, devices, needs), request);
      },
      nb::arg("name"), nb::arg("reply").none(), nb::kw_only(),
      keyword<ServeOptions>(std::get<Rows>(table))..., optional("request"), optional("heap"),
      optional("devices"), optional("needs"), optional("reply_heap"),
      "Becomes one of a service's workers, which must agree on the layout of a `reply`.");
}

template <typename... Rows>
void bind_make_caller(nb::class_<PyClient>& type, const std::tuple<Rows...>& table) {
  type.def(
      "caller",
      [&table](ClientSelf self, Value name, Argument<Rows>... values, Value heap, Value devices,
               Value needs) {
        const auto options = read_keywords<CallerOptions>(table, values...);
        return make_caller(self, name, with_needs(options, heap, devices, needs));
      },
      nb::arg("name"), nb::kw_only(), keyword<CallerOptions>(std::get<Rows>(table))...,
      optional("heap"), optional("devices"), optional("needs"),
      "Becomes a caller of a service, which need not have a worker yet.");
}

void let_queues_send() { imported("tensorheap._queues", "let_queues_send")(); }

void close_client(ClientSelf self) {
  let_queues_send();
  self.p->close();
}

void bind_buffer_calls(nb::class_<PyClient>& type) {
  type.def("allocate", allocate, nb::arg("layout").none(), nb::kw_only(), optional("name"),
           optional("heap"), optional("devices"), optional("needs"), nb::arg("zero") = false,
           option("timeout", 0.0),
           "A buffer for a layout or a size in bytes. `timeout` is how long to wait for room.")
      .def(
          "from_dlpack",
          [](Value self, Value tensor, const nb::kwargs& options) {
            return imported("tensorheap._interop", "from_dlpack")(self, tensor, **options);
          },
          nb::arg("tensor"), nb::arg("options"),
          "A new buffer with a copy of a NumPy, PyTorch or other tensor. Options as allocate().")
      .def(
          "open",
          [](ClientSelf self, Value token) {
            const std::string key = to_text(token, "a token");
            return hold_buffer(self, [&](Client& client) { return client.open(key); });
          },
          nb::arg("token"), "Opens what Buffer.share() gave.")
      .def(
          "open_id",
          [](ClientSelf self, Value id) {
            const std::string key = to_text(id, "an id");
            return hold_buffer(self, [&](Client& client) { return client.open_id(key); });
          },
          nb::arg("id"), "Opens any buffer read-only, for those who may read its contents.")
      .def("import_fds", import_fds, nb::arg("fds"), nb::arg("layout"), nb::kw_only(),
           optional("name"), nb::arg("contiguous") = false, nb::arg("below_4gib") = false,
           "As import_fd(), with an fd for each plane.")
      .def(
          "import_fd",
          [](ClientSelf self, Value fd, Value layout, Value name, bool contiguous, bool low) {
            return import_fds(self, nb::make_tuple(fd), layout, name, contiguous, low);
          },
          nb::arg("fd"), nb::arg("layout"), nb::kw_only(), optional("name"),
          nb::arg("contiguous") = false, nb::arg("below_4gib") = false,
          "Adopts a dma-buf, or a memfd that is sealed against shrinking. `fd` is borrowed.")
      .def("keep", keep, nb::arg("name"), nb::arg("layout"), nb::kw_only(), optional("heap"),
           optional("devices"), optional("needs"), option("timeout", 0.0), optional("fill_timeout"),
           "The kept buffer with this machine-wide name. If it is `created`, fill and commit it.")
      .def(
          "open_kept",
          [](ClientSelf self, Value name, Value seconds) {
            const std::string key = to_text(name, "name");
            const Timeout timeout = to_timeout(seconds);
            return hold_buffer(self,
                               [&](Client& client) { return client.open_kept(key, timeout); });
          },
          nb::arg("name"), nb::kw_only(), option("timeout", 0.0),
          "Opens a kept buffer, waiting up to `timeout` for it to be committed.")
      .def(
          "remove",
          [](PyClient& self, Value name) {
            const std::string key = to_text(name, "name");
            blocking([&] { return self.handle.remove(key); });
          },
          nb::arg("name"), "Frees a kept buffer's name. The memory goes with its last holder.")
      .def(
          "release_all",
          [](PyClient& self) {
            let_queues_send();
            blocking([&] { return self.handle.release_all(); });
          },
          "Releases every buffer of this client. Arrays, publishers and subscribers stay valid.");
}

}  // namespace

void bind_client(nb::module_& module) {
  nb::class_<PyClient> type(module, "Client", nb::is_weak_referenceable(),
                            "One connection to the daemon.");
  define_with(type, close_client);
  bind_buffer_calls(type);
  bind_publish(type, detail::publish_fields);
  bind_subscribe(type, detail::subscribe_fields);
  bind_serve(type, serve_keywords);
  bind_make_caller(type, caller_keywords);
  type.def_prop_ro(
          "dir", [](const PyClient& self) { return to_python(self.handle.dir()); },
          "The runtime directory of the daemon that it found.")
      .def("close", close_client, "Closes everything that this client made. Arrays stay valid.");

  const ClientOptions defaults;
  const auto seconds = [](Timeout time) { return std::chrono::duration<double>(time).count(); };
  module.def("connect", connect_client, nb::kw_only(), optional("name"), optional("dir"),
             option("timeout", seconds(defaults.timeout)),
             option("call_timeout", seconds(defaults.call_timeout)),
             nb::arg("cache_bytes") = defaults.cache_bytes,
             "Connects to the daemon, waiting up to `timeout` seconds for it to appear.");
}

}  // namespace tensorheap::python
