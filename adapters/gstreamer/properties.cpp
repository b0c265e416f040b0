#include "properties.hpp"

#include "error/fail.hpp"

namespace tensorheap::gst {
namespace {

/// The caller holds the object's lock.
GValue* stored_value(GObject* object, GParamSpec* spec) {
  const GQuark key = g_param_spec_get_name_quark(spec);
  auto* value = static_cast<GValue*>(g_object_get_qdata(object, key));
  if (value != nullptr) return value;
  value = g_value_init(new GValue{}, spec->value_type);
  g_param_value_set_default(spec, value);
  g_object_set_qdata_full(object, key, value, [](gpointer stored) {
    g_value_unset(static_cast<GValue*>(stored));
    delete static_cast<GValue*>(stored);
  });
  return value;
}

std::string text_property(GstElement* element, const char* name) {
  const Owned<gchar> text(property<gchar*>(element, name));
  return text ? text.get() : "";
}

std::vector<std::string> split_names(const std::string& list) {
  std::vector<std::string> names;
  gchar** parts = g_strsplit_set(list.c_str(), ",; \t", -1);
  for (gchar** part = parts; *part != nullptr; ++part) {
    if (**part != '\0') names.emplace_back(*part);
  }
  g_strfreev(parts);
  return names;
}

}  // namespace

void install_properties(GObjectClass* object_class, std::initializer_list<GParamSpec*> own) {
  object_class->set_property = [](GObject* object, guint, const GValue* value, GParamSpec* spec) {
    GST_OBJECT_LOCK(object);
    g_value_copy(value, stored_value(object, spec));
    GST_OBJECT_UNLOCK(object);
  };
  object_class->get_property = [](GObject* object, guint, GValue* value, GParamSpec* spec) {
    GST_OBJECT_LOCK(object);
    g_value_copy(stored_value(object, spec), value);
    GST_OBJECT_UNLOCK(object);
  };

  std::vector specs{
      g_param_spec_string("stream", "Stream", "The stream's machine-wide name", nullptr, setting),
      g_param_spec_string("dir", "Directory", "The daemon's runtime directory, if not the usual",
                          nullptr, setting),
      g_param_spec_string("heap", "Heap", "The heap that frames must come from", nullptr, setting),
      g_param_spec_string("devices", "Devices",
                          "Devices of the daemon's configuration whose needs apply, with commas",
                          nullptr, setting),
      g_param_spec_uint("stride-alignment", "Stride alignment",
                        "Rows must take a multiple of this many bytes", 0, 65536, 0, setting),
      counter("copied", "Copied", "How many frames had to be copied")};
  specs.insert(specs.end(), own);
  guint id = 0;
  for (GParamSpec* spec : specs) g_object_class_install_property(object_class, ++id, spec);
}

GParamSpec* counter(const char* name, const char* nick, const char* blurb) {
  return g_param_spec_uint64(name, nick, blurb, 0, G_MAXUINT64, 0,
                             static_cast<GParamFlags>(G_PARAM_READABLE | G_PARAM_STATIC_STRINGS));
}

void count(GstElement* element, const char* name, guint64 more) {
  GParamSpec* spec = g_object_class_find_property(G_OBJECT_GET_CLASS(element), name);
  GST_OBJECT_LOCK(element);
  GValue* value = stored_value(G_OBJECT(element), spec);
  g_value_set_uint64(value, g_value_get_uint64(value) + more);
  GST_OBJECT_UNLOCK(element);
}

Result<Connection> open_connection(GstElement* element) {
  Connection connection{
      .stream = text_property(element, "stream"),
      .heap = text_property(element, "heap"),
      .devices = split_names(text_property(element, "devices")),
      .needs = {.stride_alignment = property<guint>(element, "stride-alignment")}};
  if (connection.stream.empty()) {
    return fail(Code::invalid_argument,
                "no stream is named. Set the property, as in stream=camera");
  }
  TH_ASSIGN(Client client, connect({.name = text_property(element, "name"),
                                    .dir = text_property(element, "dir")}));
  connection.client = std::make_shared<Client>(std::move(client));
  return connection;
}

}  // namespace tensorheap::gst
