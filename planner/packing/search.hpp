#pragma once

#include <optional>
#include <vector>

#include "packing/budget.hpp"
#include "packing/problem.hpp"
#include "packing/random.hpp"
#include "packing/skyline.hpp"

namespace tensorheap::planner {

enum class Verdict { fits, impossible, unknown };

/// The exact search: do these items fit in a capacity? Gaps count as occupied.
///
/// If any plan fits, so does one in which no item can move down. In such a plan, the floor of a
/// valley's section is either covered by an item that lies within the valley or stays empty. The
/// search branches on that, for the section with the fewest choices. Each dead end comes with the
/// sections that caused it, so that choices made elsewhere are skipped on the way back, and the
/// same dead end is known when it comes up again.
class Search {
 public:
  Search(const Problem& problem, Random& random, Budget& budget);

  /// Searches afresh, with new preferences. Attempts give up after a number of dead ends that
  /// grows without bound from call to call, and keep what they learn.
  [[nodiscard]] Verdict attempt(Bytes capacity);
  /// After Verdict::fits.
  [[nodiscard]] const Offsets& offsets() const { return found_; }

 private:
  struct Candidate {
    std::int64_t preference = 0;
    int item = 0;
    auto operator<=>(const Candidate&) const = default;
  };

  /// One branching point: each candidate is placed in turn, and last the floor is given up.
  struct Choice {
    /// The valley and its walls, and the hash of their state.
    Span site;
    std::uint64_t key = 0;
    Bytes floor = 0;
    /// What stays empty if no candidate is placed, and up to where.
    Span hole;
    Bytes hole_top = 0;
    /// Where its untried candidates begin in `candidates_`.
    std::size_t first_candidate = 0;
    /// The branch that is being tried: an item, `leave_hole` or `none_yet`.
    int branch = none_yet;
    /// What caused the dead ends of all branches so far.
    Span cause;
  };
  static constexpr int none_yet = -1;
  static constexpr int leave_hole = -2;

  struct DeadEnd {
    std::uint64_t key = 0;
    Span cause;
    std::uint64_t cause_hash = 0;
    Bytes capacity = 0;
  };

  /// The cause of a dead end, or nothing if the search can go on.
  using Conflict = std::optional<Span>;

  void randomise_preferences();
  [[nodiscard]] std::optional<Span> pick_valley() const;
  [[nodiscard]] Conflict open_choice(Span valley);
  [[nodiscard]] bool find_resting_items(Span valley, Choice& choice);
  [[nodiscard]] int pick_section(Span valley);
  void list_candidates(Span valley, Choice& choice);
  [[nodiscard]] Conflict take_next_branch();
  [[nodiscard]] Conflict check_beside(Span raised);
  [[nodiscard]] Span undo_branch(const Choice& choice);
  /// False if no choice is left to change.
  [[nodiscard]] bool backjump(Span cause);
  void drop_choice();
  void unwind();

  Random& random_;
  Budget& budget_;
  /// The problem's index of each of the skyline's items.
  std::vector<int> origins_;
  Skyline skyline_;
  Bytes capacity_ = 0;
  Offsets found_;

  std::vector<Choice> choices_;
  std::vector<Candidate> candidates_;
  std::vector<int> resting_;
  std::vector<int> cover_steps_;

  std::vector<DeadEnd> dead_ends_;
  /// For each section, how often it overflowed lately.
  std::vector<std::int64_t> overflow_counts_;
  std::vector<std::int64_t> preferences_;
  std::int64_t flush_bonus_ = 0;
  std::int64_t level_bonus_ = 0;
  std::uint64_t attempts_ = 0;
};

}  // namespace tensorheap::planner
