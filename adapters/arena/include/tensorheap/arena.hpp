#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorheap/client.hpp"
#include "tensorheap/model.hpp"
#include "tensorheap/planner.hpp"

namespace tensorheap {

namespace detail {
class ArenaContents;
class ArenaMemory;
}  // namespace detail

inline constexpr std::uint64_t max_arena_alignment = std::uint64_t{1} << 24;

struct ArenaOptions {
  /// Of every tensor's address. A power of two.
  std::uint64_t alignment = planner::default_alignment;
  /// Room that allocate() leaves for persistent buffers that are added afterwards.
  std::uint64_t spare_bytes = 0;
  planner::Options search;
};

/// When, and for which model, a tensor of the head is live.
struct TensorUse {
  /// From operator `lower` up to, but not including, operator `upper`.
  std::int64_t lower = 0;
  std::int64_t upper = 0;
  /// Different models never run together, and so share the head.
  std::string model;
  /// Fixes its place, counted from the start of the head.
  std::optional<std::uint64_t> offset;
};

struct AddModelOptions {
  /// As TensorUse::model. Unless it is empty, the model's tensors are named "NAME/TENSOR".
  std::string name;
  /// Lets reshapes and elementwise operators reuse the memory of a dying input.
  bool in_place = false;
};

/// Memory that the daemon does not know of.
struct ExternalMemory {
  std::span<std::byte> bytes;
  /// If it has one: the borrowed descriptor, and where `bytes` begins in it.
  int fd = -1;
  std::uint64_t fd_offset = 0;
  /// The arena keeps this for as long as it uses the memory, so its deleter can free it.
  std::shared_ptr<void> owner;
};

/// Where a tensor is. It holds until the arena is deallocated.
struct ArenaPlacement {
  /// Borrowed. -1 for memory that has none.
  int fd = -1;
  /// Within `fd` if there is one, else from the start of the memory.
  std::uint64_t offset = 0;
  /// With no cache sync, as MemoryHandle::map(). Null for an AHardwareBuffer.
  std::byte* data = nullptr;
  std::uint64_t size = 0;
  Layout layout;
  bool writable = false;
};

/// relocation.hpp has a Placement too. A file that includes both headers must use the long names.
inline namespace arena_names {
using Placement = ArenaPlacement;
}  // namespace arena_names

/// In bytes, with each size rounded up to the alignment.
struct ArenaUsage {
  /// What these would take if none shared memory.
  std::uint64_t activation_bytes = 0;
  std::uint64_t scratch_bytes = 0;
  /// What they take as planned: the most that any one model needs.
  std::uint64_t head_bytes = 0;
  std::uint64_t lower_bound = 0;
  bool optimal = true;
  std::uint64_t persistent_bytes = 0;
  std::uint64_t variable_bytes = 0;
  /// The head and the tail: the least that aligned memory must have.
  std::uint64_t total_bytes = 0;
  /// What the memory has, once aligned. 0 while there is none.
  std::uint64_t available_bytes = 0;
};

/// One line for each kind.
[[nodiscard]] std::string to_string(const ArenaUsage& usage);

/// One piece of memory for many tensors. Those with a lifetime are planned into its head. Those
/// that persist are stacked in its tail, from the end down.
///
/// First describe the tensors, then allocate() or place(), then find() them. Names are unique, and
/// layouts are tensors or blobs. Use an arena from one thread at a time.
class Arena {
 public:
  explicit Arena(const ArenaOptions& options = {});
  Arena(Arena&& other) noexcept;
  Arena& operator=(Arena&& other) noexcept;
  ~Arena();

  /// Opens what share() gave. Its tensors can be found, but nothing can be added or reset.
  [[nodiscard]] static Result<Arena> open(Client& client, std::string_view token);

  /// These three change the head, so they fail with Code::busy while the arena has memory.
  Result<> add_tensor(std::string_view name, const Layout& layout, const TensorUse& use);
  /// Adds the model's activations and variables, each under its name, or under its id if the name
  /// is missing, too long or not unique. A binding plan in the model is kept.
  Result<> add_model(const planner::Model& model, const AddModelOptions& options = {});
  /// Memory for one operator alone. Returns the name under which to find() it after planning.
  [[nodiscard]] Result<std::string> request_scratch(std::int64_t operator_index, std::uint64_t size,
                                                    std::string_view model = {});

  /// These two add to the tail, at any time. Nothing that was placed moves.
  Result<> add_persistent(std::string_view name, const Layout& layout);
  /// A persistent tensor that starts at, and is reset to, its zero point.
  Result<> add_variable(std::string_view name, const Layout& layout);

  /// Plans the head if it has changed, and reports the use by kind.
  [[nodiscard]] Result<ArenaUsage> usage();

  /// Puts the arena in a new buffer of the size that it needs, whose regions are its tensors.
  Result<> allocate(Client& client, const AllocateOptions& options = {});
  /// Puts it in a writable buffer that exists already, and replaces that buffer's regions.
  Result<> place(std::shared_ptr<Buffer> buffer);
  /// Puts it in the caller's memory. Bytes before the first aligned address are skipped.
  Result<> place(ExternalMemory memory);
  /// Lets go of the memory, and so of its contents. The plan stays, for the next time.
  void deallocate();
  [[nodiscard]] bool has_memory() const;

  [[nodiscard]] bool contains(std::string_view name) const;
  [[nodiscard]] Result<ArenaPlacement> find(std::string_view name) const;
  /// With offsets from the start of the memory. regions() is in the order of adding.
  [[nodiscard]] Result<Region> region(std::string_view name) const;
  [[nodiscard]] Result<std::vector<Region>> regions() const;

  Result<> reset_variables();

  /// A token for open(), or for Client::open(). Only an arena in a buffer has one.
  [[nodiscard]] Result<std::string> share(const ShareOptions& options = {}) const;
  /// For read and write scopes, which a heap that needs cache syncs calls for. Null unless the
  /// arena is in a buffer.
  [[nodiscard]] std::shared_ptr<Buffer> buffer() const;
  /// Null unless the arena is in the caller's memory.
  [[nodiscard]] const ExternalMemory* external_memory() const;

  [[nodiscard]] const ArenaOptions& options() const { return options_; }

 private:
  [[nodiscard]] Result<> check_can_add(bool to_head) const;
  [[nodiscard]] Result<> check_has_memory() const;
  [[nodiscard]] Result<> add_to_tail(std::string_view name, const Layout& layout, bool is_variable);
  [[nodiscard]] Result<> align_to(std::uint64_t alignment);
  [[nodiscard]] Result<> move_into(std::unique_ptr<detail::ArenaMemory> memory);

  ArenaOptions options_;
  /// Null once moved from.
  std::unique_ptr<detail::ArenaContents> contents_;
  std::unique_ptr<detail::ArenaMemory> memory_;
  bool was_opened_ = false;
};

}  // namespace tensorheap
