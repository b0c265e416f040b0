#include "frames.hpp"

#include <algorithm>

#include "os/deadline.hpp"

namespace tensorheap::ort {
namespace {

std::uintptr_t address_of(const std::byte* data) { return reinterpret_cast<std::uintptr_t>(data); }

/// The length that the model fixes for the first axis, if it does.
std::optional<std::uint64_t> fixed_batch(const Port& port) {
  if (port.shape.empty() || port.shape[0] < 0) return std::nullopt;
  return port.shape[0];
}

/// Gives `part` of `frame` the size of `exact`, a port with no open length.
Result<> resize_for(const Port& exact, OutgoingFrame& frame, const Part& part) {
  const auto* tensor = std::get_if<Tensor>(part.bounds);
  const std::size_t rank = tensor != nullptr ? tensor->shape.size() : 3;
  std::vector<std::uint64_t> shape(exact.shape.begin(), exact.shape.end());
  while (shape.size() > rank && shape[0] == 1) shape.erase(shape.begin());
  // The frame then keeps its size, and Port::interpret() says what is wrong.
  if (shape.size() != rank) return {};
  if (tensor == nullptr) shape.pop_back();
  const auto resized = frame.resize(part.field, shape);
  if (resized) return {};
  return fail(resized.error().code, exact.label, " does not fit: ", resized.error().message);
}

Result<> fill_target(const Port& exact, const Target& target, std::span<const std::byte> bytes) {
  OutgoingFrame& frame = *target.frame;
  if (frame.id() != target.id) {
    return fail(Code::closed, "the frame bound as ", exact.label, " was released, sent or moved");
  }
  TH_ASSIGN(const Part part, part_of(frame, exact.name));
  if (varies(*part.bounds)) TH_TRY(resize_for(exact, frame, part));
  TH_ASSIGN(const WriteView view, frame.write());
  std::byte* const start = view.data() + part.offset;
  TH_ASSIGN(const Tensor tensor,
            tensor_at(exact, *part.layout, address_of(start), part.room(view.size())));
  if (byte_size(tensor) != bytes.size()) {
    return fail(Code::layout_mismatch, exact.label, " came out as ", bytes.size(),
                " bytes, and was bound as ", to_string(tensor));
  }
  std::ranges::copy(bytes, start);
  return {};
}

Result<std::vector<std::int64_t>> shape_of(const OrtValue* value) {
  OrtTensorTypeAndShapeInfo* created = nullptr;
  TH_TRY(check(api().GetTensorTypeAndShape(value, &created)));
  const Owned<OrtTensorTypeAndShapeInfo> info(created);
  std::size_t rank = 0;
  TH_TRY(check(api().GetDimensionsCount(info.get(), &rank)));
  std::vector<std::int64_t> shape(rank);
  TH_TRY(check(api().GetDimensions(info.get(), shape.data(), rank)));
  return shape;
}

Result<> bind_targets(Side& outputs, const std::string& name, std::span<OutgoingFrame> frames,
                      bool is_batch) {
  TH_ASSIGN(const std::size_t index, outputs.ports.find(name));
  const Port& port = outputs.ports.all[index];
  if (!port.dtype) TH_TRY(port.layout({}));
  Bound entry{.is_batch = is_batch};
  for (OutgoingFrame& frame : frames) {
    TH_TRY(part_of(frame, name));
    entry.targets.push_back({&frame, frame.id()});
  }
  outputs.bound[index] = std::move(entry);
  return {};
}

}  // namespace

Failure fail_empty_batch() { return fail(Code::invalid_argument, "the batch has no frames"); }

Result<> bind_frame(Side& inputs, const std::string& name, const Frame& frame, Timeout timeout) {
  TH_ASSIGN(ReadView view, frame.read(timeout));
  TH_ASSIGN(const Part part, part_of(frame, name));
  auto* data = const_cast<std::byte*>(view.data()) + part.offset;
  return inputs.bind(name, *part.layout, part.room(frame.used()),
                     {.data = data, .reading = std::move(view)});
}

Result<> bind_frame(Side& outputs, const std::string& name, OutgoingFrame& frame) {
  TH_ASSIGN(const Part part, part_of(frame, name));
  if (varies(*part.bounds)) {
    TH_ASSIGN(const std::size_t index, outputs.ports.find(name));
    const Port& port = outputs.ports.all[index];
    if (port.has_fixed_shape()) {
      TH_TRY(resize_for(port, frame, part));
    } else if (matches(*part.layout, largest(*part.bounds))) {
      // ONNX Runtime writes into given memory only if that has the very shape of the output.
      return bind_targets(outputs, name, {&frame, 1}, false);
    }
  }
  TH_ASSIGN(WriteView view, frame.write());
  std::byte* data = view.data() + part.offset;
  return outputs.bind(name, *part.layout, part.room(frame.size()),
                      {.data = data, .writing = std::move(view)});
}

Result<> bind_batch(Side& inputs, const std::string& name, const Batch& batch, Timeout timeout) {
  if (batch.frames.empty()) return fail_empty_batch();
  TH_ASSIGN(const std::size_t index, inputs.ports.find(name));
  Port item = inputs.ports.all[index];
  const std::uint64_t length = fixed_batch(item).value_or(batch.frames.size());
  if (batch.frames.size() > length) {
    return fail(Code::layout_mismatch, item.label, " takes a batch of at most ", length,
                ", and was given ", batch.frames.size(), " frames");
  }
  if (!item.shape.empty()) item.shape[0] = 1;

  // An earlier batch may be bound to the bytes that are about to change.
  inputs.bound[index].reset();
  std::vector<std::byte>& stacked = inputs.batches[index];
  stacked.clear();
  const Deadline deadline(timeout);
  Bound entry;
  std::optional<Tensor> first;
  for (const Frame* frame : batch.frames) {
    TH_ASSIGN(ReadView view, frame->read(deadline.remaining()));
    TH_ASSIGN(const Part part, part_of(*frame, name));
    const std::byte* const start = view.data() + part.offset;
    TH_ASSIGN(const Tensor tensor,
              tensor_at(item, *part.layout, address_of(start), part.room(frame->used())));
    if (!first) first = tensor;
    if (tensor != *first) {
      return fail(Code::layout_mismatch, "cannot stack ", to_string(*first), " and ",
                  to_string(tensor), " as ", item.label, ": a batch's frames must be of one size");
    }
    if (length == 1) {
      entry = {.data = const_cast<std::byte*>(start), .reading = std::move(view)};
    } else {
      stacked.insert(stacked.end(), start, start + byte_size(tensor));
    }
  }
  if (length > 1) {
    stacked.resize(length * byte_size(*first));
    entry.data = stacked.data();
  }
  entry.tensor = std::move(*first);
  if (item.shape.empty()) entry.tensor.shape.insert(entry.tensor.shape.begin(), 1);
  entry.tensor.shape[0] = length;
  inputs.bound[index] = std::move(entry);
  return {};
}

Result<> bind_batch(Side& outputs, const std::string& name, std::span<OutgoingFrame> frames) {
  if (frames.empty()) return fail_empty_batch();
  return bind_targets(outputs, name, frames, true);
}

Result<> fill_targets(const Port& port, const Bound& entry, OrtValue* value) {
  Port exact = port;
  TH_ASSIGN(exact.shape, shape_of(value));
  if (entry.is_batch) {
    const std::int64_t items = exact.shape.empty() ? 0 : exact.shape[0];
    const auto frames = std::ssize(entry.targets);
    // The end of a fixed batch is padding.
    if (fixed_batch(port) ? items < frames : items != frames) {
      return fail(Code::layout_mismatch, port.label, " came out as a batch of ", items,
                  ", and was bound to ", frames, " frames");
    }
    exact.shape[0] = 1;
  }
  TH_ASSIGN(const Tensor item, exact.layout({}));
  const std::uint64_t size = byte_size(item);
  void* data = nullptr;
  TH_TRY(check(api().GetTensorMutableData(value, &data)));
  const auto* next = static_cast<const std::byte*>(data);
  for (const Target& target : entry.targets) {
    TH_TRY(fill_target(exact, target, {next, size}));
    next += size;
  }
  return {};
}

}  // namespace tensorheap::ort
