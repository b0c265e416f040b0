// What is bound to a model's inputs, or to its outputs.
#pragma once

#include "api.hpp"

namespace tensorheap::ort {

/// A frame that an output is copied into, once the run has shown its size.
struct Target {
  OutgoingFrame* frame = nullptr;
  std::string id;
};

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
  /// If there are any, the session allocates the output, and the members above are not used.
  std::vector<Target> targets;
  /// Each target gets one item of the first axis.
  bool is_batch = false;
};

/// The array of a buffer or frame that is meant for one input or output: a field, or all of it.
struct Part {
  const Layout* layout = nullptr;
  const Layout* bounds = nullptr;
  std::uint64_t offset = 0;
  /// Empty unless it is of a record.
  std::string_view field;

  /// How many of the first `size` bytes of the buffer it can have.
  [[nodiscard]] std::uint64_t room(std::uint64_t size) const {
    return size - std::min(offset, size);
  }
};

/// It borrows from `memory`, and follows a resize.
[[nodiscard]] Result<Part> part_of(const MemoryHandle& memory, const std::string& name);

/// The tensor that `layout` is to `port`, in `room` bytes that begin at `start`.
[[nodiscard]] Result<Tensor> tensor_at(const Port& port, const Layout& layout, std::uintptr_t start,
                                       std::uint64_t room);

struct Side {
  explicit Side(Ports found)
      : ports(std::move(found)), bound(ports.all.size()), batches(ports.all.size()) {}

  /// `room` is how many bytes there are, from where `entry` begins.
  Result<> bind(const std::string& name, const Layout& layout, std::uint64_t room, Bound entry);
  Result<> bind(const Region& region, const Buffer& buffer);
  /// Calls `bind_field` with the name of each field of `record`.
  Result<> bind_fields(const MemoryHandle& record,
                       const std::function<Result<>(const std::string&)>& bind_field);

  /// Closes the scopes, and forgets what was bound for one run.
  void end_run();

  Ports ports;
  std::vector<std::optional<Bound>> bound;
  /// Where each input's frames are stacked. It is kept, so that a steady batch allocates once.
  std::vector<std::vector<std::byte>> batches;
};

}  // namespace tensorheap::ort
