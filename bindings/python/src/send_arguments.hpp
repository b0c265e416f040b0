// The keyword arguments that send(), forward(), reply(), call() and submit() have in common.
#pragma once

#include <cstdint>
#include <optional>

#include "handles.hpp"

namespace tensorheap::python {

/// As they were passed. None leaves one unset.
struct SendKeywords {
  nb::handle used = Py_None;
  nb::handle timestamp = Py_None;
  nb::handle metadata = Py_None;
  nb::handle fence = Py_None;
  nb::handle cause = Py_None;
  nb::handle origin = Py_None;
};

/// Those that an OutgoingFrame also has as attributes.
struct SendAttributes {
  std::optional<std::uint64_t> used;
  std::optional<std::int64_t> timestamp;
  nb::object metadata;  // bytes, if set.

  /// Takes over each one that is set.
  void update(const SendKeywords& keywords);
};

/// SendOptions, and the owner of what they borrow.
class SendArguments {
 public:
  explicit SendArguments(const SendKeywords& keywords, SendAttributes attributes = {});
  [[nodiscard]] const SendOptions& options() const { return options_; }

 private:
  nb::object metadata_;
  SendOptions options_;
};

/// Defines the method `name`(`argument`, *, used, timestamp, metadata, fence, cause, origin,
/// timeout) as `Method`(self, argument, keywords, timeout).
template <auto Method, typename Class>
void define_sending(Class& type, const char* name, const char* argument, const char* doc) {
  using Value = nb::handle;
  type.def(
      name,
      [](nb::pointer_and_handle<typename Class::Type> self, Value given, Value used, Value time,
         Value metadata, Value fence, Value cause, Value origin, Value timeout) {
        return Method(self, given, {used, time, metadata, fence, cause, origin}, timeout);
      },
      nb::arg(argument).none(), nb::kw_only(), optional("used"), optional("timestamp"),
      optional("metadata"), optional("fence"), optional("cause"), optional("origin"),
      optional("timeout"), doc);
}

/// `Method` without its keywords, for add_shortcut().
template <auto Method, typename T>
nb::object without_keywords(nb::pointer_and_handle<T> self, nb::handle given, nb::handle timeout) {
  return Method(self, given, {}, timeout);
}

/// Calls the coroutine function `start`, with the keywords as a dictionary.
nb::object start_sending(nb::handle start, nb::handle self, nb::handle given,
                         const SendKeywords& keywords, nb::handle timeout);

}  // namespace tensorheap::python
