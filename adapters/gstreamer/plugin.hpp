// What every file of the plugin uses.
#pragma once

#include <gst/gst.h>

#include <memory>
#include <string>

#include "tensorheap/result.hpp"
#include "tensorheap/timeout.hpp"

GST_DEBUG_CATEGORY_EXTERN(tensorheap_debug);
#define GST_CAT_DEFAULT tensorheap_debug

namespace tensorheap::gst {

/// How soon a wait notices that its element is stopping.
inline constexpr Timeout poll_interval = std::chrono::milliseconds(50);

[[nodiscard]] GType sink_get_type();
[[nodiscard]] GType source_get_type();

struct Unref {
  void operator()(GstBuffer* buffer) const { gst_buffer_unref(buffer); }
  void operator()(GstCaps* caps) const { gst_caps_unref(caps); }
  void operator()(gchar* text) const { g_free(text); }
};
template <typename T>
using Owned = std::unique_ptr<T, Unref>;

/// Posts `error` on the bus, and returns GST_FLOW_ERROR.
GstFlowReturn post_error(GstElement* element, const Error& error);
void post_warning(GstElement* element, const std::string& message);

/// Gives the element one pad, which is always there and takes any caps.
void add_pad_template(GstElementClass* element_class, const char* name, GstPadDirection direction);

}  // namespace tensorheap::gst
