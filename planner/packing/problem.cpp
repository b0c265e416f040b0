#include "packing/problem.hpp"

#include <algorithm>
#include <numeric>

namespace tensorheap::planner {
namespace {

struct TimedPiece {
  std::size_t request = 0;
  std::int64_t lower = 0;
  std::int64_t upper = 0;
  Piece piece;
};

/// In order of request, then of time.
std::vector<TimedPiece> cut_into_pieces(std::span<const Request> requests) {
  std::vector<TimedPiece> pieces;
  pieces.reserve(requests.size());
  for (std::size_t index = 0; index < requests.size(); ++index) {
    const auto add = [&](std::int64_t lower, std::int64_t upper, std::uint64_t begin,
                         std::uint64_t end) {
      if (lower == upper || begin == end) return;
      pieces.push_back(
          {index, lower, upper, {{}, static_cast<Bytes>(begin), static_cast<Bytes>(end)}});
    };
    const Request& request = requests[index];
    std::int64_t time = request.lower;
    for (const Gap& gap : request.gaps) {
      add(time, gap.lower, 0, request.size);
      add(gap.lower, gap.upper, gap.window_begin, gap.window_end);
      time = gap.upper;
    }
    add(time, request.upper, 0, request.size);
  }
  return pieces;
}

/// Gives each piece its span, and notes the peak. Returns the number of sections.
int number_sections(std::vector<TimedPiece>& pieces, Division& division) {
  using Event = std::pair<std::int64_t, std::size_t>;
  std::vector<Event> births;
  std::vector<Event> deaths;
  for (std::size_t index = 0; index < pieces.size(); ++index) {
    births.emplace_back(pieces[index].lower, index);
    deaths.emplace_back(pieces[index].upper, index);
  }
  std::ranges::sort(births);
  std::ranges::sort(deaths);

  int sections = 0;
  Bytes live = 0;
  auto birth = births.begin();
  for (const auto& [time, index] : deaths) {
    const auto first_birth = birth;
    for (; birth != births.end() && birth->first < time; ++birth) {
      Piece& born = pieces[birth->second].piece;
      born.span.first = sections;
      live += born.end - born.begin;
      if (live > division.peak_bytes) {
        division.peak_bytes = live;
        division.peak_time = birth->first;
      }
    }
    if (birth != first_birth) ++sections;
    Piece& dying = pieces[index].piece;
    dying.span.last = sections;
    live -= dying.end - dying.begin;
  }
  return sections;
}

/// Drops an alignment that every possible offset has anyway, since it would only slow the search.
void drop_idle_alignment(std::vector<Item>& items) {
  Bytes granule = 0;
  for (const Item& item : items) {
    granule = std::gcd(granule, std::gcd(item.size, std::max<Bytes>(item.pin, 0)));
  }
  if (std::ranges::all_of(items, [&](const Item& item) { return granule % item.alignment == 0; })) {
    for (Item& item : items) item.alignment = 1;
  }
}

}  // namespace

Bytes height_of(const Problem& problem, const Offsets& offsets) {
  Bytes height = 0;
  for (std::size_t index = 0; index < offsets.size(); ++index) {
    height = std::max(height, offsets[index] + problem.items[index].size);
  }
  return height;
}

Division divide(std::span<const Request> requests) {
  Division division;
  auto pieces = cut_into_pieces(requests);
  const int sections = number_sections(pieces, division);

  std::vector<Span> hulls(requests.size());
  for (const TimedPiece& timed : pieces) {
    Span& hull = hulls[timed.request];
    if (hull.width() == 0) hull.first = timed.piece.span.first;
    hull.last = timed.piece.span.last;
  }
  std::vector<int> reach(sections + 1);
  for (const Span hull : hulls) reach[hull.first] = std::max(reach[hull.first], hull.last);

  std::vector<std::size_t> group_of(sections);
  std::vector<int> origins;
  for (int section = 0, end = 0; section < sections; ++section) {
    if (section == end) {
      origins.push_back(section);
      division.groups.emplace_back();
    }
    end = std::max(end, reach[section]);
    group_of[section] = origins.size() - 1;
    ++division.groups.back().problem.sections;
  }

  std::vector<bool> has_gaps(origins.size());
  for (const TimedPiece& timed : pieces) {
    if (!requests[timed.request].gaps.empty()) has_gaps[group_of[timed.piece.span.first]] = true;
  }
  for (const TimedPiece& timed : pieces) {
    const std::size_t number = group_of[timed.piece.span.first];
    const auto shifted = [origin = origins[number]](Span span) {
      return Span{span.first - origin, span.last - origin};
    };
    auto& [problem, members] = division.groups[number];
    if (members.empty() || members.back() != timed.request) {
      const Request& request = requests[timed.request];
      members.push_back(timed.request);
      problem.items.push_back({shifted(hulls[timed.request]), static_cast<Bytes>(request.size),
                               static_cast<Bytes>(request.alignment),
                               request.offset ? static_cast<Bytes>(*request.offset) : not_pinned});
      if (has_gaps[number]) problem.pieces.emplace_back();
    }
    if (has_gaps[number]) {
      problem.pieces.back().push_back(
          {shifted(timed.piece.span), timed.piece.begin, timed.piece.end});
    }
  }
  for (Group& group : division.groups) {
    if (group.problem.pieces.empty()) drop_idle_alignment(group.problem.items);
  }
  return division;
}

}  // namespace tensorheap::planner
