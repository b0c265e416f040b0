// The objects behind the Python classes. Python lets any thread release a handle at any time, even
// while another is using it without the GIL, and these make that safe.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "direct.hpp"
#include "tensorheap/tensorheap.hpp"

namespace tensorheap::python {

/// A Client or an endpoint, and the Python object that must outlive it.
template <typename Handle>
struct Owned {
  explicit Owned(Handle made, nb::object owner = {})
      : parent(std::move(owner)), handle(std::move(made)) {}
  Owned(Owned&& other) noexcept : parent(std::move(other.parent)), handle(std::move(other.handle)) {
    other.moved_from = true;
  }
  ~Owned() {
    if (!moved_from) close();
  }

  void close() {
    // A wait in here must not mistake an exception that is on its way up for a signal's.
    const nb::error_scope pending;
    const WithoutGil unlocked;
    handle.close();
  }

  nb::object parent;
  Handle handle;
  bool moved_from = false;
};

/// A Subscriber or a Service.
template <typename Handle>
struct PyReceiver : Owned<Handle> {
  using Owned<Handle>::Owned;
  PyReceiver(PyReceiver&&) noexcept = default;
  ~PyReceiver() {
    if (!put_back.empty()) close();
  }

  /// In this order, so that requests go to other workers rather than fail.
  void close() {
    closed = true;
    Owned<Handle>::close();
    give_up(std::exchange(put_back, {}));
  }

  /// For frames that the program never got, once it is closed.
  void give_up(std::vector<Frame> unread) {
    if (unread.empty()) return;
    brief([&] {
      if constexpr (std::is_same_v<Handle, Subscriber>) {
        this->handle.close_with_unread(std::move(unread));
      }
      unread.clear();
    });
  }

  /// What a batch had gathered when it was cancelled or interrupted. It comes before the queue.
  std::vector<Frame> put_back;
  bool closed = false;
};

using PyClient = Owned<Client>;
using PyPublisher = Owned<Publisher>;
using PySubscriber = PyReceiver<Subscriber>;
using PyService = PyReceiver<Service>;
using PyCaller = Owned<Caller>;

/// What buffers and frames have in common.
class PyMemory {
 public:
  virtual ~PyMemory() = default;
  /// Raises Closed once the handle has been released or sent.
  [[nodiscard]] virtual const MemoryHandle& memory() const = 0;
  [[nodiscard]] virtual bool is_open() const = 0;
};

/// Whether DLPack gives it as a CUDA tensor, which `tensorheap.cuda` then makes.
[[nodiscard]] inline bool is_on_cuda(const PyMemory& self) {
  return self.memory().heap().starts_with("cuda:");
}

/// A member that counts the objects of its class. Guarded by the GIL.
template <typename Class>
struct InstanceCount {
  InstanceCount() { ++value; }
  InstanceCount(const InstanceCount& /*other*/) { ++value; }
  InstanceCount& operator=(const InstanceCount& /*other*/) = default;
  ~InstanceCount() { --value; }

  static inline std::size_t value = 0;
};

class PyBuffer final : public PyMemory {
 public:
  PyBuffer(Buffer buffer, nb::object client);

  /// Keep the pointer for as long as the call that uses it. Raises Closed after release().
  [[nodiscard]] std::shared_ptr<Buffer> get() const;
  [[nodiscard]] const MemoryHandle& memory() const override { return *get(); }
  [[nodiscard]] bool is_open() const override { return !released_ && *buffer_; }
  [[nodiscard]] const std::string& id() const { return id_; }
  [[nodiscard]] const nb::object& client() const { return client_; }

  /// Closes the handle, but keeps the hold until drop(), for a queue that has yet to send it.
  void park() { released_ = true; }
  void drop();
  /// As get(), but a parked buffer will do.
  [[nodiscard]] std::shared_ptr<Buffer> held() const;

 private:
  nb::object client_;
  std::shared_ptr<Buffer> buffer_;
  std::string id_;
  bool released_ = false;
  InstanceCount<PyBuffer> count_;
};

/// A keyword argument, for which the function itself says what None means.
template <typename Default>
auto option(const char* name, Default value) {
  return nb::arg(name).none() = value;
}

inline auto optional(const char* name) { return option(name, nb::none()); }

/// Makes `Class` a context manager that calls `finish`, which captures nothing, at the end.
template <typename Class, typename Finish>
void define_with(Class& type, Finish finish) {
  using T = typename Class::Type;
  static const Finish at_exit = finish;
  const auto enter = [](PyObject* self, PyObject* /*arguments*/) { return Py_NewRef(self); };
  const auto exit = [](PyObject* self, PyObject* /*arguments*/) {
    return for_python([&] {
      if (nb::inst_ready(self)) at_exit(nb::pointer_and_handle<T>{nb::inst_ptr<T>(self), self});
      return nb::none();
    });
  };
  make_context_manager(type, enter, exit);
}

void bind_buffer(nb::module_& module);
void bind_received_frame(nb::module_& module);
void bind_outgoing_frame(nb::module_& module);
void bind_streams(nb::module_& module);
void bind_service(nb::module_& module);
void bind_caller(nb::module_& module);
void bind_client(nb::module_& module);
void bind_cuda(nb::module_& module);
void bind_arena(nb::module_& module);

}  // namespace tensorheap::python
