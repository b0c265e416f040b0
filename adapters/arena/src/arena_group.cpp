#include "tensorheap/arena_group.hpp"

#include <algorithm>
#include <ranges>

#include "error/fail.hpp"
#include "layout/checked.hpp"

namespace tensorheap {
namespace {

Failure in_storage(std::string_view name, const Error& error) {
  return fail(error.code, "storage ", quote(name), ": ", error.message);
}

/// Deallocates a group unless it is told not to. A custom allocator may throw.
class Rollback {
 public:
  explicit Rollback(ArenaGroup& group) : group_(&group) {}
  Rollback(const Rollback&) = delete;
  Rollback& operator=(const Rollback&) = delete;
  ~Rollback() {
    if (group_ != nullptr) group_->deallocate();
  }
  void cancel() { group_ = nullptr; }

 private:
  ArenaGroup* group_;
};

}  // namespace

// A group's token is "STORAGE=TOKEN,STORAGE=TOKEN".
Result<ArenaGroup> ArenaGroup::open(Client& client, std::string_view token) {
  ArenaGroup group;
  do {
    const std::string_view part = token.substr(0, token.find(','));
    token.remove_prefix(std::min(part.size() + 1, token.size()));
    const std::size_t equals = part.find('=');
    if (equals == std::string_view::npos) {
      return fail(Code::unknown_token, "that is not the token of an arena group");
    }
    const std::string_view name = part.substr(0, equals);
    auto arena = Arena::open(client, part.substr(equals + 1));
    if (!arena) return in_storage(name, arena.error());
    group.storages_.push_back({std::string(name), {}, std::move(*arena)});
  } while (!token.empty());
  return group;
}

Result<std::string> ArenaGroup::share(const ShareOptions& options) const {
  if (!has_memory()) return fail(Code::closed, "the group has no memory; allocate it first");
  for (const Storage& storage : storages_) {
    // Check first, because a token with `keep` would hold its buffer even if a later one failed.
    if (storage.arena.external_memory() == nullptr) continue;
    return in_storage(storage.name, storage.arena.share().error());
  }
  std::vector<std::string> parts;
  for (const Storage& storage : storages_) {
    if (!storage.arena.has_memory()) continue;
    const auto token = storage.arena.share(options);
    if (!token) return in_storage(storage.name, token.error());
    parts.push_back(concat(storage.name, '=', *token));
  }
  return join(parts, ",");
}

Result<> ArenaGroup::check_unallocated() const {
  if (has_memory()) return fail(Code::busy, "the group has its memory; deallocate it first");
  return {};
}

Result<Arena*> ArenaGroup::add_storage(std::string_view name, StorageOptions options) {
  TH_TRY(check_unallocated());
  if (name.empty() || name.find_first_of(",=") != std::string_view::npos) {
    return fail(Code::invalid_argument, "a storage needs a name without ',' or '=', unlike ",
                quote(name));
  }
  if (storage(name)) return fail(Code::conflict, "the group already has a storage ", quote(name));
  const AllocateOptions& allocation = options.allocation;
  if (options.allocator &&
      (!allocation.heap.empty() || !allocation.devices.empty() || allocation.needs != Needs())) {
    return fail(Code::conflict, "storage ", quote(name),
                " has a custom allocator, so it cannot also have a heap, devices or needs");
  }
  Arena arena(options.arena);
  if (const auto usage = arena.usage(); !usage) return in_storage(name, usage.error());
  if (allocation.name.empty()) options.allocation.name = name;
  storages_.push_back({std::string(name), std::move(options), std::move(arena)});
  return &storages_.back().arena;
}

Result<Arena*> ArenaGroup::storage(std::string_view name) {
  const auto found = std::ranges::find(storages_, name, &Storage::name);
  if (found != storages_.end()) return &found->arena;
  return fail(Code::not_found, "the group has no storage named ", quote(name));
}

std::vector<std::string> ArenaGroup::storage_names() const {
  std::vector<std::string> names;
  for (const Storage& storage : storages_) names.push_back(storage.name);
  return names;
}

Result<> ArenaGroup::allocate_one(Storage& storage, Client* client) {
  const auto& [arena_options, allocation, allocator] = storage.options;
  TH_ASSIGN(const ArenaUsage usage, storage.arena.usage());
  const std::uint64_t size = round_up(saturating_add(usage.total_bytes, arena_options.spare_bytes),
                                      arena_options.alignment);
  if (size == 0) return {};
  if (allocator) {
    TH_ASSIGN(ExternalMemory memory, allocator(size, arena_options.alignment));
    return storage.arena.place(std::move(memory));
  }
  if (client != nullptr) return storage.arena.allocate(*client, allocation);
  return fail(Code::invalid_argument, "it has no custom allocator, so allocate() needs a client");
}

Result<> ArenaGroup::allocate_all(Client* client) {
  TH_TRY(check_unallocated());
  // A plan that fails should do so before any memory is taken.
  for (Storage& storage : storages_) {
    if (const auto usage = storage.arena.usage(); !usage)
      return in_storage(storage.name, usage.error());
  }
  Rollback rollback(*this);
  for (Storage& storage : storages_) {
    if (const auto done = allocate_one(storage, client); !done)
      return in_storage(storage.name, done.error());
  }
  rollback.cancel();
  return {};
}

void ArenaGroup::deallocate() {
  for (Storage& storage : storages_ | std::views::reverse) storage.arena.deallocate();
}

bool ArenaGroup::has_memory() const {
  return std::ranges::any_of(storages_, &Arena::has_memory, &Storage::arena);
}

Result<const Arena*> ArenaGroup::arena_of(std::string_view tensor) const {
  const Storage* holder = nullptr;
  for (const Storage& storage : storages_) {
    if (!storage.arena.contains(tensor)) continue;
    if (holder != nullptr) {
      return fail(Code::conflict, "storages ", quote(holder->name), " and ", quote(storage.name),
                  " both have a tensor ", quote(tensor), "; look for it in one of them");
    }
    holder = &storage;
  }
  if (holder != nullptr) return &holder->arena;
  return fail(Code::not_found, "the group has no tensor named ", quote(tensor));
}

Result<ArenaPlacement> ArenaGroup::find(std::string_view tensor) const {
  TH_ASSIGN(const Arena* arena, arena_of(tensor));
  return arena->find(tensor);
}

Result<> ArenaGroup::reset_variables() {
  if (!has_memory()) return fail(Code::closed, "the group has no memory; allocate it first");
  for (Storage& storage : storages_) {
    if (!storage.arena.has_memory()) continue;
    if (const auto done = storage.arena.reset_variables(); !done)
      return in_storage(storage.name, done.error());
  }
  return {};
}

}  // namespace tensorheap
