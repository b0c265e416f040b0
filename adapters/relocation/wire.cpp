#include "wire.hpp"

#include <algorithm>
#include <memory>
#include <set>

#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "tensorheap/v1/request.pb-c.h"

namespace tensorheap::wire {
namespace {

using Message = Tensorheap__V1__RelocatedRequest;
using ArgumentMessage = Tensorheap__V1__RelocatedRequest__Argument;

constexpr std::uint32_t wire_version = 1;
constexpr std::size_t max_name_size = 255;

/// A repeated field, as protobuf-c wants it. It borrows from the placements.
struct ArgumentList {
  explicit ArgumentList(const std::vector<ArgumentPlacement>& placements)
      : messages(placements.size()) {
    for (const ArgumentPlacement& placement : placements) {
      ArgumentMessage& message = messages[pointers.size()];
      tensorheap__v1__relocated_request__argument__init(&message);
      message.name = const_cast<char*>(placement.name.c_str());
      message.pool = placement.pool;
      message.offset = placement.offset;
      message.length = placement.length;
      if (placement.tensor) {
        message.dtype = static_cast<std::uint32_t>(placement.tensor->dtype);
        message.n_shape = placement.tensor->shape.size();
        message.shape = const_cast<std::uint64_t*>(placement.tensor->shape.data());
      }
      pointers.push_back(&message);
    }
  }
  std::vector<ArgumentMessage> messages;
  std::vector<ArgumentMessage*> pointers;
};

std::vector<ArgumentPlacement> read_arguments(std::span<ArgumentMessage*> messages) {
  std::vector<ArgumentPlacement> placements;
  for (const ArgumentMessage* message : messages) {
    placements.push_back({message->name, message->pool, message->offset, message->length});
    if (message->dtype != 0) {
      placements.back().tensor = {{message->shape, message->shape + message->n_shape},
                                  static_cast<DType>(message->dtype)};
    }
  }
  return placements;
}

Result<> check_tensor(const std::string& who, const ArgumentPlacement& placement) {
  const Tensor& tensor = *placement.tensor;
  if (element_size(tensor.dtype) == 0) {
    return fail(Code::unknown_format, who, " has the unknown dtype ",
                static_cast<std::uint32_t>(tensor.dtype));
  }
  if (tensor.shape.size() > max_rank) {
    return fail(Code::too_large, who, " has rank ", tensor.shape.size(), "; the limit is ",
                max_rank);
  }
  if (varies(tensor)) {
    return fail(Code::layout_mismatch, who, " is ", to_string(tensor),
                ", but a request takes actual sizes, and no UpTo");
  }
  if (byte_size(tensor) != placement.length) {
    return fail(Code::layout_mismatch, who, " has ", placement.length, " bytes, but ",
                to_string(tensor), " takes ", byte_size(tensor));
  }
  if (placement.offset % element_size(tensor.dtype) != 0) {
    return fail(Code::invalid_argument, who, " is at offset ", placement.offset,
                ", which is not aligned for ", to_string(tensor.dtype));
  }
  return {};
}

Result<> check_direction(std::string_view direction,
                         const std::vector<ArgumentPlacement>& placements) {
  std::set<std::string_view> names;
  for (std::size_t index = 0; index < placements.size(); ++index) {
    const ArgumentPlacement& placement = placements[index];
    const std::string& name = placement.name;
    if (name.size() > max_name_size || !is_utf8(name) || name.find('\0') != std::string::npos) {
      return fail(Code::invalid_argument, "the name of ", direction, ' ', index,
                  " must be at most ", max_name_size, " bytes of UTF-8, none of them zero");
    }
    const std::string who = label(direction, index, name);
    if (!name.empty() && !names.insert(name).second) {
      return fail(Code::invalid_argument, who, " is given twice");
    }
    if (placement.tensor) TH_TRY(check_tensor(who, placement));
  }
  return {};
}

Result<> check_apart(const std::vector<ArgumentPlacement>& outputs) {
  std::vector<std::size_t> order;
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    if (outputs[index].length != 0) order.push_back(index);
  }
  std::ranges::sort(order, {}, [&](std::size_t index) {
    return std::pair(outputs[index].pool, outputs[index].offset);
  });
  const auto clash = std::ranges::adjacent_find(order, [&](std::size_t low, std::size_t high) {
    return outputs[low].pool == outputs[high].pool &&
           saturating_add(outputs[low].offset, outputs[low].length) > outputs[high].offset;
  });
  if (clash == order.end()) return {};
  return fail(Code::invalid_argument, label("output", clash[0], outputs[clash[0]].name),
              " overlaps ", label("output", clash[1], outputs[clash[1]].name));
}

/// A pool that no argument uses would only make the executor open and hold it.
Result<> check_pools_are_used(const Description& description) {
  std::set<std::uint32_t> used;
  for (const auto* placements : {&description.inputs, &description.outputs}) {
    for (const ArgumentPlacement& placement : *placements) {
      if (placement.length != 0) used.insert(placement.pool);
    }
  }
  const std::size_t pools = description.tokens.size();
  if (used.size() == pools && (used.empty() || *used.rbegin() < pools)) return {};
  return fail(Code::protocol, "the request's arguments do not use exactly its ", pools, " pools");
}

}  // namespace

std::string encode(const Description& description) {
  ArgumentList inputs(description.inputs);
  ArgumentList outputs(description.outputs);
  std::vector<char*> tokens;
  tokens.reserve(description.tokens.size());
  for (const auto& token : description.tokens) tokens.push_back(const_cast<char*>(token.c_str()));

  Message message;
  tensorheap__v1__relocated_request__init(&message);
  message.version = wire_version;
  message.n_tokens = tokens.size();
  message.tokens = tokens.data();
  message.n_inputs = inputs.pointers.size();
  message.inputs = inputs.pointers.data();
  message.n_outputs = outputs.pointers.size();
  message.outputs = outputs.pointers.data();

  std::string bytes(tensorheap__v1__relocated_request__get_packed_size(&message), '\0');
  tensorheap__v1__relocated_request__pack(&message, reinterpret_cast<std::uint8_t*>(bytes.data()));
  return bytes;
}

Result<Description> decode(std::string_view bytes) {
  if (bytes.size() > max_serialized_request_size) {
    return fail(Code::too_large, "a serialised request of ", human_size(bytes.size()),
                " is past the limit of ", human_size(max_serialized_request_size));
  }
  // The bytes may be in memory that their sender can still write, and the parser reads them twice.
  const std::vector<std::uint8_t> copy(bytes.begin(), bytes.end());
  const auto free_message = [](Message* message) {
    tensorheap__v1__relocated_request__free_unpacked(message, nullptr);
  };
  const std::unique_ptr<Message, decltype(free_message)> message(
      tensorheap__v1__relocated_request__unpack(nullptr, copy.size(), copy.data()));
  if (!message || message->version == 0) {
    return fail(Code::protocol, "these ", bytes.size(), " bytes are not a serialised request");
  }
  if (message->version != wire_version) {
    return fail(Code::protocol, "the request has version ", message->version,
                ", and this library reads version ", wire_version);
  }
  TH_TRY(check_count(message->n_inputs + message->n_outputs));
  Description description{{message->tokens, message->tokens + message->n_tokens},
                          read_arguments({message->inputs, message->n_inputs}),
                          read_arguments({message->outputs, message->n_outputs})};
  TH_TRY(check_arguments(description.inputs, description.outputs));
  TH_TRY(check_pools_are_used(description));
  return description;
}

std::string label(std::string_view direction, std::size_t index, const std::string& name) {
  return concat(direction, ' ', name.empty() ? concat(index) : quote(name));
}

Result<> check_count(std::size_t count) {
  if (count <= max_request_arguments) return {};
  return fail(Code::too_large, "the request has ", count, " arguments; the limit is ",
              max_request_arguments);
}

Result<> check_arguments(const std::vector<ArgumentPlacement>& inputs,
                         const std::vector<ArgumentPlacement>& outputs) {
  TH_TRY(check_direction("input", inputs));
  TH_TRY(check_direction("output", outputs));
  return check_apart(outputs);
}

Result<> check_bounds(const std::string& label, const ArgumentPlacement& placement,
                      const Buffer& pool) {
  if (saturating_add(placement.offset, placement.length) <= pool.size()) return {};
  return fail(Code::invalid_argument, label, " is ", placement.length, " bytes at offset ",
              placement.offset, ", but buffer ", pool.id(), " has ", pool.size());
}

std::vector<bool> written_pools(const std::vector<ArgumentPlacement>& outputs, std::size_t pools) {
  std::vector<bool> written(pools);
  for (const ArgumentPlacement& output : outputs) {
    if (output.length != 0) written[output.pool] = true;
  }
  return written;
}

}  // namespace tensorheap::wire
