#include "plugin.hpp"

GST_DEBUG_CATEGORY(tensorheap_debug);

namespace tensorheap::gst {
namespace {

GstResourceError resource_error_of(Code code) {
  switch (code) {
    case Code::no_daemon:
      return GST_RESOURCE_ERROR_NOT_FOUND;
    case Code::already_published:
      return GST_RESOURCE_ERROR_BUSY;
    case Code::exhausted:
    case Code::quota_exceeded:
      return GST_RESOURCE_ERROR_NO_SPACE_LEFT;
    case Code::permission_denied:
      return GST_RESOURCE_ERROR_NOT_AUTHORIZED;
    case Code::invalid_argument:
    case Code::unknown_heap:
    case Code::unknown_device:
    case Code::conflict:
      return GST_RESOURCE_ERROR_SETTINGS;
    default:
      return GST_RESOURCE_ERROR_FAILED;
  }
}

void post(GstElement* element, GstMessageType type, const Error& error) {
  const std::string code(to_string(error.code));
  gst_element_message_full(element, type, GST_RESOURCE_ERROR, resource_error_of(error.code),
                           g_strdup(error.message.c_str()), g_strdup(code.c_str()), "tensorheap",
                           "", 0);
}

gboolean register_elements(GstPlugin* plugin) {
  GST_DEBUG_CATEGORY_INIT(tensorheap_debug, "tensorheap", 0, "tensorheap streams");
  return gst_element_register(plugin, "tensorheapsink", GST_RANK_NONE, sink_get_type()) &&
         gst_element_register(plugin, "tensorheapsrc", GST_RANK_NONE, source_get_type());
}

}  // namespace

GstFlowReturn post_error(GstElement* element, const Error& error) {
  post(element, GST_MESSAGE_ERROR, error);
  return GST_FLOW_ERROR;
}

void post_warning(GstElement* element, const std::string& message) {
  post(element, GST_MESSAGE_WARNING, {Code::too_large, message});
}

void add_pad_template(GstElementClass* element_class, const char* name, GstPadDirection direction) {
  const Owned<GstCaps> any(gst_caps_new_any());
  gst_element_class_add_pad_template(
      element_class, gst_pad_template_new(name, direction, GST_PAD_ALWAYS, any.get()));
}

}  // namespace tensorheap::gst

#define PACKAGE "tensorheap"
GST_PLUGIN_DEFINE(GST_VERSION_MAJOR, GST_VERSION_MINOR, tensorheap,
                  "Shares frames between processes without a copy",
                  tensorheap::gst::register_elements, TENSORHEAP_VERSION, GST_LICENSE_UNKNOWN,
                  PACKAGE, PACKAGE)
