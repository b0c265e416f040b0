#include <algorithm>
#include <numeric>
#include <random>

#include <gmock/gmock.h>

#include "tensorheap/planner.hpp"

namespace tensorheap::planner {
namespace {

using ::testing::HasSubstr;
using Requests = std::vector<Request>;
using Places = std::vector<std::uint64_t>;

class Draw {
 public:
  explicit Draw(unsigned seed) : engine_(seed) {}
  unsigned operator()(unsigned low, unsigned high) {
    return low + static_cast<unsigned>(engine_() % (high - low + 1));
  }

 private:
  std::mt19937 engine_;
};

std::pair<std::uint64_t, std::uint64_t> bytes_at(const Request& request, std::int64_t time) {
  for (const Gap& gap : request.gaps) {
    if (gap.lower <= time && time < gap.upper) return {gap.window_begin, gap.window_end};
  }
  return {0, request.size};
}

bool collide(const Request& a, std::uint64_t a_at, const Request& b, std::uint64_t b_at) {
  for (auto time = std::max(a.lower, b.lower); time < std::min(a.upper, b.upper); ++time) {
    const auto [a_begin, a_end] = bytes_at(a, time);
    const auto [b_begin, b_end] = bytes_at(b, time);
    if (std::max(a_at + a_begin, b_at + b_begin) < std::min(a_at + a_end, b_at + b_end))
      return true;
    if (a.gaps.empty() && b.gaps.empty()) break;
  }
  return false;
}

bool is_clear(const Requests& requests, const Places& earlier, std::uint64_t offset) {
  for (std::size_t other = 0; other < earlier.size(); ++other) {
    if (collide(requests[other], earlier[other], requests[earlier.size()], offset)) return false;
  }
  return true;
}

/// Tries every offset for every buffer.
bool fits_by_brute_force(const Requests& requests, std::uint64_t capacity, Places& placed) {
  if (placed.size() == requests.size()) return true;
  const Request& next = requests[placed.size()];
  for (std::uint64_t offset = 0; offset + next.size <= capacity; offset += next.alignment) {
    if (offset != next.offset.value_or(offset) || !is_clear(requests, placed, offset)) continue;
    placed.push_back(offset);
    if (fits_by_brute_force(requests, capacity, placed)) return true;
    placed.pop_back();
  }
  return false;
}

bool fits_by_brute_force(Requests requests, std::uint64_t capacity) {
  std::ranges::sort(requests, {}, [](const Request& request) {
    return std::pair(!request.offset, request.lower);
  });
  Places placed;
  return fits_by_brute_force(requests, capacity, placed);
}

Requests scattered(Draw& draw, unsigned count, unsigned times, unsigned largest) {
  Requests requests;
  for (unsigned index = 0; index < count; ++index) {
    const unsigned lower = draw(0, times - 1);
    requests.push_back(
        {std::to_string(index), lower, lower + draw(1, times / 3 + 1), draw(1, largest)});
  }
  return requests;
}

/// Whenever buffers die, new ones take exactly their bytes. So there is never any slack, and it is
/// down to chance whether the bound can be met.
Requests without_slack(Draw& draw, unsigned load, unsigned times) {
  Requests requests;
  for (unsigned time = 0; time < times; ++time) {
    unsigned free = load;
    for (const Request& request : requests) {
      if (request.upper > time) free -= static_cast<unsigned>(request.size);
    }
    while (free > 0) {
      const unsigned size = std::min(free, draw(2, 4));
      requests.push_back({std::to_string(requests.size()), time, time + draw(1, 4), size});
      free -= size;
    }
  }
  return requests;
}

/// Returns whether the optimum lies above the lower bound.
bool expect_true_optimum(const Requests& requests) {
  const auto result = plan(requests);
  if (!result) {
    ADD_FAILURE() << result.error().message;
    return false;
  }
  EXPECT_TRUE(result->optimal);
  EXPECT_LE(result->arena_bytes, result->greedy_bytes);
  if (result->arena_bytes == result->lower_bound) return false;
  EXPECT_FALSE(fits_by_brute_force(requests, result->arena_bytes - 1));
  return true;
}

TEST(Planner, AgreesWithBruteForceWhereThereIsNoSlack) {
  int above_bound = 0;
  for (unsigned seed = 0; seed < 5000; ++seed) {
    SCOPED_TRACE(seed);
    Draw draw(seed);
    const unsigned load = draw(6, 10);
    above_bound += expect_true_optimum(without_slack(draw, load, draw(8, 16))) ? 1 : 0;
  }
  EXPECT_GT(above_bound, 50);
}

TEST(Planner, AgreesWithBruteForceOnAlignmentsAndFixedOffsets) {
  int above_bound = 0;
  for (unsigned seed = 0; seed < 1200; ++seed) {
    SCOPED_TRACE(seed);
    Draw draw(seed);
    Requests requests = scattered(draw, draw(2, 7), 7, 5);
    for (Request& request : requests) request.alignment = draw(0, 1) == 0 ? 1 : draw(2, 4);
    if (seed % 2 == 0) requests[0].offset = requests[0].alignment * draw(0, 3);
    if (seed % 4 == 0) {
      requests[1].offset = requests[1].alignment * draw(0, 5);
      if (collide(requests[0], *requests[0].offset, requests[1], *requests[1].offset)) continue;
    }
    above_bound += expect_true_optimum(requests) ? 1 : 0;
  }
  EXPECT_GT(above_bound, 200);
}

TEST(Planner, NeverClaimsAFalseOptimumWithGaps) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    Draw draw(seed);
    Requests requests = scattered(draw, draw(2, 6), 9, 4);
    for (Request& request : requests) {
      const std::int64_t time = request.lower + draw(0, 2);
      const auto size = static_cast<unsigned>(request.size);
      const unsigned begin = draw(0, size);
      if (time < request.upper) request.gaps = {{time, time + 1, begin, draw(begin, size)}};
    }
    const Plan result = plan(requests, {.steps = 50'000}).value();
    if (result.optimal) {
      EXPECT_FALSE(fits_by_brute_force(requests, result.arena_bytes - 1));
    }
  }
}

TEST(Planner, UsesTheSpaceInGapsAndBesideWindows) {
  EXPECT_EQ(plan(Requests{{"a", 0, 9, 4, 1, {}, {{3, 6}}}, {"b", 3, 6, 4}})->arena_bytes, 4);
  const Requests interlocking{{"a", 0, 2, 2, 1, {}, {{0, 1, 0, 1}}},
                              {"b", 0, 2, 2, 1, {}, {{1, 2, 1, 2}}}};
  EXPECT_EQ(plan(interlocking)->arena_bytes, 3);
}

/// TFLite Micro's method, in the plainest words.
Places plain_greedy(const Requests& requests) {
  std::vector<std::size_t> order(requests.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(),
                    [&](auto index) { return std::pair(requests[index].size, index); });
  Places offsets(requests.size());
  std::vector<std::size_t> by_offset;
  for (const std::size_t index : order) {
    for (const std::size_t other : by_offset) {
      if (collide(requests[index], offsets[index], requests[other], offsets[other])) {
        offsets[index] = offsets[other] + requests[other].size;
      }
    }
    by_offset.insert(std::ranges::upper_bound(by_offset, offsets[index], {},
                                              [&](auto other) { return offsets[other]; }),
                     index);
  }
  return offsets;
}

TEST(Planner, WithoutABudgetGivesExactlyTheGreedyPlan) {
  for (const unsigned count : {1, 5, 40, 300, 2000}) {
    Draw draw(count);
    const Requests requests = scattered(draw, count, count + 3, 50);
    const Plan result = plan(requests, {.steps = 0}).value();
    EXPECT_EQ(result.offsets, plain_greedy(requests));
    EXPECT_EQ(result.arena_bytes, result.greedy_bytes);
  }
}

TEST(Planner, GivesTheSamePlanEachTimeItRunsOutOfSteps) {
  Draw draw(1);
  const Requests requests = without_slack(draw, 60, 100);
  const Plan first = plan(requests, {.steps = 2'000'000}).value();
  EXPECT_FALSE(first.optimal);
  EXPECT_LT(first.arena_bytes, first.greedy_bytes);
  EXPECT_EQ(plan(requests, {.steps = 2'000'000})->offsets, first.offsets);
}

TEST(Planner, StopsAtItsTimeLimit) {
  Draw draw(2);
  EXPECT_FALSE(
      plan(without_slack(draw, 200, 300), {.time_limit = std::chrono::milliseconds(20)})->optimal);
}

TEST(Planner, SaysWhetherACapacityIsImpossibleOrOnlyNotReached) {
  const Requests odd{{"a", 0, 1, 3, 4}, {"b", 0, 1, 3, 4}};
  EXPECT_EQ(plan(odd, {.capacity = 7})->arena_bytes, 7);
  EXPECT_THAT(plan(odd, {.capacity = 5}).error().message, HasSubstr("at least 6 bytes, only 5"));
  EXPECT_THAT(plan(odd, {.capacity = 6}).error().message, HasSubstr("needed 7 bytes, only 6"));
  const Error gave_up = plan(odd, {.capacity = 6, .steps = 0}).error();
  EXPECT_EQ(gave_up.code, Code::exhausted);
  EXPECT_THAT(gave_up.message, HasSubstr("a longer search may find one"));
}

TEST(Planner, HandlesNothingEmptyBuffersAndExtremeValues) {
  EXPECT_TRUE(plan({})->optimal);
  const std::uint64_t huge = std::uint64_t{1} << 58;
  const Plan result =
      plan(Requests{{"none", 0, 5, 0}, {"a", INT64_MIN, 1, huge}, {"b", 0, INT64_MAX, huge}})
          .value();
  EXPECT_EQ(result.arena_bytes, 2 * huge);
  EXPECT_EQ(result.peak_time, 0);
}

TEST(Planner, NamesTheBufferThatIsWrong) {
  const auto message = [](const Requests& requests) { return plan(requests).error().message; };
  EXPECT_THAT(message({{"late", 3, 3, 1}}), HasSubstr("\"late\" has an invalid lifetime"));
  EXPECT_THAT(message({{"a", 0, 1, 1, 0}}), HasSubstr("\"a\" has an alignment of 0"));
  EXPECT_THAT(message({{"a", 0, 1, 1, 4, 2}}), HasSubstr("not a multiple of its alignment"));
  EXPECT_THAT(message({{"a", 0, 2, 4, 1, 0}, {"b", 1, 3, 4, 1, 3}}),
              HasSubstr("\"a\" and \"b\" overlap"));
  EXPECT_THAT(message({{"a", 0, 2, 4, 1, {}, {{1, 3}}}}), HasSubstr("\"a\" has an invalid gap"));
  EXPECT_THAT(message({{"vast", 0, 1, UINT64_MAX}}), HasSubstr("with \"vast\""));
}

TEST(Checker, AgreesWithAComparisonOfEveryPair) {
  int valid = 0;
  for (unsigned seed = 0; seed < 2000; ++seed) {
    Draw draw(seed);
    const Requests requests = scattered(draw, 5, 8, 4);
    Places offsets;
    bool expected = true;
    for (const Request& request : requests) {
      const std::uint64_t offset = draw(0, 12);
      expected = expected && offset + request.size <= 15 && is_clear(requests, offsets, offset);
      offsets.push_back(offset);
    }
    EXPECT_EQ(check(requests, offsets, 15).has_value(), expected) << seed;
    valid += expected ? 1 : 0;
  }
  EXPECT_THAT(valid, ::testing::AllOf(::testing::Gt(200), ::testing::Lt(1800)));
}

}  // namespace
}  // namespace tensorheap::planner
