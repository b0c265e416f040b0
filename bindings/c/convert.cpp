#include "convert.hpp"

#include <algorithm>
#include <cstring>

#include "layout/need_fields.hpp"
#include "session/option_fields.hpp"

namespace tensorheap::c {
namespace {

static_assert(TENSORHEAP_MAX_METADATA_SIZE == max_metadata_size);
// A new field goes past the old end, and never into padding, which an older program leaves unset.
static_assert(offsetof(tensorheap_publish_options, retain) ==
              offsetof(tensorheap_publish_options, pool) + sizeof(void*));
static_assert(offsetof(tensorheap_subscribe_options, group) ==
              offsetof(tensorheap_subscribe_options, wait) + sizeof(std::uint32_t));

constexpr std::size_t max_struct_size = 4096;

constexpr auto serve_fields =
    std::tuple_cat(std::tuple{TH_FIELD(hold, NumberField{})}, detail::wait_field);
constexpr auto caller_fields =
    std::tuple_cat(std::tuple{TH_FIELD(in_flight, NumberField{})}, detail::wait_field);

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

}  // namespace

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
  SubscribeOptions options{.pattern = in.pattern, .group = text(in.group)};
  TH_TRY(read_fields(detail::subscribe_fields, in, options));
  TH_TRY(read_needs(in.needs, options));
  if (in.layout != nullptr) {
    TH_ASSIGN(options.layout, from_c(in.layout));
  }
  return options;
}

Result<ServeOptions> from_c(const tensorheap_serve_options* given) {
  TH_ASSIGN(const auto in, read_options(given, "tensorheap_serve_options"));
  ServeOptions options;
  TH_TRY(read_fields(serve_fields, in, options));
  TH_TRY(read_needs(in.needs, options));
  if (in.reply_heap != nullptr) options.reply_heap = in.reply_heap;
  if (in.request != nullptr) {
    TH_ASSIGN(options.request, from_c(in.request));
  }
  return options;
}

Result<CallerOptions> from_c(const tensorheap_caller_options* given) {
  TH_ASSIGN(const auto in, read_options(given, "tensorheap_caller_options"));
  CallerOptions options;
  TH_TRY(read_fields(caller_fields, in, options));
  TH_TRY(read_needs(in.needs, options));
  return options;
}

Result<SendOptions> from_c(const tensorheap_send_options* given) {
  TH_ASSIGN(const auto in, read_options(given, "tensorheap_send_options"));
  if (in.metadata == nullptr && in.metadata_size != 0) return fail_null("options->metadata");
  SendOptions options{.metadata = {static_cast<const std::byte*>(in.metadata), in.metadata_size}};
  if (in.used != nullptr) options.used = *in.used;
  if (in.timestamp != nullptr) options.timestamp = *in.timestamp;
  if (in.fence != nullptr) options.fence = *in.fence;
  if (in.cause != nullptr) options.cause = &in.cause->value;
  if (in.origin != nullptr) {
    if (in.origin->stream == nullptr) return fail_null("options->origin->stream");
    options.origin = Origin{in.origin->stream, in.origin->epoch, in.origin->sequence};
  }
  return options;
}

Result<std::span<const std::uint64_t>> shape_from_c(const uint64_t* shape, size_t rank) {
  if (rank != 0) TH_REQUIRE(shape);
  if (rank > max_rank) {
    return fail(Code::too_large, "a shape has rank ", rank, "; the limit is ", max_rank);
  }
  return std::span(shape, rank);
}

Result<std::vector<Array>> arrays_from_c(const tensorheap_array* arrays, size_t count) {
  TH_REQUIRE(arrays);
  if (count > max_fields) {
    return fail(Code::too_large, "there are ", count, " arrays; the limit is ", max_fields);
  }
  std::vector<Array> all;
  for (const tensorheap_array& array : std::span(arrays, count)) {
    if (array.size != 0) TH_REQUIRE(array.data);
    TH_ASSIGN(const auto shape, shape_from_c(array.shape, array.rank));
    all.push_back({{static_cast<const std::byte*>(array.data), array.size},
                   {shape.begin(), shape.end()},
                   array.field != nullptr ? array.field : ""});
  }
  return all;
}

Result<CallArgument> from_c(tensorheap_call_argument argument) {
  if ((argument.frame == nullptr) == (argument.buffer == nullptr)) {
    return fail(Code::invalid_argument, "a call's argument must set one of `frame` and `buffer`");
  }
  if (argument.frame != nullptr) return CallArgument(argument.frame->value);
  return CallArgument(argument.buffer->value);
}

}  // namespace tensorheap::c
