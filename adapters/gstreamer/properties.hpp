// The elements' properties. They are plain values, stored by name and read when an element starts.
#pragma once

#include <memory>
#include <string>

#include "plugin.hpp"
#include "tensorheap/client.hpp"

namespace tensorheap::gst {

inline constexpr auto setting = static_cast<GParamFlags>(
    G_PARAM_READWRITE | G_PARAM_STATIC_STRINGS | static_cast<GParamFlags>(GST_PARAM_MUTABLE_READY));

/// Installs `own` and the properties that both elements have.
void install_properties(GObjectClass* object_class, std::initializer_list<GParamSpec*> own);

/// A read-only property, which count() adds to.
[[nodiscard]] GParamSpec* counter(const char* name, const char* nick, const char* blurb);
void count(GstElement* element, const char* name, guint64 more);

/// `T` is the property's own C type. A pointer is the caller's to free.
template <typename T>
[[nodiscard]] T property(GstElement* element, const char* name) {
  T value{};
  g_object_get(element, name, &value, nullptr);
  return value;
}

/// What the common properties describe.
struct Connection {
  /// Buffers share it, since they can outlive their element.
  std::shared_ptr<Client> client;
  std::string stream;
  std::string heap;
  std::vector<std::string> devices;
  Needs needs;
};

[[nodiscard]] Result<Connection> open_connection(GstElement* element);

}  // namespace tensorheap::gst
