#include "session/wire.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>

#include "layout/fit.hpp"
#include "layout/lengths.hpp"
#include "layout/need_fields.hpp"
#include "session/option_fields.hpp"

namespace tensorheap::detail::wire {
namespace {

/// Stores a number in a field of enum type, whatever enumerators that has.
template <typename Field, typename Value>
void set_enum(Field& field, Value value) {
  field = std::bit_cast<Field>(static_cast<std::uint32_t>(value));
}

/// Copies the fields of `table` between one of our structs and a message, in either direction.
template <typename Table, typename From, typename To>
void copy_fields(const Table& table, const From& from, To& to) {
  for_each_field(table, [&]<typename Row>(const Row& field) {
    using Value = std::remove_reference_t<decltype(field.in(to))>;
    if constexpr (Row::is_choice) {
      // A peer may send a number that the enum lacks, so it must not be read as that enum.
      static_assert(sizeof(Value) == sizeof field.in(from));
      std::memcpy(&field.in(to), &field.in(from), sizeof(Value));
    } else {
      field.in(to) = static_cast<Value>(field.in(from));
    }
  });
}

template <typename T>
std::vector<T> listed(const T* values, std::size_t count) {
  return {values, values + count};
}

Image* draft_image(Draft& draft, const tensorheap::Image& image) {
  auto* out = draft.make<Image>();
  out->format = draft.text(image.format);
  out->width = at_most(image.width);
  out->height = at_most(image.height);
  out->width_varies = varies(image.width);
  out->height_varies = varies(image.height);
  out->modifier = image.modifier;
  set_enum(out->color, image.color);
  out->full_range = image.full_range;
  std::vector<std::uint64_t> offsets;
  std::vector<std::uint64_t> strides;
  for (const Plane& plane : image.planes) {
    offsets.push_back(plane.offset);
    strides.push_back(plane.stride);
  }
  draft.list(out->n_offsets, out->offsets, offsets);
  draft.list(out->n_strides, out->strides, strides);
  return out;
}

Tensor* draft_tensor(Draft& draft, const tensorheap::Tensor& tensor) {
  auto* out = draft.make<Tensor>();
  set_enum(out->dtype, tensor.dtype);
  const PlainShape shape = split_shape(tensor.shape);
  draft.list(out->n_shape, out->shape, shape.lengths);
  out->varying_axes = shape.varying_axes;
  draft.list(out->n_strides, out->strides, tensor.strides);
  draft.list(out->n_scales, out->scales, tensor.quantization.scales);
  draft.list(out->n_zero_points, out->zero_points, tensor.quantization.zero_points);
  out->axis = tensor.quantization.axis;
  return out;
}

Field* draft_field(Draft& draft, const tensorheap::Field& field) {
  auto* out = draft.make<Field>();
  out->name = draft.text(field.name);
  out->offset = field.offset;
  if (const auto* tensor = std::get_if<tensorheap::Tensor>(&field.layout)) {
    out->kind_case = TENSORHEAP__V1__FIELD__KIND_TENSOR;
    out->tensor = draft_tensor(draft, *tensor);
  } else if (const auto* image = std::get_if<tensorheap::Image>(&field.layout)) {
    out->kind_case = TENSORHEAP__V1__FIELD__KIND_IMAGE;
    out->image = draft_image(draft, *image);
  } else {
    out->kind_case = TENSORHEAP__V1__FIELD__KIND_BLOB_SIZE;
    out->blob_size = byte_size(field.layout);
  }
  return out;
}

tensorheap::Tensor decode(const Tensor& in) {
  return {join_shape({listed(in.shape, in.n_shape), in.varying_axes}),
          std::bit_cast<DType>(in.dtype),
          listed(in.strides, in.n_strides),
          {listed(in.scales, in.n_scales), listed(in.zero_points, in.n_zero_points), in.axis}};
}

tensorheap::Image decode(const Image& in) {
  tensorheap::Image image{in.format,
                          length_or_bound(in.width, in.width_varies != 0),
                          length_or_bound(in.height, in.height_varies != 0),
                          {},
                          in.modifier,
                          std::bit_cast<Color>(in.color),
                          in.full_range != 0};
  for (std::size_t i = 0; i < std::min(in.n_offsets, in.n_strides); ++i) {
    image.planes.push_back({in.offsets[i], in.strides[i]});
  }
  return image;
}

tensorheap::Layout decode(const Field& in) {
  if (in.kind_case == TENSORHEAP__V1__FIELD__KIND_TENSOR) return decode(*in.tensor);
  if (in.kind_case == TENSORHEAP__V1__FIELD__KIND_IMAGE) return decode(*in.image);
  return tensorheap::Blob{in.blob_size};
}

Result<tensorheap::Layout> decode(const Layout* message) {
  if (message == nullptr || message->blob == nullptr) {
    return fail(Code::protocol, "a peer sent an empty layout");
  }
  if (message->kind_case == TENSORHEAP__V1__LAYOUT__KIND_TENSOR) return decode(*message->tensor);
  if (message->kind_case == TENSORHEAP__V1__LAYOUT__KIND_IMAGE) return decode(*message->image);
  tensorheap::Blob blob{message->blob->size};
  for (const Field* field : std::span(message->blob->fields, message->blob->n_fields)) {
    blob.fields.push_back({field->name, decode(*field), field->offset});
  }
  return blob;
}

}  // namespace

std::string pack(const ProtobufCMessage& message) {
  std::string bytes(protobuf_c_message_get_packed_size(&message), '\0');
  protobuf_c_message_pack(&message, reinterpret_cast<std::uint8_t*>(bytes.data()));
  return bytes;
}

char* Draft::text(std::string_view value) {
  if (status_ && (!is_utf8(value) || value.find('\0') != std::string_view::npos)) {
    status_ = fail(Code::invalid_argument, quote(value.substr(0, 64)),
                   " is not UTF-8 text, or contains a zero byte");
  }
  return own(std::string(value)).data();
}

void Draft::texts(std::size_t& count, char**& field, const std::vector<std::string>& values) {
  std::vector<char*> pointers;
  pointers.reserve(values.size());
  for (const std::string& value : values) pointers.push_back(text(value));
  list(count, field, std::move(pointers));
}

Layout* Draft::layout(const tensorheap::Layout& layout) {
  if (const auto valid = complete(layout); status_ && !valid) status_ = Failure(valid.error());
  if (newer_layout_.empty() && needs_revision_1(layout)) newer_layout_ = to_string(layout);
  auto* out = make<Layout>();
  if (const auto* tensor = std::get_if<tensorheap::Tensor>(&layout)) {
    out->kind_case = TENSORHEAP__V1__LAYOUT__KIND_TENSOR;
    out->tensor = draft_tensor(*this, *tensor);
  } else if (const auto* image = std::get_if<tensorheap::Image>(&layout)) {
    out->kind_case = TENSORHEAP__V1__LAYOUT__KIND_IMAGE;
    out->image = draft_image(*this, *image);
  } else {
    out->kind_case = TENSORHEAP__V1__LAYOUT__KIND_BLOB;
    out->blob = make<Blob>();
    out->blob->size = std::get<tensorheap::Blob>(layout).size;
    std::vector<Field*> fields;
    for (const auto& field : fields_of(layout)) fields.push_back(draft_field(*this, field));
    list(out->blob->n_fields, out->blob->fields, std::move(fields));
  }
  return out;
}

Result<> Draft::status_for(std::uint32_t revision) const {
  if (!status_ || revision >= 1) return status_;
  if (needs_small_pages_) {
    return fail(Code::unsupported, "the daemon is too old for small_pages. Upgrade tensorheapd");
  }
  if (newer_layout_.empty()) return {};
  return fail(Code::unsupported, "the daemon is too old for ", newer_layout_,
              ": it knows no sizes that vary, records or empty tensors, and fewer pixel formats. "
              "Upgrade tensorheapd");
}

Requirements* Draft::requirements(const std::string& heap, const std::vector<std::string>& devices,
                                  tensorheap::Needs needs) {
  if (!heap.empty()) {
    if (status_ && !needs.heaps.empty() && std::ranges::count(needs.heaps, heap) == 0) {
      status_ = fail(Code::conflict, "the heap ", quote(heap), " is not among the needs' heaps");
    }
    needs.heaps = {heap};
  }
  needs_small_pages_ = needs_small_pages_ || needs.small_pages;
  auto* out = make<Requirements>();
  texts(out->n_devices, out->devices, devices);
  Needs& wanted = *(out->needs = make<Needs>());
  texts(wanted.n_heaps, wanted.heaps, needs.heaps);
  copy_fields(need_fields, needs, wanted);
  return out;
}

PublishRequest Draft::publish_request(std::string_view name, const tensorheap::Layout& offered,
                                      const PublishOptions& options) {
  auto request = blank<PublishRequest>();
  request.name = text(name);
  request.layout = layout(offered);
  request.requirements = requirements(options.heap, options.devices, options.needs);
  copy_fields(publish_request_fields, options, request);
  return request;
}

SubscribeRequest Draft::subscribe_request(std::string_view name, const SubscribeOptions& options) {
  auto request = blank<SubscribeRequest>();
  request.name = text(name);
  request.requirements = requirements(options.heap, options.devices, options.needs);
  if (options.layout) request.layout = layout(*options.layout);
  copy_fields(subscribe_request_fields, options, request);
  request.pattern = static_cast<int>(options.pattern);
  request.group = text(options.group);
  return request;
}

Buffer* Draft::buffer(const Description& description) {
  auto* out = make<Buffer>();
  out->id = text(description.id);
  out->name = text(description.name);
  out->heap = text(description.heap);
  out->size = description.largest_size();
  out->capacity = description.capacity;
  out->used = description.used;
  out->layout = layout(description.bounds());
  Traits& traits = *(out->traits = make<Traits>());
  set_enum(traits.kind, description.traits.kind);
  traits.contiguous = description.traits.contiguous;
  traits.below_4gib = description.traits.below_4gib;
  traits.cached = description.traits.cached;
  traits.needs_sync = description.traits.needs_sync;
  if (const auto& uuid = description.traits.device_uuid; uuid != tensorheap::Traits{}.device_uuid) {
    list(traits.device_uuid.len, traits.device_uuid.data, std::vector(uuid.begin(), uuid.end()));
  }
  traits.memory_type = description.traits.memory_type;
  out->address_alignment = description.address_alignment;
  out->fd_count = description.fd_count;
  return out;
}

Result<tensorheap::Layout> read(const Layout* message) {
  return decode(message).and_then(complete);
}

Result<tensorheap::Layout> read_stated(const Layout* message) {
  TH_ASSIGN(tensorheap::Layout layout, decode(message));
  TH_TRY(complete(layout));
  return layout;
}

Result<Description> read(const Buffer* message) {
  if (message == nullptr || message->traits == nullptr) {
    return fail(Code::protocol, "a peer described a buffer only in part");
  }
  const Traits& traits = *message->traits;
  Description description{
      .id = message->id,
      .name = message->name,
      .heap = message->heap,
      .size = message->size,
      .capacity = message->capacity,
      .used = std::min(message->used, message->size),
      .traits = {std::bit_cast<MemoryKind>(traits.kind), traits.contiguous != 0,
                 traits.below_4gib != 0, traits.cached != 0, traits.needs_sync != 0},
      .address_alignment = message->address_alignment,
      .fd_count = message->fd_count};
  if (auto& uuid = description.traits.device_uuid; traits.device_uuid.len == uuid.size()) {
    std::copy_n(traits.device_uuid.data, uuid.size(), uuid.begin());
  }
  description.traits.memory_type = traits.memory_type;
  const std::string& id = description.id;
  std::from_chars(id.data(), id.data() + id.size(), description.number);
  TH_ASSIGN(description.layout, read(message->layout));
  if (varies(description.layout)) {
    description.varying = {description.layout, description.size};
    description.layout = largest(std::move(description.layout));
  }
  return description;
}

tensorheap::Needs read(const Needs* message) {
  if (message == nullptr) return {};
  tensorheap::Needs needs{.heaps = {message->heaps, message->heaps + message->n_heaps}};
  copy_fields(need_fields, *message, needs);
  return needs;
}

tensorheap::Error read(const Error& message) {
  return {static_cast<Code>(message.code), message.message};
}

}  // namespace tensorheap::detail::wire
