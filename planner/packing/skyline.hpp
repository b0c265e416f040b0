#pragma once

#include <optional>
#include <vector>

#include "packing/budget.hpp"
#include "packing/problem.hpp"

namespace tensorheap::planner {

/// Proof that a partial plan cannot be finished.
struct Overflow {
  int section = 0;
  /// The sections that the proof looks at. It holds whatever happens in the others.
  Span cause;
};

/// A plan that is built from the bottom up. Each section has a floor, below which nothing more is
/// placed. Changes are undone in reverse order.
class Skyline {
 public:
  struct Section {
    Bytes floor = 0;
    /// The top of the highest placed item. Between it and `floor` is space that was given up.
    Bytes solid = 0;
    /// The total size of the unplaced items.
    Bytes load = 0;
    /// A hash of which items those are.
    std::uint64_t waiting = 0;
    /// How many of them are also in the section before.
    int links = 0;
  };

  /// `items` must be sorted.
  Skyline(std::vector<Item> items, int sections, Budget& budget);

  [[nodiscard]] const std::vector<Item>& items() const { return items_; }
  [[nodiscard]] int sections() const { return static_cast<int>(sections_.size()) - 1; }
  [[nodiscard]] const Section& operator[](int section) const { return sections_[section]; }
  [[nodiscard]] bool is_placed(int item) const { return offsets_[item] != unplaced; }
  [[nodiscard]] const Offsets& offsets() const { return offsets_; }
  /// The first item that is born in `section` or later.
  [[nodiscard]] int first_item_from(int section) const { return births_[section]; }

  /// The floor beside a span that starts, or ends, at `edge`, if an unplaced item reaches there.
  [[nodiscard]] Bytes wall_before(int edge) const {
    return sections_[edge].links > 0 ? sections_[edge - 1].floor : unbounded;
  }
  [[nodiscard]] Bytes wall_after(int edge) const {
    return sections_[edge].links > 0 ? sections_[edge].floor : unbounded;
  }
  /// The end of the run of linked sections with the same floor that starts at `first`.
  [[nodiscard]] int end_of_level(int first) const {
    int last = first + 1;
    while (wall_after(last) == sections_[first].floor) ++last;
    return last;
  }

  /// The floor must be level under the item.
  void place(int item);
  void unplace(int item);
  void set_floor(Span span, Bytes floor);

  /// Looks for an overflow beside `span`, whose floor has just been raised.
  [[nodiscard]] std::optional<Overflow> overflow_beside(Span span, Bytes capacity);
  [[nodiscard]] std::uint64_t hash(Span span) const;

 private:
  static constexpr Bytes unplaced = -1;

  [[nodiscard]] std::optional<Overflow> overflow_before(int edge, Bytes capacity);
  [[nodiscard]] std::optional<Overflow> overflow_after(int edge, Bytes capacity);
  [[nodiscard]] std::optional<Overflow> overflow_in(Span basin, Bytes room_above);
  void add_to_basin(int item);

  std::vector<Item> items_;
  Offsets offsets_;
  /// With one more at the end, which nothing links to.
  std::vector<Section> sections_;
  std::vector<int> births_;
  /// Items in order of their last section, and where in that list each section's begin.
  std::vector<int> by_death_;
  std::vector<int> deaths_;
  std::vector<Bytes> covered_solids_;
  /// From each section to the next, the change in the load that lies wholly within a basin.
  std::vector<Bytes> basin_steps_;
  Budget& budget_;
};

}  // namespace tensorheap::planner
