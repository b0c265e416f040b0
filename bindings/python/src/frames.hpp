#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "handles.hpp"
#include "scope.hpp"
#include "send_arguments.hpp"

namespace tensorheap::python {

/// A Frame or an OutgoingFrame.
template <typename Handle>
class PyLoan : public PyMemory {
 public:
  explicit PyLoan(Handle frame) : frame_(std::move(frame)) {}
  PyLoan(const PyLoan&) = delete;
  PyLoan& operator=(const PyLoan&) = delete;
  ~PyLoan() override {
    if (frame_) brief([&] { frame_.release(); });
  }

  [[nodiscard]] const Handle& memory() const final {
    if (!is_open()) {
      raise(Code::closed, "this frame was ",
            in_use_ ? "taken by a call in another thread" : "already sent or released");
    }
    return frame_;
  }
  [[nodiscard]] bool is_open() const final { return !in_use_ && !release_wanted_ && frame_; }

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

  /// The same for a `use` that may move or empty the frame.
  template <typename Use>
  auto hand_over(bool may_wait, Use&& use) {
    if (is_open() && borrowers_ > 0) {
      raise(Code::busy, "this frame is the argument of a call in another thread");
    }
    return exclusively(may_wait, use);
  }

  /// Calls `use` with the frame, which other threads can go on reading and lending.
  template <typename Use>
  auto lend(bool may_wait, Use&& use) {
    const Handle& frame = memory();
    ++borrowers_;
    auto result = [&] {
      const WithoutGil unlocked(may_wait || WithoutGil::main_thread_is_inside());
      return use(frame);
    }();
    --borrowers_;
    if (std::exchange(release_wanted_, false)) release();
    return unwrap(std::move(result));
  }

  [[nodiscard]] Handle take() {
    return hand_over(false, [](Handle& frame) { return Result<Handle>(std::move(frame)); });
  }

  void release() {
    if (in_use_ || borrowers_ > 0) {
      release_wanted_ = true;
    } else if (frame_) {
      brief([leaving = std::move(frame_)]() mutable { leaving.release(); });
    }
  }

 private:
  Handle frame_;
  std::uint32_t borrowers_ = 0;
  bool in_use_ = false;
  bool release_wanted_ = false;
};

struct PyFrame : PyLoan<Frame> {
  explicit PyFrame(Frame frame);

  [[nodiscard]] const std::string& stream() const {
    return other_stream_ ? *other_stream_ : origin.stream;
  }

  // Copies, so that they can still be read after the frame has gone back.
  std::uint64_t sequence;
  std::int64_t timestamp;
  std::uint64_t used;
  Origin origin;
  bool redelivered;

 private:
  /// Unless it is the origin's.
  std::optional<std::string> other_stream_;
};

struct PyRequest final : PyFrame {
  PyRequest(Frame frame, nb::object owner) : PyFrame(std::move(frame)), service(std::move(owner)) {}
  // While its service is still open.
  ~PyRequest() override { release(); }

  nb::object service;
};

class SourceArrays;

class PyOutgoingFrame final : public PyLoan<OutgoingFrame> {
 public:
  /// `owner` is its publisher, or for a reply the object of `request`.
  PyOutgoingFrame(OutgoingFrame frame, nb::object owner, PyRequest* request = nullptr)
      : PyLoan(std::move(frame)), owner_(std::move(owner)), request_(request) {}
  ~PyOutgoingFrame() override { give_back(); }

  void fill(const SourceArrays& sources);
  std::uint64_t send(const SendOptions& options);
  /// Notes the arrays of a write scope.
  void remember(nb::object arrays);
  /// Releases the frame, unless it was sent, and makes its arrays read-only.
  void give_back();

  SendAttributes attributes;

 private:
  nb::object owner_;
  PyRequest* request_;
  // Apart, so that the usual single scope needs no allocation.
  nb::object last_written_;
  std::vector<nb::object> earlier_written_;
};

}  // namespace tensorheap::python
