#include "side.hpp"

#include "error/fail.hpp"

namespace tensorheap::ort {

Result<Part> part_of(const MemoryHandle& memory, const std::string& name) {
  if (!memory) {
    return fail(Code::closed, "the memory for ", quote(name), " was released, sent or moved");
  }
  if (fields_of(memory.layout()).empty()) return Part{&memory.layout(), &memory.bounds()};
  TH_ASSIGN(const Field* actual, find_field(memory.layout(), name));
  TH_ASSIGN(const Field* bounds, find_field(memory.bounds(), name));
  return Part{&actual->layout, &bounds->layout, actual->offset, bounds->name};
}

Result<Tensor> tensor_at(const Port& port, const Layout& layout, std::uintptr_t start,
                         std::uint64_t room) {
  TH_ASSIGN(Tensor tensor, port.interpret(layout));
  if (byte_size(tensor) > room) {
    return fail(Code::invalid_argument, port.label, " takes ", byte_size(tensor), " bytes as ",
                to_string(tensor), ", and was given ", room);
  }
  if (start % element_size(tensor.dtype) != 0) {
    return fail(Code::invalid_argument, port.label, " is not aligned for ",
                to_string(tensor.dtype));
  }
  return tensor;
}

Result<> Side::bind(const std::string& name, const Layout& layout, std::uint64_t room,
                    Bound entry) {
  TH_ASSIGN(const std::size_t index, ports.find(name));
  const std::uintptr_t start = reinterpret_cast<std::uintptr_t>(entry.data) + entry.offset;
  TH_ASSIGN(entry.tensor, tensor_at(ports.all[index], layout, start, room));
  bound[index] = std::move(entry);
  return {};
}

Result<> Side::bind(const Region& region, const Buffer& buffer) {
  if (!buffer) {
    return fail(Code::closed, "the buffer for ", quote(region.name), " was released or moved");
  }
  return bind(
      region.name, region.layout, buffer.size() - std::min(region.offset, buffer.size()),
      {.buffer = const_cast<Buffer*>(&buffer), .buffer_id = buffer.id(), .offset = region.offset});
}

Result<> Side::bind_fields(const MemoryHandle& record,
                           const std::function<Result<>(const std::string&)>& bind_field) {
  if (!record) return fail(Code::closed, "the record was released, sent or moved");
  const auto fields = fields_of(record.bounds());
  if (fields.empty()) {
    return fail(Code::layout_mismatch, to_string(record.layout()), " is not a record, so name the ",
                ports.direction, " that it is for: ", printable(join(ports.names())));
  }
  for (const Field& field : fields) {
    Result<> outcome = bind_field(field.name);
    if (outcome) continue;
    // Half a record would keep its frame on loan, and mix with the next one.
    for (const Field& other : fields) {
      if (const auto index = ports.find(other.name)) bound[*index].reset();
    }
    return outcome;
  }
  return {};
}

void Side::end_run() {
  for (std::optional<Bound>& entry : bound) {
    if (entry && entry->buffer == nullptr) entry.reset();
    if (!entry) continue;
    entry->reading = {};
    entry->writing = {};
  }
}

}  // namespace tensorheap::ort
