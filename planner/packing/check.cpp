// Verifies a plan. It uses only the public types, so that it shares no mistake with the planner.
#include <algorithm>
#include <map>
#include <tuple>

#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "tensorheap/planner.hpp"

namespace tensorheap::planner {
namespace {

Result<> validate_one(const Request& request) {
  const auto invalid = [&](const auto&... parts) {
    return fail(Code::invalid_argument, quote(request.id), parts...);
  };
  if (request.lower >= request.upper) {
    return invalid(" has an invalid lifetime [", request.lower, ", ", request.upper,
                   "): it must end after it begins");
  }
  if (request.alignment == 0) return invalid(" has an alignment of 0; use 1 for none");
  std::int64_t time = request.lower;
  for (const Gap& gap : request.gaps) {
    if (gap.lower < time || gap.upper <= gap.lower || gap.upper > request.upper) {
      return invalid(" has an invalid gap [", gap.lower, ", ", gap.upper,
                     "): gaps must lie within its lifetime, in order, and not overlap");
    }
    if (gap.window_begin > gap.window_end || gap.window_end > request.size) {
      return invalid(" has a window [", gap.window_begin, ", ", gap.window_end,
                     ") that is not within its ", request.size, " bytes");
    }
    time = gap.upper;
  }
  return {};
}

/// The bytes [begin, end) of the arena are taken or given back.
struct Change {
  std::int64_t time = 0;
  bool takes = false;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  std::size_t request = 0;
};

std::vector<Change> changes_of(std::span<const Request> requests,
                               std::span<const std::uint64_t> offsets) {
  std::vector<Change> changes;
  changes.reserve(2 * requests.size());
  for (std::size_t index = 0; index < requests.size(); ++index) {
    const Request& request = requests[index];
    std::int64_t time = request.lower;
    const auto hold_until = [&](std::int64_t until, std::uint64_t begin, std::uint64_t end) {
      if (time < until && begin < end) {
        changes.push_back({time, true, offsets[index] + begin, offsets[index] + end, index});
        changes.push_back({until, false, offsets[index] + begin, offsets[index] + end, index});
      }
      time = until;
    };
    for (const Gap& gap : request.gaps) {
      hold_until(gap.lower, 0, request.size);
      hold_until(gap.upper, gap.window_begin, gap.window_end);
    }
    hold_until(request.upper, 0, request.size);
  }
  std::ranges::sort(changes, {}, [](const Change& change) {
    return std::tuple(change.time, change.takes, change.request);
  });
  return changes;
}

Result<> check_place(const Request& request, std::uint64_t offset, std::uint64_t arena_bytes) {
  const auto misplaced = [&](const auto&... parts) {
    return fail(Code::conflict, quote(request.id), " is at offset ", offset, parts...);
  };
  if (request.offset && offset != *request.offset) {
    return misplaced(", but is fixed at ", *request.offset);
  }
  if (offset % request.alignment != 0) {
    return misplaced(", which is not a multiple of its alignment, ", request.alignment);
  }
  if (offset > arena_bytes || request.size > arena_bytes - offset) {
    return misplaced(", so its ", request.size, " bytes pass the end at ", arena_bytes);
  }
  return {};
}

}  // namespace

Result<> validate(std::span<const Request> requests) {
  std::size_t count = requests.size();
  for (const Request& request : requests) count += request.gaps.size();
  if (count > max_requests) {
    return fail(Code::too_large, "there are ", count, " buffers and gaps; the limit is ",
                max_requests);
  }
  std::uint64_t total = 0;
  std::uint64_t highest_fixed = 0;
  for (const Request& request : requests) {
    TH_TRY(validate_one(request));
    total = saturating_add(total, saturating_add(request.size, request.alignment - 1));
    highest_fixed = std::max(highest_fixed, request.offset.value_or(0));
    if (saturating_add(total, highest_fixed) > max_total_bytes) {
      return fail(Code::too_large, "with ", quote(request.id),
                  ", sizes, alignments and fixed offsets add up to more than 2^60 bytes");
    }
  }
  return {};
}

Result<> check(std::span<const Request> requests, std::span<const std::uint64_t> offsets,
               std::uint64_t arena_bytes) {
  TH_TRY(validate(requests));
  if (offsets.size() != requests.size()) {
    return fail(Code::invalid_argument, "there are ", requests.size(), " buffers but ",
                offsets.size(), " offsets");
  }
  for (std::size_t index = 0; index < requests.size(); ++index) {
    TH_TRY(check_place(requests[index], offsets[index], arena_bytes));
  }
  std::map<std::uint64_t, Change> taken_by_end;
  for (const Change& change : changes_of(requests, offsets)) {
    if (!change.takes) {
      taken_by_end.erase(change.end);
      continue;
    }
    const auto above = taken_by_end.upper_bound(change.begin);
    if (above != taken_by_end.end() && above->second.begin < change.end) {
      return fail(Code::conflict, quote(requests[above->second.request].id), " and ",
                  quote(requests[change.request].id), " overlap at offset ",
                  std::max(change.begin, above->second.begin), " at time ", change.time);
    }
    taken_by_end.emplace_hint(above, change.end, change);
  }
  return {};
}

}  // namespace tensorheap::planner
