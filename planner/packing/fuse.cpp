#include "packing/fuse.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

namespace tensorheap::planner {

Fusion::Fusion(const Problem& original, int skip_percent, Random& random, Budget& budget)
    : items_(original.items), fused_{.sections = original.sections} {
  constexpr std::uint64_t steps_per_item = 100;
  std::vector<int> open;
  for (int index = 0; index < std::ssize(items_); ++index) {
    if (items_[index].is_free() && random.below(100) >= skip_percent) open.push_back(index);
  }
  // Looking through them was work too, and nothing below will count any.
  if (open.empty()) budget.spend(steps_per_item + items_.size());
  for (auto left = std::ssize(open); left > 1; --left) {
    std::swap(open[left - 1], open[static_cast<std::size_t>(random.below(left))]);
  }
  for (std::size_t before = 0; before != open.size() && !budget.is_over();) {
    before = open.size();
    budget.spend(steps_per_item * before);
    stack(open);
    chain(open);
  }
  for (int index = 0; index < std::ssize(items_); ++index) {
    if (items_[index].size == 0) continue;
    hosts_.push_back(index);
    fused_.items.push_back(items_[index]);
  }
}

void Fusion::stack(std::vector<int>& open) {
  std::map<Span, int> host_by_span;
  for (const int index : open) {
    const auto [found, is_first] = host_by_span.emplace(items_[index].span, index);
    if (is_first) continue;
    Item& host = items_[found->second];
    joins_.push_back({index, found->second, host.size});
    host.size += std::exchange(items_[index].size, 0);
  }
  std::erase_if(open, [&](int index) { return items_[index].size == 0; });
}

void Fusion::chain(std::vector<int>& open) {
  std::multimap<std::pair<Bytes, int>, int> by_size_and_birth;
  for (const int index : open) {
    by_size_and_birth.emplace(std::pair(items_[index].size, items_[index].span.first), index);
  }
  for (const int index : open) {
    Item& host = items_[index];
    for (auto heir = by_size_and_birth.lower_bound({host.size, host.span.last});
         heir != by_size_and_birth.end() && heir->first == std::pair(host.size, host.span.last);
         heir = by_size_and_birth.lower_bound({host.size, host.span.last})) {
      joins_.push_back({heir->second, index, 0});
      host.span.last = items_[heir->second].span.last;
      items_[heir->second].size = 0;
      by_size_and_birth.erase(heir);
    }
  }
  std::erase_if(open, [&](int index) { return items_[index].size == 0; });
}

Offsets Fusion::expand(const Offsets& fused_offsets) const {
  Offsets offsets(items_.size());
  for (std::size_t index = 0; index < hosts_.size(); ++index) {
    offsets[hosts_[index]] = fused_offsets[index];
  }
  for (const Join& join : joins_ | std::views::reverse) {
    offsets[join.part] = offsets[join.host] + join.offset;
  }
  return offsets;
}

}  // namespace tensorheap::planner
