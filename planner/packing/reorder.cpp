#include "packing/reorder.hpp"

#include <array>

#include "packing/first_fit.hpp"

namespace tensorheap::planner {
namespace {

/// How much an item's size and the length of its life count in its key.
struct KeyWeights {
  std::int64_t size = 0;
  std::int64_t width = 0;
};
constexpr std::array<KeyWeights, 3> standard_weights{{{8, 8}, {1, 15}, {15, 1}}};

/// After this many passes without gain, a worse order is taken, to leave a dead end.
constexpr int passes_before_leaving = 8;

}  // namespace

std::vector<std::int64_t> Reorderer::standard_keys() const {
  const KeyWeights weights = standard_weights[passes_];
  std::vector<std::int64_t> keys;
  keys.reserve(problem_.items.size());
  for (const Item& item : problem_.items) {
    keys.push_back(weights.size * fixed_log(item.size) +
                   weights.width * fixed_log(item.span.width()));
  }
  return keys;
}

std::vector<std::int64_t> Reorderer::promoted_keys(Bytes target) {
  auto keys = keys_;
  const Bytes too_high = target + random_.below(std::max<Bytes>(height_ - target, 1));
  const std::int64_t boldness = 16 * fixed_log_scale << random_.below(4);
  for (std::size_t index = 0; index < keys.size(); ++index) {
    if (offsets_[index] + problem_.items[index].size > too_high) {
      keys[index] += random_.below(boldness);
    }
  }
  return keys;
}

std::optional<Offsets> Reorderer::next(Bytes target, Budget& budget) {
  auto keys = passes_ < std::ssize(standard_weights) ? standard_keys() : promoted_keys(target);
  auto offsets = first_fit(problem_, order_by(keys), budget);
  if (!offsets) return std::nullopt;
  ++passes_;
  const Bytes height = height_of(problem_, *offsets);
  passes_without_gain_ = height < height_ ? 0 : passes_without_gain_ + 1;
  if (height <= height_ || passes_without_gain_ % passes_before_leaving == 0) {
    keys_ = std::move(keys);
    offsets_ = *offsets;
    height_ = height;
  }
  return offsets;
}

}  // namespace tensorheap::planner
