#include <algorithm>
#include <cstring>

#include "frames.hpp"

namespace tensorheap::ort {

static Result<> open_scope(const Port& port, Bound& entry, bool is_output) {
  if (entry.buffer->id() != entry.buffer_id) {
    return fail(Code::closed, "the buffer bound as ", port.label, " was released or moved");
  }
  if (is_output) {
    TH_ASSIGN(entry.writing, entry.buffer->write());
    entry.data = entry.writing.data() + entry.offset;
  } else {
    TH_ASSIGN(entry.reading, entry.buffer->read());
    entry.data = const_cast<std::byte*>(entry.reading.data()) + entry.offset;
  }
  return {};
}

/// Both have their `data`. One buffer may be mapped twice, so ids count too.
static bool overlap(const Bound& one, const Bound& other) {
  const bool by_id = one.buffer != nullptr && one.buffer_id == other.buffer_id;
  const std::uint64_t first = by_id ? one.offset : reinterpret_cast<std::uintptr_t>(one.data);
  const std::uint64_t second = by_id ? other.offset : reinterpret_cast<std::uintptr_t>(other.data);
  return first < second + byte_size(other.tensor) && second < first + byte_size(one.tensor);
}

struct Binding::State {
  [[nodiscard]] bool is_written(const Bound& memory) const {
    return std::ranges::any_of(outputs.bound, [&](const std::optional<Bound>& output) {
      return output && &*output != &memory && output->targets.empty() && overlap(*output, memory);
    });
  }
  Result<> attach(Side& side);
  Result<> collect();
  Result<> copy_if_elsewhere(std::size_t index);

  OrtSession* session;
  Owned<OrtMemoryInfo> memory_info;
  Owned<OrtIoBinding> binding;
  Side inputs;
  Side outputs;
  /// Of the last run, by output.
  std::vector<Owned<OrtValue>> results;
  /// For this run, of inputs whose memory an output has too.
  std::vector<std::vector<std::byte>> copies;
};

static Result<> open_scopes(Side& side, bool is_output) {
  for (std::size_t index = 0; index < side.bound.size(); ++index) {
    std::optional<Bound>& entry = side.bound[index];
    if (!entry || entry->buffer == nullptr) continue;
    TH_TRY(open_scope(side.ports.all[index], *entry, is_output));
  }
  return {};
}

Result<> Binding::State::attach(Side& side) {
  const bool is_output = &side == &outputs;
  for (std::size_t index = 0; index < side.bound.size(); ++index) {
    const Port& port = side.ports.all[index];
    std::optional<Bound>& entry = side.bound[index];
    if (is_output && (!entry || !entry->targets.empty())) {
      TH_TRY(check(api().BindOutputToDevice(binding.get(), port.name.c_str(), memory_info.get())));
      continue;
    }
    if (!entry && !port.dtype) continue;  // It may be optional; the session will say.
    if (!entry) {
      return fail(Code::invalid_argument, port.label,
                  " is not bound. Frames and plain memory are bound for one run only");
    }
    std::byte* data = entry->data;
    if (is_written(*entry)) {
      if (is_output) {
        return fail(Code::invalid_argument, port.label, " is bound to another output's memory");
      }
      // The runtime would write the output while it still reads this.
      data = copies.emplace_back(data, data + byte_size(entry->tensor)).data();
    }

    const std::vector<std::int64_t> shape(entry->tensor.shape.begin(), entry->tensor.shape.end());
    OrtValue* created = nullptr;
    TH_TRY(check(api().CreateTensorWithDataAsOrtValue(
        memory_info.get(), data, byte_size(entry->tensor), shape.data(), shape.size(),
        to_onnx(entry->tensor.dtype), &created)));
    const Owned<OrtValue> value(created);
    const auto bind = is_output ? api().BindOutput : api().BindInput;
    TH_TRY(check(bind(binding.get(), port.name.c_str(), value.get())));
  }
  return {};
}

Result<> Binding::State::collect() {
  OrtAllocator* lists = nullptr;
  OrtValue** values = nullptr;
  std::size_t count = 0;
  TH_TRY(check(api().GetAllocatorWithDefaultOptions(&lists)));
  TH_TRY(check(api().GetBoundOutputValues(binding.get(), lists, &values, &count)));
  for (OrtValue* value : std::span(values, count)) results.emplace_back(value);
  lists->Free(lists, static_cast<void*>(values));

  for (std::size_t index = 0; index < count; ++index) {
    const std::optional<Bound>& entry = outputs.bound[index];
    if (!entry) continue;
    TH_TRY(entry->targets.empty()
               ? copy_if_elsewhere(index)
               : fill_targets(outputs.ports.all[index], *entry, results[index].get()));
    results[index].reset();
  }
  return {};
}

// For an output that is simply one of the model's inputs, ONNX Runtime hands back that input and
// leaves the bound memory as it was.
Result<> Binding::State::copy_if_elsewhere(std::size_t index) {
  const Bound& entry = *outputs.bound[index];
  void* data = nullptr;
  TH_TRY(check(api().GetTensorMutableData(results[index].get(), &data)));
  if (data == entry.data) return {};

  OrtTensorTypeAndShapeInfo* info = nullptr;
  TH_TRY(check(api().GetTensorTypeAndShape(results[index].get(), &info)));
  std::size_t elements = 0;
  TH_TRY(check(
      api().GetTensorShapeElementCount(Owned<OrtTensorTypeAndShapeInfo>(info).get(), &elements)));
  const std::uint64_t size = elements * element_size(entry.tensor.dtype);
  if (size != byte_size(entry.tensor)) {
    return fail(Code::layout_mismatch, outputs.ports.all[index].label, " came out as ", elements,
                " elements, and was bound as ", to_string(entry.tensor));
  }
  if (size != 0) std::memmove(entry.data, data, size);
  return {};
}

Result<Binding> Binding::create(OrtSession* session) {
  TH_ASSIGN(Ports inputs, inputs_of(session));
  TH_ASSIGN(Ports outputs, outputs_of(session));
  TH_ASSIGN(auto memory_info, cpu_memory_info());
  OrtIoBinding* binding = nullptr;
  TH_TRY(check(api().CreateIoBinding(session, &binding)));
  return Binding(
      std::make_unique<State>(State{session, std::move(memory_info), Owned<OrtIoBinding>(binding),
                                    Side(std::move(inputs)), Side(std::move(outputs))}));
}

Binding::Binding(std::unique_ptr<State> state) : state_(std::move(state)) {}
Binding::Binding(Binding&&) noexcept = default;
Binding& Binding::operator=(Binding&&) noexcept = default;
Binding::~Binding() = default;

std::vector<std::string> Binding::input_names() const { return state_->inputs.ports.names(); }
std::vector<std::string> Binding::output_names() const { return state_->outputs.ports.names(); }

Result<> Binding::bind_input(const std::string& name, const Buffer& buffer) {
  TH_ASSIGN(const Part part, part_of(buffer, name));
  return bind_input({name, part.offset, *part.layout}, buffer);
}

Result<> Binding::bind_output(const std::string& name, Buffer& buffer) {
  TH_ASSIGN(const Part part, part_of(buffer, name));
  return bind_output({name, part.offset, *part.layout}, buffer);
}

Result<> Binding::bind_input(const Region& region, const Buffer& buffer) {
  return state_->inputs.bind(region, buffer);
}

Result<> Binding::bind_output(const Region& region, Buffer& buffer) {
  if (buffer && !buffer.writable()) {
    return fail(Code::read_only, "cannot bind buffer ", buffer.id(), " as output ",
                quote(region.name), ": it was shared for reading only");
  }
  return state_->outputs.bind(region, buffer);
}

Result<> Binding::bind_input(const std::string& name, const Frame& frame, Timeout timeout) {
  return bind_frame(state_->inputs, name, frame, timeout);
}

Result<> Binding::bind_output(const std::string& name, OutgoingFrame& frame) {
  return bind_frame(state_->outputs, name, frame);
}

Result<> Binding::bind_input(const std::string& name, const Batch& batch, Timeout timeout) {
  return bind_batch(state_->inputs, name, batch, timeout);
}

Result<> Binding::bind_output(const std::string& name, std::span<OutgoingFrame> frames) {
  return bind_batch(state_->outputs, name, frames);
}

Result<> Binding::bind_inputs(const Buffer& record) {
  return state_->inputs.bind_fields(record,
                                    [&](const auto& name) { return bind_input(name, record); });
}

Result<> Binding::bind_inputs(const Frame& record, Timeout timeout) {
  return state_->inputs.bind_fields(
      record, [&](const auto& name) { return bind_input(name, record, timeout); });
}

Result<> Binding::bind_inputs(const Batch& records, Timeout timeout) {
  if (records.frames.empty()) return fail_empty_batch();
  return state_->inputs.bind_fields(
      *records.frames[0], [&](const auto& name) { return bind_input(name, records, timeout); });
}

Result<> Binding::bind_outputs(Buffer& record) {
  return state_->outputs.bind_fields(record,
                                     [&](const auto& name) { return bind_output(name, record); });
}

Result<> Binding::bind_outputs(OutgoingFrame& record) {
  return state_->outputs.bind_fields(record,
                                     [&](const auto& name) { return bind_output(name, record); });
}

Result<> Binding::bind_outputs(std::span<OutgoingFrame> records) {
  if (records.empty()) return fail_empty_batch();
  return state_->outputs.bind_fields(records[0],
                                     [&](const auto& name) { return bind_output(name, records); });
}

Result<> Binding::bind_input(const std::string& name, std::span<const std::byte> bytes,
                             const Layout& layout) {
  return state_->inputs.bind(name, layout, bytes.size(),
                             {.data = const_cast<std::byte*>(bytes.data())});
}

Result<> Binding::bind_output(const std::string& name, std::span<std::byte> bytes,
                              const Layout& layout) {
  return state_->outputs.bind(name, layout, bytes.size(), {.data = bytes.data()});
}

void Binding::clear() {
  for (Side* side : {&state_->inputs, &state_->outputs}) {
    for (std::optional<Bound>& entry : side->bound) entry.reset();
  }
  state_->results.clear();
}

Result<> Binding::run(const OrtRunOptions* options) {
  State& state = *state_;
  state.results.clear();
  Result<> outcome = open_scopes(state.inputs, false);
  if (outcome) outcome = open_scopes(state.outputs, true);
  if (outcome) outcome = state.attach(state.inputs);
  if (outcome) outcome = state.attach(state.outputs);
  if (outcome) outcome = check(api().RunWithBinding(state.session, options, state.binding.get()));
  if (outcome) outcome = state.collect();
  if (!outcome) state.results.clear();

  api().ClearBoundInputs(state.binding.get());
  api().ClearBoundOutputs(state.binding.get());
  state.copies.clear();
  state.inputs.end_run();
  state.outputs.end_run();
  return outcome;
}

Result<OrtValue*> Binding::output(const std::string& name) const {
  TH_ASSIGN(const std::size_t index, state_->outputs.ports.find(name));
  if (index < state_->results.size() && state_->results[index]) return state_->results[index].get();
  return fail(Code::not_found, "there is no value for output ", quote(name),
              ": it was bound to your own memory, or the last run did not succeed");
}

}  // namespace tensorheap::ort
