#pragma once

#include <map>
#include <string>
#include <vector>

#include "tensorheap/arena.hpp"

namespace tensorheap::detail {

/// What an arena holds, and where: everything but the memory.
class ArenaContents {
 public:
  enum class Kind { activation, scratch, persistent, variable, opened };

  struct Entry {
    std::string name;
    Layout layout;
    Kind kind = Kind::activation;
    /// In the head: its model, its request there, and its offset within that request.
    std::size_t model = 0;
    std::size_t request = 0;
    /// In the tail: how far before the end it begins. Opened: its offset in the buffer.
    std::uint64_t offset = 0;
  };

  /// The aligned part of some memory, as offsets from its start.
  struct Bounds {
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
  };

  explicit ArenaContents(std::uint64_t alignment) : alignment_(alignment) {}

  Result<> add_to_head(std::string_view name, const Layout& layout, Kind kind,
                       const TensorUse& use);
  Result<> add_to_tail(std::string_view name, const Layout& layout, Kind kind);
  void remove_last_of_tail();
  Result<> add_model(const planner::Model& model, const AddModelOptions& options);
  void add_opened(Region region);
  [[nodiscard]] std::string unused_scratch_name();

  /// Has every tensor start at a multiple of this larger power of two. Nothing changes on failure.
  Result<> raise_alignment(std::uint64_t alignment);
  [[nodiscard]] Result<ArenaUsage> plan(const planner::Options& options);

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  [[nodiscard]] const Entry* find(std::string_view name) const;
  /// The head must be planned.
  [[nodiscard]] Region region_of(const Entry& entry, Bounds bounds) const;

 private:
  struct Model {
    std::string name;
    std::vector<planner::Request> requests;
    std::optional<planner::Plan> plan;
  };

  [[nodiscard]] Result<Entry> make_entry(std::string_view name, const Layout& layout,
                                         Kind kind) const;
  void insert(Entry entry);
  /// The index of the model of that name, which is about to change.
  [[nodiscard]] std::size_t edit_model(std::string_view name);
  [[nodiscard]] std::uint64_t rounded_size(const Entry& entry) const;

  std::uint64_t alignment_;
  std::vector<Entry> entries_;
  std::map<std::string, std::size_t, std::less<>> entry_by_name_;
  std::vector<Model> models_;
  /// The sums by kind, kept up to date. The head's figures come from plan().
  ArenaUsage sums_;
  std::size_t scratch_names_ = 0;
};

}  // namespace tensorheap::detail
