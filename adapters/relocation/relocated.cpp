// The caller's side.
#include <algorithm>
#include <bit>
#include <cstring>

#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "wire.hpp"

namespace tensorheap {
namespace {

/// Kernels such as XNNPACK's read a little past a tensor.
constexpr std::uint64_t request_tail_padding = 64;
/// Every element type is aligned, whatever the options say.
constexpr std::uint32_t largest_element = 16;

template <typename Byte>
constexpr std::string_view direction_of = std::is_const_v<Byte> ? "input" : "output";

bool is_row_major(const Tensor& tensor) {
  if (tensor.strides.empty()) return true;
  const auto packed = complete(Tensor{tensor.shape, tensor.dtype});
  return packed && std::get<Tensor>(*packed).strides == tensor.strides;
}

/// The index of `buffer` in `pools`, to which it is added unless its memory is there already.
std::uint32_t pool_index(std::vector<const Buffer*>& pools, const Buffer* buffer) {
  auto found = std::ranges::find(pools, buffer->id(), &Buffer::id);
  if (found == pools.end()) found = pools.insert(found, buffer);
  if (buffer->writable()) *found = buffer;
  return static_cast<std::uint32_t>(found - pools.begin());
}

Result<> place_in_buffer(const std::string& who, const BufferRange& range, bool is_output,
                         ArgumentPlacement& placement, std::vector<const Buffer*>& pools) {
  if (range.buffer == nullptr || !*range.buffer) {
    return fail(Code::closed, who, " names a buffer that is null, released or moved from");
  }
  const Buffer& buffer = *range.buffer;
  if (is_output && !buffer.writable()) {
    return fail(Code::read_only, who, " is in buffer ", buffer.id(), ", which is read-only here");
  }
  const auto* own = std::get_if<Tensor>(&buffer.layout());
  if (!placement.tensor && range.offset == 0 && !range.length && own && is_row_major(*own)) {
    placement.tensor = {own->shape, own->dtype};
  }
  const std::uint64_t rest = buffer.size() - std::min(range.offset, buffer.size());
  placement.offset = range.offset;
  placement.length = range.length.value_or(placement.tensor ? byte_size(*placement.tensor) : rest);
  TH_TRY(wire::check_bounds(who, placement, buffer));
  if (placement.length != 0) placement.pool = pool_index(pools, &buffer);
  return {};
}

/// Places the arguments that are in buffers, and gives the others their lengths.
template <typename Byte>
Result<std::vector<ArgumentPlacement>> describe(const std::vector<Argument<Byte>>& arguments,
                                                std::vector<const Buffer*>& pools) {
  std::vector<ArgumentPlacement> placements;
  for (const Argument<Byte>& argument : arguments) {
    const std::string who = wire::label(direction_of<Byte>, placements.size(), argument.name);
    ArgumentPlacement& placement =
        placements.emplace_back(ArgumentPlacement{.name = argument.name});
    if (argument.tensor) {
      if (!is_row_major(*argument.tensor)) {
        return fail(Code::layout_mismatch, who, " has strides that are not row-major");
      }
      placement.tensor = {argument.tensor->shape, argument.tensor->dtype};
    }
    if (const auto* range = std::get_if<BufferRange>(&argument.memory)) {
      TH_TRY(place_in_buffer(who, *range, !std::is_const_v<Byte>, placement, pools));
      continue;
    }
    const auto bytes = std::get<std::span<Byte>>(argument.memory);
    if (bytes.data() == nullptr && !bytes.empty()) {
      return fail(Code::invalid_argument, who, " is a null pointer to ", bytes.size(), " bytes");
    }
    placement.length = bytes.size();
  }
  return placements;
}

}  // namespace

template <typename Byte>
Result<> RelocatedRequest::pack(Client& client, const std::vector<Argument<Byte>>& arguments,
                                const RelocateOptions& options,
                                std::vector<ArgumentPlacement>& placements, Packed<Byte>& packed) {
  const std::uint32_t alignment =
      std::max({options.alignment, options.needs.address_alignment, largest_element});
  std::uint64_t end = 0;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const auto* bytes = std::get_if<std::span<Byte>>(&arguments[index].memory);
    if (bytes == nullptr || bytes->empty()) continue;
    ArgumentPlacement& placement = placements[index];
    placement.pool = static_cast<std::uint32_t>(pools_.size());
    placement.offset = round_up(end, alignment);
    end = saturating_add(placement.offset, round_up(placement.length, options.padding));
    packed.parts.push_back({*bytes, placement.offset});
  }
  if (packed.parts.empty()) return {};

  // Zeroed, since the other side can read the gaps, and reused memory holds this client's old data.
  AllocateOptions wanted{concat(options.name, ' ', direction_of<Byte>, 's'), options.heap,
                         options.devices, options.needs, /*zero=*/true};
  wanted.needs.address_alignment = alignment;
  wanted.needs.cpu = CpuAccess::read_write;
  TH_ASSIGN(Buffer pool, client.allocate(saturating_add(end, request_tail_padding), wanted));
  packed.pool = std::make_unique<Buffer>(std::move(pool));
  pools_.push_back(packed.pool.get());
  return {};
}

Result<RelocatedRequest> relocate(Client& client, const Request& request,
                                  const RelocateOptions& options) {
  for (const std::uint32_t alignment :
       {options.alignment, std::max(options.needs.address_alignment, 1U)}) {
    if (!std::has_single_bit(alignment)) {
      return fail(Code::invalid_argument, "alignment ", alignment, " is not a power of two");
    }
  }
  TH_TRY(wire::check_count(request.inputs.size() + request.outputs.size()));
  RelocatedRequest result;
  TH_ASSIGN(result.inputs_, describe(request.inputs, result.pools_));
  TH_ASSIGN(result.outputs_, describe(request.outputs, result.pools_));
  TH_TRY(result.pack(client, request.inputs, options, result.inputs_, result.packed_inputs_));
  TH_TRY(result.pack(client, request.outputs, options, result.outputs_, result.packed_outputs_));
  TH_TRY(wire::check_arguments(result.inputs_, result.outputs_));
  return result;
}

Result<> RelocatedRequest::flush_inputs() {
  if (!packed_inputs_.pool) return {};
  TH_ASSIGN(const WriteView pool, packed_inputs_.pool->write());
  for (const auto& [bytes, offset] : packed_inputs_.parts) {
    std::memcpy(pool.data() + offset, bytes.data(), bytes.size());
  }
  return {};
}

Result<> RelocatedRequest::flush_outputs() {
  if (!packed_outputs_.pool) return {};
  TH_ASSIGN(const ReadView pool, packed_outputs_.pool->read());
  for (const auto& [bytes, offset] : packed_outputs_.parts) {
    std::memcpy(bytes.data(), pool.data() + offset, bytes.size());
  }
  return {};
}

Result<std::string> RelocatedRequest::serialize() const {
  const std::vector<bool> written = wire::written_pools(outputs_, pools_.size());
  wire::Description description{.inputs = inputs_, .outputs = outputs_};
  for (std::size_t index = 0; index < pools_.size(); ++index) {
    TH_ASSIGN(std::string token, pools_[index]->share({.writable = written[index]}));
    description.tokens.push_back(std::move(token));
  }
  return wire::encode(description);
}

}  // namespace tensorheap
