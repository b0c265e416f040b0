#include "packing/search.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <tuple>

namespace tensorheap::planner {
namespace {

constexpr std::uint64_t dead_ends_per_attempt = 100;
constexpr std::size_t most_remembered = std::size_t{1} << 16;
/// The bookkeeping of one choice, in steps.
constexpr std::uint64_t choice_steps = 60;

/// Luby's sequence 1 1 2 1 1 2 4 ..., counted from 1: the best cutoffs when nothing is known.
std::uint64_t luby(std::uint64_t index) {
  while (!std::has_single_bit(index + 1)) index -= std::bit_floor(index) - 1;
  return (index + 1) / 2;
}

std::vector<int> sorted_indices(const std::vector<Item>& items) {
  std::vector<int> indices(items.size());
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::sort(indices, {}, [&](int index) { return std::pair(items[index], index); });
  return indices;
}

std::vector<Item> pick_items(const std::vector<Item>& items, const std::vector<int>& indices) {
  std::vector<Item> picked;
  picked.reserve(indices.size());
  for (const int index : indices) picked.push_back(items[index]);
  return picked;
}

}  // namespace

Search::Search(const Problem& problem, Random& random, Budget& budget)
    : random_(random),
      budget_(budget),
      origins_(sorted_indices(problem.items)),
      skyline_(pick_items(problem.items, origins_), problem.sections, budget),
      found_(origins_.size()),
      cover_steps_(problem.sections + 1),
      overflow_counts_(problem.sections, 1),
      preferences_(origins_.size()) {}

Verdict Search::attempt(Bytes capacity) {
  capacity_ = capacity;
  for (int section = 0; section < skyline_.sections(); ++section) {
    if (skyline_[section].load > capacity) return Verdict::impossible;
  }
  std::uint64_t patience = dead_ends_per_attempt * luby(++attempts_);
  // The table grows with the effort, so that an easy problem does not pay for it.
  const auto wanted = std::min<std::uint64_t>(std::bit_ceil(1024 * attempts_), most_remembered);
  if (dead_ends_.size() < wanted) dead_ends_.assign(static_cast<std::size_t>(wanted), {});
  randomise_preferences();

  while (const auto valley = pick_valley()) {
    Conflict setback = open_choice(*valley);
    if (!setback) setback = take_next_branch();
    for (; setback && patience > 0; --patience) {
      if (!backjump(*setback)) return Verdict::impossible;
      setback = take_next_branch();
    }
    if (setback || budget_.is_over()) {
      unwind();
      return Verdict::unknown;
    }
  }
  for (std::size_t item = 0; item < origins_.size(); ++item) {
    found_[origins_[item]] = skyline_.offsets()[item];
  }
  unwind();
  return Verdict::fits;
}

// Long-lived items go first, since they leave the skyline level. How much else counts is left to
// chance, because no one mix suits every problem.
void Search::randomise_preferences() {
  const std::int64_t size_percent = random_.below(60);
  const std::int64_t noise = 1 + random_.below(fixed_log_scale * 3 / 2);
  flush_bonus_ = random_.below(3 * fixed_log_scale);
  level_bonus_ = random_.below(fixed_log_scale * 3 / 2);
  for (std::size_t index = 0; index < preferences_.size(); ++index) {
    const Item& item = skyline_.items()[index];
    preferences_[index] = fixed_log(item.span.width()) + fixed_log(item.size) * size_percent / 100 +
                          random_.below(noise);
  }
  for (std::int64_t& count : overflow_counts_) count = (count + 1) / 2;
  budget_.spend(10 * preferences_.size() + overflow_counts_.size());
}

// Attempts alternate between the lowest valley, and the valley whose section has the least slack
// and the most overflows.
std::optional<Span> Search::pick_valley() const {
  std::optional<Span> best;
  std::int64_t best_score = 0;
  for (Span level; level.last < skyline_.sections();) {
    level = {level.last, skyline_.end_of_level(level.last)};
    const Bytes floor = skyline_[level.first].floor;
    if (skyline_[level.first].load == 0 || skyline_.wall_before(level.first) < floor ||
        skyline_.wall_after(level.last) < floor) {
      continue;
    }
    std::int64_t score = floor;
    if (attempts_ % 2 == 0) {
      score = unbounded;
      for (int section = level.first; section < level.last; ++section) {
        const Bytes slack = capacity_ - floor - skyline_[section].load;
        score = std::min(
            score, fixed_log(slack + capacity_ / 100 + 1) - fixed_log(overflow_counts_[section]));
      }
      budget_.spend(level.width());
    }
    if (!best || score < best_score) {
      best = level;
      best_score = score;
    }
  }
  budget_.spend(choice_steps + skyline_.sections());
  return best;
}

Search::Conflict Search::open_choice(Span valley) {
  const Span site{valley.first - 1, valley.last + 1};
  Choice choice{
      .site = site,
      .key = skyline_.hash(site),
      .floor = skyline_[valley.first].floor,
      .hole = valley,
      .hole_top = std::min(skyline_.wall_before(valley.first), skyline_.wall_after(valley.last)),
      .first_candidate = candidates_.size(),
      .cause = site};
  const DeadEnd& known = dead_ends_[static_cast<std::size_t>(choice.key) & (dead_ends_.size() - 1)];
  if (known.key == choice.key && known.capacity >= capacity_ &&
      known.cause_hash == skyline_.hash(known.cause)) {
    return known.cause;
  }
  if (!find_resting_items(valley, choice)) return site;
  if (!resting_.empty()) list_candidates(valley, choice);
  choices_.push_back(choice);
  return std::nullopt;
}

/// Lists the items that would come to rest on the valley's floor. False at a dead end.
bool Search::find_resting_items(Span valley, Choice& choice) {
  const auto& items = skyline_.items();
  const int first = skyline_.first_item_from(valley.first);
  const int last = skyline_.first_item_from(valley.last);
  std::uint64_t steps = last - first;
  resting_.clear();
  for (int index = first; index < last; ++index) {
    const Item& item = items[index];
    if (skyline_.is_placed(index) || item.span.last > valley.last) continue;
    // Identical items are placed in index order, which breaks the symmetry.
    if (index > first && item == items[index - 1] && !skyline_.is_placed(index - 1)) continue;
    Bytes solid = 0;
    for (int section = item.span.first; section < item.span.last && solid < choice.floor;
         ++section, ++steps) {
      solid = std::max(solid, skyline_[section].solid);
    }
    const Bytes offset = item.rest_on(solid);
    // It would fit in the space that was given up below, and another branch covers that case.
    const bool belongs_lower = offset + item.size <= choice.floor;
    if (belongs_lower || item.rest_on(choice.floor) > capacity_ - item.size) {
      budget_.spend(steps);
      return false;
    }
    if (offset == choice.floor) resting_.push_back(index);
    if (offset > choice.floor) choice.hole_top = std::min(choice.hole_top, offset);
  }
  budget_.spend(steps + 4 * resting_.size());
  return true;
}

int Search::pick_section(Span valley) {
  std::fill(cover_steps_.begin() + valley.first, cover_steps_.begin() + valley.last + 1, 0);
  for (const int index : resting_) {
    ++cover_steps_[skyline_.items()[index].span.first];
    --cover_steps_[skyline_.items()[index].span.last];
  }
  int best = -1;
  std::int64_t best_weight = 0;
  for (int section = valley.first, covering = 0; section < valley.last; ++section) {
    covering += cover_steps_[section];
    if (covering == 0) continue;
    const bool has_slack = skyline_[section].floor + skyline_[section].load < capacity_;
    const std::int64_t weight = 10 * (covering - (has_slack ? 0 : 1)) + 1;
    if (best < 0 || weight * overflow_counts_[best] < best_weight * overflow_counts_[section]) {
      best = section;
      best_weight = weight;
    }
  }
  budget_.spend(2 * valley.width());
  return best;
}

void Search::list_candidates(Span valley, Choice& choice) {
  const int section = pick_section(valley);
  choice.hole = {section, section + 1};
  for (const int index : resting_) {
    const Item& item = skyline_.items()[index];
    const Bytes top = choice.floor + item.size;
    if (!item.span.meets(choice.hole)) {
      // Whatever spans the hole may rest on this item.
      choice.hole_top = std::min(choice.hole_top, top);
      continue;
    }
    std::int64_t preference = item.pin == not_pinned ? preferences_[index] : unbounded;
    if (item.span.first == valley.first) {
      preference += flush_bonus_ + (top == skyline_.wall_before(valley.first) ? level_bonus_ : 0);
    }
    if (item.span.last == valley.last) {
      preference += flush_bonus_ + (top == skyline_.wall_after(valley.last) ? level_bonus_ : 0);
    }
    candidates_.push_back({preference, index});
  }
  const auto listed = std::span(candidates_).subspan(choice.first_candidate);
  std::ranges::sort(listed);
  budget_.spend(8 * listed.size());
}

Search::Conflict Search::take_next_branch() {
  Choice& choice = choices_.back();
  if (candidates_.size() > choice.first_candidate) {
    choice.branch = candidates_.back().item;
    candidates_.pop_back();
    skyline_.place(choice.branch);
    return check_beside(skyline_.items()[choice.branch].span);
  }
  const bool is_only_branch = choice.branch == none_yet;
  choice.branch = leave_hole;
  skyline_.set_floor(choice.hole, choice.hole_top);
  for (int section = choice.hole.first; section < choice.hole.last; ++section) {
    if (choice.hole_top + skyline_[section].load <= capacity_) continue;
    if (is_only_branch) ++overflow_counts_[section];
    return choice.site;
  }
  return check_beside(choice.hole);
}

Search::Conflict Search::check_beside(Span raised) {
  const auto overflow = skyline_.overflow_beside(raised, capacity_);
  if (!overflow) return std::nullopt;
  ++overflow_counts_[overflow->section];
  return overflow->cause;
}

/// Returns the sections that the branch had changed.
Span Search::undo_branch(const Choice& choice) {
  if (choice.branch == leave_hole) {
    skyline_.set_floor(choice.hole, choice.floor);
    return choice.hole;
  }
  skyline_.unplace(choice.branch);
  return skyline_.items()[choice.branch].span;
}

bool Search::backjump(Span cause) {
  for (; !choices_.empty(); drop_choice()) {
    Choice& choice = choices_.back();
    // Backjumping: if this branch changed no section of the cause, its siblings would fail too.
    if (!undo_branch(choice).meets(cause)) continue;
    choice.cause = {std::min(choice.cause.first, cause.first),
                    std::max(choice.cause.last, cause.last)};
    if (choice.branch != leave_hole) return true;
    cause = choice.cause;
    dead_ends_[static_cast<std::size_t>(choice.key) & (dead_ends_.size() - 1)] = {
        choice.key, cause, skyline_.hash(cause), capacity_};
  }
  return false;
}

void Search::drop_choice() {
  candidates_.resize(choices_.back().first_candidate);
  choices_.pop_back();
}

void Search::unwind() {
  for (; !choices_.empty(); drop_choice()) std::ignore = undo_branch(choices_.back());
}

}  // namespace tensorheap::planner
