#pragma once

#include <functional>
#include <list>
#include <string>
#include <string_view>
#include <vector>

#include "tensorheap/arena.hpp"

namespace tensorheap {

/// Returns at least `size` bytes at a multiple of `alignment`, with an owner that frees them.
using CustomAllocator =
    std::function<Result<ExternalMemory>(std::uint64_t size, std::uint64_t alignment)>;

struct StorageOptions {
  ArenaOptions arena;
  /// The heap or the needs. The buffer's name is the storage's unless one is given.
  AllocateOptions allocation;
  /// In place of the daemon.
  CustomAllocator allocator;
};

/// Arenas in different kinds of memory that come and go together, such as those of a model that
/// runs partly on an NPU. Use a group from one thread at a time.
class ArenaGroup {
 public:
  /// Opens what share() gave.
  [[nodiscard]] static Result<ArenaGroup> open(Client& client, std::string_view token);

  /// Returns the storage's arena, to describe its tensors in. It lives as long as the group. The
  /// name has no ',' or '='.
  [[nodiscard]] Result<Arena*> add_storage(std::string_view name, StorageOptions options = {});
  [[nodiscard]] Result<Arena*> storage(std::string_view name);
  /// In the order of adding.
  [[nodiscard]] std::vector<std::string> storage_names() const;

  /// Gives every storage that has tensors its memory or, on failure, none of them.
  Result<> allocate(Client& client) { return allocate_all(&client); }
  /// For a group in which every storage has a custom allocator.
  Result<> allocate() { return allocate_all(nullptr); }
  /// The plans stay, so that allocate() between runs is quick and gives the same offsets.
  void deallocate();
  [[nodiscard]] bool has_memory() const;

  /// The arena that has this tensor. Code::conflict if several do.
  [[nodiscard]] Result<const Arena*> arena_of(std::string_view tensor) const;
  [[nodiscard]] Result<ArenaPlacement> find(std::string_view tensor) const;
  Result<> reset_variables();

  /// One token for all storages. It fails if one has a custom allocator; share the others singly.
  [[nodiscard]] Result<std::string> share(const ShareOptions& options = {}) const;

 private:
  struct Storage {
    std::string name;
    StorageOptions options;
    Arena arena;
  };

  Result<> allocate_all(Client* client);
  [[nodiscard]] Result<> check_unallocated() const;
  [[nodiscard]] static Result<> allocate_one(Storage& storage, Client* client);

  std::list<Storage> storages_;
};

}  // namespace tensorheap
