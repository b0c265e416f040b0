#include "convert.hpp"

#include <algorithm>
#include <cstring>

#include "layout/need_fields.hpp"
#include "session/option_fields.hpp"

namespace tensorheap::c {
namespace {

static_assert(TENSORHEAP_MAX_RANK == max_rank && TENSORHEAP_MAX_PLANES == max_planes &&
              TENSORHEAP_MAX_METADATA_SIZE == max_metadata_size);

constexpr std::size_t max_struct_size = 4096;

/// A copy of `given`, which an older or newer header may have declared shorter or longer.
template <typename Options>
Result<Options> read_options(const Options* given, const char* type) {
  Options options{};
  if (given == nullptr) return options;
  const std::size_t size = given->struct_size;
  if (size < 2 * sizeof(std::size_t) || size > max_struct_size || size % alignof(void*) != 0) {
    return fail(Code::invalid_argument, "struct_size is ", size, ". Set it to sizeof(", type, ')');
  }
  const std::span bytes(reinterpret_cast<const char*>(given), size);
  const std::size_t known = std::min(size, sizeof options);
  if (std::ranges::any_of(bytes.subspan(known), [](char byte) { return byte != 0; })) {
    return fail(Code::unsupported, type, " sets a field that tensorheap ", TENSORHEAP_VERSION,
                " does not have");
  }
  std::memcpy(&options, given, known);
  return options;
}

/// Copies the fields of `table` from a C struct, in which zero stands for the default.
template <typename Table, typename Given, typename Options>
Result<> read_fields(const Table& table, const Given& given, Options& options) {
  return try_each_field(table, [&]<typename Row>(const Row& field) -> Result<> {
    const auto value = field.in(given);
    if constexpr (Row::is_choice) {
      if (value >= field.type.names.size()) {
        return fail(Code::invalid_argument, '`', field.name, "` is ", value,
                    ", which is none of its values");
      }
    }
    auto& member = field.in(options);
    if (value != 0) member = static_cast<std::remove_reference_t<decltype(member)>>(value);
    return {};
  });
}

std::string text(const char* given) { return given != nullptr ? given : ""; }

std::vector<std::string> texts(const char* const* given) {
  std::vector<std::string> all;
  for (; given != nullptr && *given != nullptr; ++given) all.emplace_back(*given);
  return all;
}

/// Fills in `heap`, `devices` and `needs` of any options that have them.
template <typename Options>
Result<> read_needs(const tensorheap_needs* given, Options& options) {
  TH_ASSIGN(const auto in, read_options(given, "tensorheap_needs"));
  options.heap = text(in.heap);
  options.devices = texts(in.devices);
  options.needs.heaps = texts(in.heaps);
  return read_fields(need_fields, in, options.needs);
}

Result<Layout> read_tensor(const tensorheap_layout& in) {
  if (in.rank > max_rank) {
    return fail(Code::too_large, "a tensor has rank ", in.rank, "; the limit is ", max_rank);
  }
  if (in.scale_count > max_quantization_channels) {
    return fail(Code::too_large, "scale_count is ", in.scale_count, "; the limit is ",
                max_quantization_channels);
  }
  Tensor tensor{{in.shape, in.shape + in.rank}, static_cast<DType>(in.dtype)};
  if (std::any_of(in.strides, in.strides + in.rank, [](auto stride) { return stride != 0; })) {
    tensor.strides.assign(in.strides, in.strides + in.rank);
  }
  if (in.scale_count != 0) {
    if (in.scales == nullptr) return fail_null("layout->scales");
    tensor.quantization.scales.assign(in.scales, in.scales + in.scale_count);
    tensor.quantization.axis = in.quantization_axis;
    if (in.zero_points != nullptr) {
      tensor.quantization.zero_points.assign(in.zero_points, in.zero_points + in.scale_count);
    }
  }
  return tensor;
}

Result<Layout> read_image(const tensorheap_layout& in) {
  if (in.format == nullptr) return fail_null("layout->format");
  if (in.plane_count > max_planes) {
    return fail(Code::too_large, "an image has ", in.plane_count, " planes; the limit is ",
                max_planes);
  }
  Image image{.format = in.format, .width = in.width, .height = in.height, .modifier = in.modifier};
  for (std::size_t plane = 0; plane < in.plane_count; ++plane) {
    image.planes.push_back({in.plane_offsets[plane], in.plane_strides[plane]});
  }
  return image;
}

}  // namespace

Result<Layout> from_c(const tensorheap_layout* layout) {
  TH_REQUIRE(layout);
  switch (layout->kind) {
    case TENSORHEAP_BLOB:
      return Blob{layout->size};
    case TENSORHEAP_TENSOR:
      return read_tensor(*layout);
    case TENSORHEAP_IMAGE:
      return read_image(*layout);
    default:
      return fail(Code::invalid_argument, "a layout's `kind` is ", layout->kind,
                  ". Use TENSORHEAP_BLOB, TENSORHEAP_TENSOR or TENSORHEAP_IMAGE");
  }
}

tensorheap_layout to_c(const Layout& layout) {
  tensorheap_layout out{.size = byte_size(layout)};
  if (const auto* tensor = std::get_if<Tensor>(&layout)) {
    const auto& [scales, zero_points, axis] = tensor->quantization;
    out.kind = TENSORHEAP_TENSOR;
    out.dtype = static_cast<std::uint32_t>(tensor->dtype);
    out.rank = static_cast<std::uint32_t>(tensor->shape.size());
    std::ranges::copy(tensor->shape, out.shape);
    std::ranges::copy(tensor->strides, out.strides);
    out.scales = scales.empty() ? nullptr : scales.data();
    out.zero_points = zero_points.empty() ? nullptr : zero_points.data();
    out.scale_count = static_cast<std::uint32_t>(scales.size());
    out.quantization_axis = axis;
  } else if (const auto* image = std::get_if<Image>(&layout)) {
    out.kind = TENSORHEAP_IMAGE;
    out.format = image->format.c_str();
    out.width = image->width;
    out.height = image->height;
    out.modifier = image->modifier;
    for (const Plane& plane : image->planes) {
      out.plane_offsets[out.plane_count] = plane.offset;
      out.plane_strides[out.plane_count++] = plane.stride;
    }
  }
  return out;
}

Result<ClientOptions> from_c(const tensorheap_client_options* given) {
  TH_ASSIGN(const auto in, read_options(given, "tensorheap_client_options"));
  ClientOptions options{.name = text(in.name), .dir = text(in.dir)};
  if (in.timeout != 0) options.timeout = Timeout(in.timeout);
  if (in.call_timeout != 0) options.call_timeout = Timeout(in.call_timeout);
  if (in.cache_bytes != 0) options.cache_bytes = std::max<std::int64_t>(in.cache_bytes, 0);
  if (in.keep_waiting != nullptr) {
    options.keep_waiting = [ask = in.keep_waiting, context = in.context] { return ask(context); };
  }
  return options;
}

Result<AllocateOptions> from_c(const tensorheap_allocate_options* given) {
  TH_ASSIGN(const auto in, read_options(given, "tensorheap_allocate_options"));
  AllocateOptions options{.name = text(in.name), .zero = in.zero, .timeout = Timeout(in.timeout)};
  TH_TRY(read_needs(in.needs, options));
  return options;
}

Result<ImportOptions> from_c(const tensorheap_import_options* given) {
  TH_ASSIGN(const auto in, read_options(given, "tensorheap_import_options"));
  return ImportOptions{text(in.name), in.contiguous, in.below_4gib};
}

Result<ShareOptions> from_c(const tensorheap_share_options* given) {
  TH_ASSIGN(const auto in, read_options(given, "tensorheap_share_options"));
  return ShareOptions{in.writable, Timeout(in.keep)};
}

Result<PublishOptions> from_c(const tensorheap_publish_options* given) {
  TH_ASSIGN(const auto in, read_options(given, "tensorheap_publish_options"));
  PublishOptions options;
  TH_TRY(read_fields(detail::publish_fields, in, options));
  TH_TRY(read_needs(in.needs, options));
  for (const auto* buffer = in.pool; buffer != nullptr && *buffer != nullptr; ++buffer) {
    options.pool.push_back(&(*buffer)->value);
  }
  return options;
}

Result<SubscribeOptions> from_c(const tensorheap_subscribe_options* given) {
  TH_ASSIGN(const auto in, read_options(given, "tensorheap_subscribe_options"));
  SubscribeOptions options;
  TH_TRY(read_fields(detail::subscribe_fields, in, options));
  TH_TRY(read_needs(in.needs, options));
  if (in.layout != nullptr) {
    TH_ASSIGN(options.layout, from_c(in.layout));
  }
  return options;
}

Result<SendOptions> from_c(const tensorheap_send_options* given) {
  TH_ASSIGN(const auto in, read_options(given, "tensorheap_send_options"));
  if (in.metadata == nullptr && in.metadata_size != 0) return fail_null("options->metadata");
  SendOptions options{.metadata = {static_cast<const std::byte*>(in.metadata), in.metadata_size}};
  if (in.used != nullptr) options.used = *in.used;
  if (in.timestamp != nullptr) options.timestamp = *in.timestamp;
  if (in.fence != nullptr) options.fence = *in.fence;
  return options;
}

}  // namespace tensorheap::c
