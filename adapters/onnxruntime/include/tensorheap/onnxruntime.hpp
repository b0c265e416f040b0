// ONNX Runtime on tensorheap memory. It takes the C API's pointers, to which Ort::Env,
// Ort::SessionOptions and Ort::Session convert by themselves.
#pragma once

#include <onnxruntime_c_api.h>

#include <concepts>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include "tensorheap/pool.hpp"

namespace tensorheap::ort {

/// An OrtAllocator on a pool. Destroy sessions and their values first, then this, and only then
/// the OrtEnv and the pool.
class Allocator : public OrtAllocator {
 public:
  /// `pool` is borrowed.
  [[nodiscard]] static Result<std::unique_ptr<Allocator>> create(Pool& pool);
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  ~Allocator();

  /// Makes it the CPU allocator of `env`, and has a session made with `options` keep its weights,
  /// intermediate tensors and outputs in it. Call it again for other options.
  Result<> install(OrtEnv* env, OrtSessionOptions* options);

  /// What is outstanding in its pool: nothing, once sessions and their values are gone.
  [[nodiscard]] std::vector<Leak> leak_check() const { return pool_->leak_check(); }

 private:
  Allocator(Pool& pool, OrtMemoryInfo* info);
  Pool* pool_;
  OrtMemoryInfo* info_;
  OrtEnv* env_ = nullptr;
};

/// The shape and type of a session's input or output, to allocate a buffer or publish a stream
/// with. Dimensions that the model leaves open take their lengths from `open_lengths`, in order.
/// Those may be UpTo.
[[nodiscard]] Result<Tensor> input_layout(const OrtSession* session, const std::string& name,
                                          const std::vector<std::uint64_t>& open_lengths = {});
[[nodiscard]] Result<Tensor> output_layout(const OrtSession* session, const std::string& name,
                                           const std::vector<std::uint64_t>& open_lengths = {});

/// Frames or requests, such as receive_batch() gives; borrowed.
struct Batch {
  template <std::ranges::input_range Frames>
    requires std::derived_from<std::ranges::range_value_t<Frames>, Frame>
  Batch(const Frames& all) {  // NOLINT(*-explicit-*)
    for (const Frame& frame : all) frames.push_back(&frame);
  }
  std::vector<const Frame*> frames;
};

/// Runs a session that reads and writes buffers and frames in place. For one thread at a time.
///
/// A tensor must be row-major, and a packed image counts as (height, width, channels). Leading
/// dimensions of 1 are added as the model needs. A blob takes the model's own shape and type.
/// Anything else is Code::layout_mismatch: nothing is repacked. Of a record, the field with the
/// input's or output's name is bound.
class Binding {
 public:
  /// `session` is borrowed.
  [[nodiscard]] static Result<Binding> create(OrtSession* session);
  Binding(Binding&&) noexcept;
  Binding& operator=(Binding&&) noexcept;
  ~Binding();

  [[nodiscard]] std::vector<std::string> input_names() const;
  [[nodiscard]] std::vector<std::string> output_names() const;

  /// A buffer stays bound, and is borrowed: do not move it. Each run opens its own scope on it.
  Result<> bind_input(const std::string& name, const Buffer& buffer);
  Result<> bind_output(const std::string& name, Buffer& buffer);
  Result<> bind_input(const std::string& name, const Buffer&& temporary) = delete;
  /// As above, for the part of `buffer` that `region` gives. The region's name is the tensor's.
  Result<> bind_input(const Region& region, const Buffer& buffer);
  Result<> bind_output(const Region& region, Buffer& buffer);

  /// A frame is bound for the next run only, which lets go of it. `timeout` is for its fence.
  /// A service's request must be kept until then.
  Result<> bind_input(const std::string& name, const Frame& frame, Timeout timeout = forever);
  /// A frame whose size varies gets the output's size. If the model leaves that open and the frame
  /// has not been resized, the run copies the output in, and so borrows `frame`: do not move it.
  Result<> bind_output(const std::string& name, OutgoingFrame& frame);

  /// Stacks frames of one size along the input's first axis, which copies them unless there is only
  /// one. If the model fixes a longer batch, the rest is zeros. `timeout` is for all their fences.
  Result<> bind_input(const std::string& name, const Batch& batch, Timeout timeout = forever);
  /// The run copies one item of the output's first axis into each frame, and so borrows them.
  Result<> bind_output(const std::string& name, std::span<OutgoingFrame> frames);

  /// Binds every field of a record to the input or output of its name. After an error none is.
  Result<> bind_inputs(const Buffer& record);
  Result<> bind_inputs(const Buffer&& temporary) = delete;
  Result<> bind_inputs(const Frame& record, Timeout timeout = forever);
  Result<> bind_inputs(const Batch& records, Timeout timeout = forever);
  Result<> bind_outputs(Buffer& record);
  Result<> bind_outputs(OutgoingFrame& record);
  Result<> bind_outputs(std::span<OutgoingFrame> records);

  /// Plain memory, such as a relocated request's, likewise for the next run only.
  Result<> bind_input(const std::string& name, std::span<const std::byte> bytes,
                      const Layout& layout);
  Result<> bind_output(const std::string& name, std::span<std::byte> bytes, const Layout& layout);

  /// Unbinds everything.
  void clear();

  /// The session allocates the outputs that are not bound.
  Result<> run(const OrtRunOptions* options = nullptr);
  /// An output of the last run that was not bound; borrowed until the next. With an Allocator
  /// installed it is in the pool, and Pool::locate() says where.
  [[nodiscard]] Result<OrtValue*> output(const std::string& name) const;

 private:
  struct State;
  explicit Binding(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace tensorheap::ort
