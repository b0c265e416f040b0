#include <cstring>

#include "api.hpp"
#include "error/fail.hpp"

namespace tensorheap::ort {

/// What is bound to one input or output.
struct Bound {
  Tensor tensor;
  /// Set if it stays bound from run to run. `data` is then only set during a run.
  Buffer* buffer = nullptr;
  std::string buffer_id;
  std::uint64_t offset = 0;
  std::byte* data = nullptr;
  ReadView reading;
  WriteView writing;
};

struct Side {
  explicit Side(Ports found) : ports(std::move(found)), bound(ports.all.size()) {}

  /// `room` is how many bytes there are, from where `entry` begins.
  Result<> bind(const std::string& name, const Layout& layout, std::uint64_t room, Bound entry) {
    TH_ASSIGN(const std::size_t index, ports.find(name));
    const Port& port = ports.all[index];
    TH_ASSIGN(entry.tensor, port.interpret(layout));
    if (byte_size(entry.tensor) > room) {
      return fail(Code::invalid_argument, port.label, " takes ", byte_size(entry.tensor),
                  " bytes as ", to_string(entry.tensor), ", and was given ", room);
    }
    const std::uintptr_t start = reinterpret_cast<std::uintptr_t>(entry.data) + entry.offset;
    if (start % element_size(entry.tensor.dtype) != 0) {
      return fail(Code::invalid_argument, port.label, " is not aligned for ",
                  to_string(entry.tensor.dtype));
    }
    bound[index] = std::move(entry);
    return {};
  }

  Result<> bind(const Region& region, const Buffer& buffer) {
    if (!buffer) {
      return fail(Code::closed, "the buffer for ", quote(region.name), " was released or moved");
    }
    return bind(region.name, region.layout, buffer.size() - std::min(region.offset, buffer.size()),
                {.buffer = const_cast<Buffer*>(&buffer),
                 .buffer_id = buffer.id(),
                 .offset = region.offset});
  }

  /// Closes the scopes, and forgets what was bound for one run.
  void end_run() {
    for (std::optional<Bound>& entry : bound) {
      if (entry && entry->buffer == nullptr) entry.reset();
      if (!entry) continue;
      entry->reading = {};
      entry->writing = {};
    }
  }

  Ports ports;
  std::vector<std::optional<Bound>> bound;
};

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

struct Binding::State {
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
};

Result<> Binding::State::attach(Side& side) {
  const bool is_output = &side == &outputs;
  for (std::size_t index = 0; index < side.bound.size(); ++index) {
    const Port& port = side.ports.all[index];
    std::optional<Bound>& entry = side.bound[index];
    if (!entry && is_output) {
      TH_TRY(check(api().BindOutputToDevice(binding.get(), port.name.c_str(), memory_info.get())));
      continue;
    }
    if (!entry && !port.dtype) continue;  // It may be optional; the session will say.
    if (!entry) {
      return fail(Code::invalid_argument, port.label,
                  " is not bound. Frames and plain memory are bound for one run only");
    }
    if (entry->buffer != nullptr) TH_TRY(open_scope(port, *entry, is_output));

    const std::vector<std::int64_t> shape(entry->tensor.shape.begin(), entry->tensor.shape.end());
    OrtValue* created = nullptr;
    TH_TRY(check(api().CreateTensorWithDataAsOrtValue(
        memory_info.get(), entry->data, byte_size(entry->tensor), shape.data(), shape.size(),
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
    if (!outputs.bound[index]) continue;
    TH_TRY(copy_if_elsewhere(index));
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
  return bind_input({name, 0, buffer.layout()}, buffer);
}

Result<> Binding::bind_output(const std::string& name, Buffer& buffer) {
  return bind_output({name, 0, buffer.layout()}, buffer);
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
  TH_ASSIGN(ReadView view, frame.read(timeout));
  auto* data = const_cast<std::byte*>(view.data());
  return state_->inputs.bind(name, frame.layout(), frame.used(),
                             {.data = data, .reading = std::move(view)});
}

Result<> Binding::bind_output(const std::string& name, OutgoingFrame& frame) {
  TH_ASSIGN(WriteView view, frame.write());
  std::byte* data = view.data();
  return state_->outputs.bind(name, frame.layout(), frame.size(),
                              {.data = data, .writing = std::move(view)});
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
  Result<> outcome = state.attach(state.inputs);
  if (outcome) outcome = state.attach(state.outputs);
  if (outcome) outcome = check(api().RunWithBinding(state.session, options, state.binding.get()));
  if (outcome) outcome = state.collect();
  if (!outcome) state.results.clear();

  api().ClearBoundInputs(state.binding.get());
  api().ClearBoundOutputs(state.binding.get());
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
