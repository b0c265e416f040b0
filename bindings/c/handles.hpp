// What the opaque handles hold, and how a C++ call becomes a C one.
#pragma once

#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <variant>

#include "error/fail.hpp"
#include "tensorheap/tensorheap.h"
#include "tensorheap/tensorheap.hpp"

// NOLINTBEGIN(readability-identifier-naming): these names belong to the C header.
struct tensorheap_error {
  tensorheap::Error value;
};
struct tensorheap_client {
  tensorheap::Client value;
};
struct tensorheap_buffer {
  tensorheap::Buffer value;
};
struct tensorheap_publisher {
  tensorheap::Publisher value;
};
struct tensorheap_subscriber {
  tensorheap::Subscriber value;
  /// What tensorheap_subscriber_layout() last lent.
  std::optional<tensorheap::Layout> layout;
  std::mutex layout_mutex;
};
struct tensorheap_outgoing {
  tensorheap::OutgoingFrame value;
};
struct tensorheap_frame {
  tensorheap_frame() = default;
  explicit tensorheap_frame(tensorheap::Frame frame) {
    static_cast<tensorheap::Frame&>(value) = std::move(frame);
  }
  explicit tensorheap_frame(tensorheap::ServiceRequest request)
      : value(std::move(request)), is_request(true) {}

  /// One type serves for both, so that every call for a frame takes a request.
  tensorheap::ServiceRequest value;
  bool is_request = false;
  /// What tensorheap_frame_origin() has lent.
  mutable std::optional<tensorheap::Origin> origin;
  mutable std::mutex origin_mutex;
};
struct tensorheap_service {
  tensorheap::Service value;
};
struct tensorheap_caller {
  tensorheap::Caller value;
};
struct tensorheap_pending_call {
  tensorheap::PendingCall value;
};
struct tensorheap_view {
  std::variant<tensorheap::ReadView, tensorheap::WriteView> value;
};
// NOLINTEND(readability-identifier-naming)

/// Returns an error that names `argument` if it is null.
#define TH_REQUIRE(argument) \
  if ((argument) == nullptr) return ::tensorheap::c::fail_null(#argument)

namespace tensorheap::c {

[[nodiscard]] Failure fail_null(const char* argument);
/// A static error, since there is no memory for a new one.
[[nodiscard]] tensorheap_error* out_of_memory();

/// Runs `call`, which returns a Result<>, and lets no exception reach C.
template <typename Call>
tensorheap_error* run(const Call& call) noexcept {
  try {
    Result<> result = call();
    return result ? nullptr : new tensorheap_error{std::move(result.error())};
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  }
}

/// As run(), and stores the value of `call` in `*out`.
template <typename Value, typename Call>
tensorheap_error* run_into(Value* out, const Call& call) noexcept {
  return run([&]() -> Result<> {
    TH_REQUIRE(out);
    TH_ASSIGN(*out, call());
    return {};
  });
}

/// As run(), and wraps the value of `call` in a new handle. An empty one becomes null.
template <typename Handle, typename Call>
tensorheap_error* make(Handle** out, const Call& call) noexcept {
  if (out != nullptr) *out = nullptr;
  return run_into(out, [&]() -> Result<Handle*> {
    TH_ASSIGN(auto value, call());
    if constexpr (std::is_constructible_v<bool, decltype(value)>) {
      if (!value) return nullptr;
    }
    // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): run() catches it.
    return new Handle{std::move(value)};
  });
}

/// As make(), for a `call` that gives at most `most` frames.
template <typename Call>
tensorheap_error* make_batch(size_t most, tensorheap_frame** out, size_t* count,
                             const Call& call) noexcept {
  if (count != nullptr) *count = 0;
  return run([&]() -> Result<> {
    TH_REQUIRE(out);
    TH_REQUIRE(count);
    if (most != 0) *out = nullptr;
    TH_ASSIGN(auto frames, call());
    std::vector<std::unique_ptr<tensorheap_frame>> handles;
    handles.reserve(frames.size());
    for (auto& frame : frames) {
      handles.push_back(std::make_unique<tensorheap_frame>(std::move(frame)));
    }
    for (auto& handle : handles) out[(*count)++] = handle.release();
    return {};
  });
}

/// For getters: a null handle reads as an empty one.
template <typename Handle>
const auto& value_of(const Handle* handle) {
  static const Handle empty{};
  return (handle != nullptr ? handle : &empty)->value;
}

template <typename Handle>
const tensorheap_memory* memory_of(const Handle* handle) {
  if (handle == nullptr) return nullptr;
  return reinterpret_cast<const tensorheap_memory*>(
      static_cast<const MemoryHandle*>(&handle->value));
}

}  // namespace tensorheap::c
