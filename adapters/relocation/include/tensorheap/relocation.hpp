// Turns a request whose arguments mix plain pointers and shared buffers into one that is all
// (pool, offset, length), which another process can open once and execute many times.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tensorheap/client.hpp"

namespace tensorheap {

inline constexpr std::size_t max_request_arguments = 1024;
inline constexpr std::size_t max_serialized_request_size = std::size_t{1} << 20;

/// Bytes that are in a buffer already. The buffer is borrowed.
struct BufferRange {
  const Buffer* buffer = nullptr;
  std::uint64_t offset = 0;
  /// Unset: the size of the argument's tensor, or else the rest of the buffer.
  std::optional<std::uint64_t> length;
};

template <typename Byte>
struct Argument {
  /// Optional; at most 255 bytes of UTF-8.
  std::string name;
  /// An empty span is an omitted argument.
  std::variant<std::span<Byte>, BufferRange> memory;
  /// Optional: the shape and type of the bytes, which it must fill exactly, in row-major order.
  /// Unset for the whole of a buffer that has such a layout, it is that layout's.
  std::optional<Tensor> tensor;
};

struct Request {
  std::vector<Argument<const std::byte>> inputs;
  std::vector<Argument<std::byte>> outputs;
};

/// An argument after relocation.
struct ArgumentPlacement {
  std::string name;
  /// An index into the request's pools. It means nothing if `length` is 0.
  std::uint32_t pool = 0;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  /// Only its shape and dtype are set.
  std::optional<Tensor> tensor;
  bool operator==(const ArgumentPlacement&) const = default;
};

/// arena.hpp has a Placement too. A file that includes both headers must use the long names.
inline namespace relocation_names {
using Placement = ArgumentPlacement;
}  // namespace relocation_names

struct RelocateOptions {
  /// The two new pools are named "<name> inputs" and "<name> outputs".
  std::string name = "request";
  /// Of each pointer argument's offset and address: a power of two.
  std::uint32_t alignment = 64;
  /// Each pointer argument has room for a multiple of this, for drivers that work in blocks.
  std::uint32_t padding = 64;
  std::string heap;
  std::vector<std::string> devices;
  Needs needs;
};

/// The caller's side. It borrows the request's pointers and buffers, which must not move.
class RelocatedRequest {
 public:
  RelocatedRequest() = default;

  [[nodiscard]] const std::vector<ArgumentPlacement>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<ArgumentPlacement>& outputs() const { return outputs_; }
  /// The request's own buffers, each once, and then the pools that were made for its pointers.
  [[nodiscard]] const std::vector<const Buffer*>& pools() const { return pools_; }

  /// Call before each execution: copies pointer inputs into their pool.
  Result<> flush_inputs();
  /// Call after each execution: copies pointer outputs out of their pool.
  Result<> flush_outputs();

  /// For open_request(), in any process. It holds a token for each pool, writable where there is
  /// an output, and no reference: keep this object until the other side has opened it.
  [[nodiscard]] Result<std::string> serialize() const;

 private:
  friend Result<RelocatedRequest> relocate(Client& client, const Request& request,
                                           const RelocateOptions& options);
  /// The pointer arguments of one direction, and the pool that stands in for them.
  template <typename Byte>
  struct Packed {
    struct Part {
      std::span<Byte> bytes;
      std::uint64_t offset = 0;
    };
    std::vector<Part> parts;
    std::unique_ptr<Buffer> pool;
  };
  template <typename Byte>
  Result<> pack(Client& client, const std::vector<Argument<Byte>>& arguments,
                const RelocateOptions& options, std::vector<ArgumentPlacement>& placements,
                Packed<Byte>& packed);

  std::vector<ArgumentPlacement> inputs_;
  std::vector<ArgumentPlacement> outputs_;
  std::vector<const Buffer*> pools_;
  Packed<const std::byte> packed_inputs_;
  Packed<std::byte> packed_outputs_;
};

/// Packs pointer inputs into one new buffer and pointer outputs into another. It copies nothing,
/// and makes no call to the daemon if there are no pointers.
[[nodiscard]] Result<RelocatedRequest> relocate(Client& client, const Request& request,
                                                const RelocateOptions& options = {});

/// CPU access to an opened request's arguments, for one execution. End it before you reply.
class Execution {
 public:
  std::vector<std::span<const std::byte>> inputs;
  std::vector<std::span<std::byte>> outputs;

 private:
  friend class OpenedRequest;
  std::vector<ReadView> reading_;
  std::vector<WriteView> writing_;
};

/// The executor's side. It holds the pools, so it stays valid whatever becomes of the caller.
class OpenedRequest {
 public:
  OpenedRequest() = default;

  [[nodiscard]] const std::vector<ArgumentPlacement>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<ArgumentPlacement>& outputs() const { return outputs_; }
  /// For drivers, which want fds.
  [[nodiscard]] std::span<const Buffer> pools() const { return pools_; }

  /// Opens a scope on each pool. It makes no call to the daemon.
  [[nodiscard]] Result<Execution> begin();

 private:
  friend Result<OpenedRequest> open_request(Client& client, std::string_view serialized);
  std::vector<ArgumentPlacement> inputs_;
  std::vector<ArgumentPlacement> outputs_;
  std::vector<Buffer> pools_;
  std::vector<bool> written_;
};

/// Opens the pools of a serialised request, and checks every argument against them.
[[nodiscard]] Result<OpenedRequest> open_request(Client& client, std::string_view serialized);

}  // namespace tensorheap
