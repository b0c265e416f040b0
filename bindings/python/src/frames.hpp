#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "handles.hpp"
#include "scope.hpp"

namespace tensorheap::python {

/// A Frame or an OutgoingFrame.
template <typename Handle>
class PyLoan : public PyMemory {
 public:
  explicit PyLoan(Handle frame) : frame_(std::move(frame)) {}
  PyLoan(PyLoan&&) noexcept = default;
  ~PyLoan() override {
    if (frame_) brief([&] { frame_.release(); });
  }

  [[nodiscard]] const Handle& memory() const override {
    if (!is_open()) {
      raise(Code::closed, "this frame was ",
            in_use_ ? "taken by a call in another thread" : "already sent or released");
    }
    return frame_;
  }
  [[nodiscard]] bool is_open() const override { return !in_use_ && frame_; }

  /// Calls `use` with the frame, which other threads see as closed meanwhile.
  template <typename Use>
  auto exclusively(bool may_wait, Use&& use) {
    static_cast<void>(memory());
    in_use_ = true;
    auto result = [&] {
      const WithoutGil unlocked(may_wait || WithoutGil::main_thread_is_inside());
      return use(frame_);
    }();
    in_use_ = false;
    if (std::exchange(release_wanted_, false)) release();
    return unwrap(std::move(result));
  }

  void release() {
    if (in_use_) {
      release_wanted_ = true;
    } else if (frame_) {
      brief([leaving = std::move(frame_)]() mutable { leaving.release(); });
    }
  }

 private:
  Handle frame_;
  bool in_use_ = false;
  bool release_wanted_ = false;
};

/// The keyword arguments of send() and forward(), or the attributes that stand in for them.
struct SendArguments {
  std::optional<std::uint64_t> used;
  std::optional<std::int64_t> timestamp;
  nb::object metadata;  // bytes, if set.

  /// Takes over each argument that is not None.
  void update(nb::handle new_used, nb::handle new_timestamp, nb::handle new_metadata);
  [[nodiscard]] SendOptions options(nb::handle fence) const;
};

struct PyFrame final : PyLoan<Frame> {
  explicit PyFrame(Frame frame)
      : PyLoan(std::move(frame)),
        sequence(memory().sequence()),
        timestamp(memory().timestamp()),
        used(memory().used()) {}

  // Copies, so that they can still be read after the frame has gone back.
  std::uint64_t sequence;
  std::int64_t timestamp;
  std::uint64_t used;
};

struct PyOutgoingFrame final : PyLoan<OutgoingFrame> {
  PyOutgoingFrame(OutgoingFrame frame, nb::object owner)
      : PyLoan(std::move(frame)), publisher(std::move(owner)) {}
  PyOutgoingFrame(PyOutgoingFrame&&) noexcept = default;
  ~PyOutgoingFrame() override { give_back(); }

  /// Notes the arrays of a write scope.
  void remember(nb::object arrays);
  /// Releases the frame, unless it was sent, and makes its arrays read-only.
  void give_back();

  nb::object publisher;
  SendArguments arguments;
  // Apart, so that the usual single scope needs no allocation.
  nb::object last_written;
  std::vector<nb::object> earlier_written;
};

}  // namespace tensorheap::python
