#include "support/entries.hpp"

#include <algorithm>
#include <limits>

#include "memory/capabilities.hpp"
#include "proto/convert.hpp"
#include "text/text.hpp"

namespace tensorheap::cli {
namespace {

std::string kind_name(const v1::Traits& traits) {
  return std::string(memory_kind_name(from_proto(traits).kind));
}

/// A size that varies is given as its bound, and named under "varying".
void write_tensor_fields(Json& json, const Tensor& tensor) {
  std::vector<std::uint64_t> shape;
  std::vector<std::size_t> varying;
  for (const std::uint64_t length : tensor.shape) {
    if (varies(length)) varying.push_back(shape.size());
    shape.push_back(at_most(length));
  }
  json.field("kind", "tensor").field("dtype", to_string(tensor.dtype));
  json.list("shape", shape).list("strides", tensor.strides);
  if (!varying.empty()) json.list("varying", varying);
  const Quantization& quantization = tensor.quantization;
  if (quantization.scales.empty()) return;
  json.key("quantization").begin_object().list("scales", quantization.scales);
  json.list("zero_points", quantization.zero_points).field("axis", quantization.axis).end_object();
}

void write_image_fields(Json& json, const Image& image, std::uint32_t fourcc) {
  json.field("kind", "image").field("format", image.format).field("fourcc", fourcc);
  json.field("width", at_most(image.width)).field("height", at_most(image.height));
  json.list("offsets", image.planes, [](Json& to, const Plane& one) { to.value(one.offset); });
  json.list("strides", image.planes, [](Json& to, const Plane& one) { to.value(one.stride); });
  json.field("modifier", image.modifier);
  if (image.color != Color::unknown) json.field("color", to_string(image.color));
  if (image.color != Color::unknown || image.full_range) json.field("full_range", image.full_range);
  std::vector<std::string_view> varying;
  if (varies(image.width)) varying.emplace_back("width");
  if (varies(image.height)) varying.emplace_back("height");
  if (!varying.empty()) json.list("varying", varying);
}

/// `fourcc` is as the daemon gave it: 0 for an image that has no buffer.
void write_layout_fields(Json& json, const Layout& layout, std::uint32_t fourcc) {
  if (const auto* tensor = std::get_if<Tensor>(&layout)) write_tensor_fields(json, *tensor);
  if (const auto* image = std::get_if<Image>(&layout)) write_image_fields(json, *image, fourcc);
  if (const auto* blob = std::get_if<Blob>(&layout)) {
    json.field("kind", blob->fields.empty() ? "blob" : "record").field("size", blob->size);
  }
}

void write_record_fields(Json& json, std::span<const Field> fields, const v1::Blob& message) {
  json.key("fields").begin_array();
  for (int index = 0; const Field& field : fields) {
    json.begin_object().field("name", field.name).field("offset", field.offset);
    write_layout_fields(json.key("layout").begin_object(), field.layout,
                        message.fields(index++).image().fourcc());
    json.end_object().end_object();
  }
  json.end_array();
}

}  // namespace

std::string describe(const v1::Process& process) {
  if (process.pid() == 0) return process.name().empty() ? "-" : process.name();
  return concat(process.name(), " (pid ", process.pid(), ')');
}

std::string describe(const v1::Layout& layout) {
  return layout.kind_case() == v1::Layout::KIND_NOT_SET ? "-" : to_string(from_proto(layout));
}

std::string describe(const v1::Traits& traits) {
  return concat(
      kind_name(traits), traits.contiguous() ? ", contiguous" : "",
      traits.below_4gib() ? ", below 4 GiB" : "", traits.cached() ? "" : ", uncached",
      traits.device_uuid().empty() ? "" : ", on GPU " + uuid_text(from_proto(traits).device_uuid));
}

std::string describe(v1::Policy policy) { return policy == v1::LOSSLESS ? "lossless" : "latest"; }

std::string buffer_state(const v1::BufferEntry& entry) {
  std::vector<std::string> words;
  if (!entry.stream().empty()) words.push_back("stream " + entry.stream());
  if (!entry.service().empty()) words.push_back("replies of " + entry.service());
  if (entry.cached()) words.emplace_back("cached");
  if (entry.mapped_by_size() != 0) words.push_back(concat("mapped by ", entry.mapped_by_size()));
  if (entry.kept()) words.emplace_back("kept");
  if (entry.sealed()) words.emplace_back("sealed");
  if (entry.shared()) words.emplace_back("shared");
  return join(words);
}

bool is_on_gpu(const v1::HeapEntry& heap) {
  return capabilities_of(from_proto(heap.traits()).kind).on_gpu;
}

bool has_limit(const v1::HeapEntry& heap) {
  return heap.limit() != std::numeric_limits<std::uint64_t>::max();
}

double fullness(const v1::HeapEntry& heap) {
  if (heap.limit() == 0) return heap.used() == 0 ? 0 : 1;
  return static_cast<double>(heap.used()) / static_cast<double>(heap.limit());
}

void sort_largest_first(std::vector<v1::ClientEntry>& clients) {
  std::ranges::sort(clients, [](const v1::ClientEntry& a, const v1::ClientEntry& b) {
    return std::pair(b.bytes(), a.process().client_id()) <
           std::pair(a.bytes(), b.process().client_id());
  });
}

void write_process_fields(Json& json, const v1::Process& process) {
  json.field("pid", process.pid()).field("uid", process.uid());
  json.field("name", process.name()).field("client", std::to_string(process.client_id()));
}

void write_process(Json& json, const v1::Process& process) {
  write_process_fields(json.begin_object(), process);
  json.end_object();
}

void write_layout(Json& json, const v1::Layout& layout) {
  if (layout.kind_case() == v1::Layout::KIND_NOT_SET) {
    json.null();
    return;
  }
  const Layout parsed = from_proto(layout);
  write_layout_fields(json.begin_object(), parsed, layout.image().fourcc());
  if (!fields_of(parsed).empty()) write_record_fields(json, fields_of(parsed), layout.blob());
  json.end_object();
}

void write_traits(Json& json, const v1::Traits& traits) {
  json.begin_object().field("kind", kind_name(traits)).field("contiguous", traits.contiguous());
  json.field("below_4gib", traits.below_4gib()).field("cached", traits.cached());
  if (!traits.device_uuid().empty())
    json.field("device_uuid", uuid_text(from_proto(traits).device_uuid));
  json.end_object();
}

void write_buffer_fields(Json& json, const v1::BufferEntry& entry) {
  const v1::Buffer& buffer = entry.buffer();
  json.field("id", buffer.id()).field("name", buffer.name()).field("heap", buffer.heap());
  json.field("size", buffer.size()).field("capacity", buffer.capacity());
  json.field("used", buffer.used());
  write_layout(json.key("layout"), buffer.layout());
  write_process(json.key("owner"), entry.owner());
  json.list("holders", entry.holders(), write_process);
  json.list("mapped_by", entry.mapped_by(), write_process);
  json.field("age_ns", entry.age_ns()).field("inode", entry.inode());
  json.field_or_null("stream", entry.stream()).field_or_null("service", entry.service());
  json.field("cached", entry.cached()).field("kept", entry.kept());
  json.field("sealed", entry.sealed()).field("shared", entry.shared());
}

}  // namespace tensorheap::cli
