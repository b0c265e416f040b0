#include "packing/skyline.hpp"

#include <algorithm>
#include <numeric>

#include "packing/random.hpp"

namespace tensorheap::planner {
namespace {

std::uint64_t mark_of(int item) { return mix_bits(static_cast<std::uint64_t>(item) + 1); }

}  // namespace

Skyline::Skyline(std::vector<Item> items, int sections, Budget& budget)
    : items_(std::move(items)),
      offsets_(items_.size(), unplaced),
      sections_(sections + 1),
      births_(sections + 1),
      by_death_(items_.size()),
      deaths_(sections + 1),
      basin_steps_(sections + 1),
      budget_(budget) {
  // Note each item where it begins and ends, then sum along time.
  for (int index = 0; index < std::ssize(items_); ++index) {
    const auto [first, last] = items_[index].span;
    ++births_[first + 1];
    ++deaths_[last];
    sections_[first].load += items_[index].size;
    sections_[last].load -= items_[index].size;
    sections_[first].waiting ^= mark_of(index);
    sections_[last].waiting ^= mark_of(index);
    ++sections_[first + 1].links;
    --sections_[last].links;
  }
  for (int section = 1; section <= sections; ++section) {
    births_[section] += births_[section - 1];
    deaths_[section] += deaths_[section - 1];
    sections_[section].load += sections_[section - 1].load;
    sections_[section].waiting ^= sections_[section - 1].waiting;
    sections_[section].links += sections_[section - 1].links;
  }
  auto next = deaths_;
  for (int index = 0; index < std::ssize(items_); ++index) {
    by_death_[next[items_[index].span.last - 1]++] = index;
  }
}

void Skyline::place(int item) {
  const auto [first, last] = items_[item].span;
  const Bytes size = items_[item].size;
  const std::uint64_t mark = mark_of(item);
  offsets_[item] = sections_[first].floor;
  for (int index = first; index < last; ++index) {
    Section& section = sections_[index];
    covered_solids_.push_back(section.solid);
    section.floor += size;
    section.solid = section.floor;
    section.load -= size;
    section.waiting ^= mark;
    if (index > first) --section.links;
  }
  budget_.spend(2 * (last - first));
}

void Skyline::unplace(int item) {
  const auto [first, last] = items_[item].span;
  const Bytes size = items_[item].size;
  const std::uint64_t mark = mark_of(item);
  offsets_[item] = unplaced;
  for (int index = last - 1; index >= first; --index) {
    Section& section = sections_[index];
    section.solid = covered_solids_.back();
    covered_solids_.pop_back();
    section.floor -= size;
    section.load += size;
    section.waiting ^= mark;
    if (index > first) ++section.links;
  }
}

void Skyline::set_floor(Span span, Bytes floor) {
  for (int section = span.first; section < span.last; ++section) sections_[section].floor = floor;
}

std::uint64_t Skyline::hash(Span span) const {
  std::uint64_t sum = 0;
  for (int index = std::max(span.first, 0); index < std::min(span.last, sections()); ++index) {
    const Section& section = sections_[index];
    sum += mix_bits(mix_bits(section.waiting + section.floor) + mix_bits(section.solid) + index);
  }
  budget_.spend(span.width());
  return sum;
}

// A basin is a span whose floors are all below both of its walls. Only the items that lie wholly
// within it can use the space up to the lower wall, so all others must fit above. Raising a span
// changes just the basins that it is a wall of: those found by walking away from it.
std::optional<Overflow> Skyline::overflow_beside(Span span, Bytes capacity) {
  if (auto overflow = overflow_before(span.first, capacity)) return overflow;
  return overflow_after(span.last, capacity);
}

std::optional<Overflow> Skyline::overflow_before(int edge, Bytes capacity) {
  const Bytes raised = sections_[edge].floor;
  Bytes highest = 0;
  basin_steps_[edge] = 0;
  for (int first = edge; wall_before(first) < raised;) {
    --first;
    highest = std::max(highest, sections_[first].floor);
    basin_steps_[first] = 0;
    for (int item = births_[first]; item < births_[first + 1]; ++item) {
      if (items_[item].span.last <= edge) add_to_basin(item);
    }
    budget_.spend(2 + births_[first + 1] - births_[first]);
    const Bytes rim = std::min(raised, wall_before(first));
    if (rim <= highest) continue;
    if (auto overflow = overflow_in({first, edge}, capacity - rim)) return overflow;
  }
  return std::nullopt;
}

std::optional<Overflow> Skyline::overflow_after(int edge, Bytes capacity) {
  const Bytes raised = sections_[edge - 1].floor;
  Bytes highest = 0;
  basin_steps_[edge] = 0;
  for (int last = edge; wall_after(last) < raised;) {
    highest = std::max(highest, sections_[last].floor);
    ++last;
    basin_steps_[last] = 0;
    for (int rank = deaths_[last - 1]; rank < deaths_[last]; ++rank) {
      if (items_[by_death_[rank]].span.first >= edge) add_to_basin(by_death_[rank]);
    }
    budget_.spend(2 + deaths_[last] - deaths_[last - 1]);
    const Bytes rim = std::min(raised, wall_after(last));
    if (rim <= highest) continue;
    if (auto overflow = overflow_in({edge, last}, capacity - rim)) return overflow;
  }
  return std::nullopt;
}

void Skyline::add_to_basin(int item) {
  if (is_placed(item)) return;
  const auto [first, last] = items_[item].span;
  basin_steps_[first] += items_[item].size;
  basin_steps_[last] -= items_[item].size;
}

std::optional<Overflow> Skyline::overflow_in(Span basin, Bytes room_above) {
  budget_.spend(basin.width());
  Bytes within = 0;
  for (int section = basin.first; section < basin.last; ++section) {
    within += basin_steps_[section];
    if (sections_[section].load - within > room_above) {
      return Overflow{section, {basin.first - 1, basin.last + 1}};
    }
  }
  return std::nullopt;
}

}  // namespace tensorheap::planner
