// Checking needs, and merging those of several parties.
#include <algorithm>
#include <bit>
#include <numeric>

#include "error/fail.hpp"
#include "layout/fit.hpp"
#include "layout/need_fields.hpp"
#include "memory/capabilities.hpp"

namespace tensorheap {
namespace {

constexpr std::size_t max_named_heaps = 64;
constexpr std::size_t max_heap_name = 255;
constexpr std::uint64_t ahwb_cpu_usage = 0xFF;

bool cpu_reads(CpuAccess cpu) { return cpu == CpuAccess::read || cpu == CpuAccess::read_write; }
bool cpu_writes(CpuAccess cpu) { return cpu == CpuAccess::write || cpu == CpuAccess::read_write; }

bool allows_heap(const Needs& needs, std::string_view heap) {
  return needs.heaps.empty() || std::ranges::find(needs.heaps, heap) != needs.heaps.end();
}

std::string describe_heaps(const Needs& needs) {
  return concat("memory from ", printable(join(needs.heaps, " or ")));
}

/// What `a` needs and what `b` needs instead, if no memory could be both.
std::optional<std::pair<std::string, std::string>> clash(const Needs& a, const Needs& b) {
  if (a.caching == Caching::cached && b.caching == Caching::uncached) {
    return {{"cached memory", "uncached memory"}};
  }
  if (a.ahwb_usage != 0 && b.dma_buf) return {{"an AHardwareBuffer", "a dma-buf"}};
  if (b.heaps.empty()) return std::nullopt;
  if (a.ahwb_usage != 0 && !allows_heap(b, "ahwb")) {
    return {{"an AHardwareBuffer", describe_heaps(b)}};
  }
  const auto has_no_dma_buf = [](const auto& heap) { return heap == "host" || heap == "ahwb"; };
  if (&a != &b && a.dma_buf && std::ranges::all_of(b.heaps, has_no_dma_buf)) {
    return {{"a dma-buf", describe_heaps(b)}};
  }
  if (std::ranges::none_of(b.heaps, [&](const auto& heap) { return allows_heap(a, heap); })) {
    return {{describe_heaps(a), describe_heaps(b)}};
  }
  return std::nullopt;
}

Result<> check_pairs(const std::vector<Party>& parties) {
  // A stream can have hundreds of subscribers, but few of them differ.
  std::vector<const Party*> distinct;
  for (const Party& party : parties) {
    const auto same = [&](const Party* other) { return other->needs == party.needs; };
    if (std::ranges::none_of(distinct, same)) distinct.push_back(&party);
  }
  for (const Party* first : distinct) {
    for (const Party* second : distinct) {
      if (const auto needs = clash(first->needs, second->needs)) {
        return fail(Code::conflict, first->name, " needs ", needs->first, ", but ", second->name,
                    " needs ", needs->second);
      }
    }
  }
  return {};
}

Result<std::vector<std::string>> common_heaps(const std::vector<Party>& parties) {
  std::vector<std::string> heaps;
  std::vector<std::string> claims;
  for (const auto& [name, needs] : parties) {
    if (needs.heaps.empty()) continue;
    if (claims.empty()) heaps = needs.heaps;
    const Needs& these = needs;
    std::erase_if(heaps, [&](const auto& heap) { return !allows_heap(these, heap); });
    claims.push_back(concat(name, " needs ", describe_heaps(needs)));
    if (heaps.empty()) return fail(Code::conflict, "no heap suits everyone: ", join(claims, "; "));
  }
  std::ranges::sort(heaps);
  heaps.erase(std::unique(heaps.begin(), heaps.end()), heaps.end());
  return heaps;
}

template <typename Row>
Result<std::uint32_t> common_alignment(const std::vector<Party>& parties, const Row& field) {
  std::uint64_t common = 0;
  std::vector<std::string> claims;
  for (const auto& [name, needs] : parties) {
    const std::uint64_t wanted = field.in(needs);
    if (wanted == 0) continue;
    common = common == 0 ? wanted : std::lcm(common, wanted);
    claims.push_back(concat(name, " needs ", wanted));
    if (common > field.type.limit) {
      return fail(Code::conflict, "no ", field.name, " up to ", field.type.limit,
                  " suits everyone: ", join(claims, "; "));
    }
  }
  return static_cast<std::uint32_t>(common);
}

void merge_choice(const std::vector<Party>& parties, CpuAccess& merged) {
  for (const auto& [name, needs] : parties) {
    const bool reads = cpu_reads(merged) || cpu_reads(needs.cpu);
    const bool writes = cpu_writes(merged) || cpu_writes(needs.cpu);
    merged = reads && writes ? CpuAccess::read_write : std::max(merged, needs.cpu);
  }
}

void merge_choice(const std::vector<Party>& parties, Caching& merged) {
  bool preferred = false;
  bool reader = false;
  for (const auto& [name, needs] : parties) {
    if (needs.caching == Caching::cached || needs.caching == Caching::uncached) {
      merged = needs.caching;
      return;
    }
    preferred |= needs.caching == Caching::prefer_uncached;
    reader |= needs.caching == Caching::any && cpu_reads(needs.cpu);
  }
  // Reading uncached memory costs tens of milliseconds a frame, which outweighs a preference.
  merged = preferred && !reader ? Caching::prefer_uncached : Caching::any;
}

template <typename Row>
constexpr bool is_alignment = std::is_same_v<decltype(Row::type), AlignmentField>;

template <typename Row>
Result<> check_field(const Needs& needs, const Row& field) {
  const auto value = static_cast<std::uint64_t>(field.in(needs));
  if constexpr (Row::is_choice) {
    if (value >= field.type.names.size()) {
      return fail(Code::invalid_argument, "unknown value for ", field.name, ": ", value);
    }
  } else if constexpr (is_alignment<Row>) {
    if (value > field.type.limit) {
      return fail(Code::too_large, field.name, " is ", value, "; the limit is ", field.type.limit);
    }
  }
  return {};
}

template <typename Row>
Result<> merge_field(const std::vector<Party>& parties, const Row& field, Needs& merged) {
  if constexpr (Row::is_choice) {
    merge_choice(parties, field.in(merged));
  } else if constexpr (is_alignment<Row>) {
    TH_ASSIGN(field.in(merged), common_alignment(parties, field));
  } else {
    static_assert(Row::is_flag || std::is_same_v<decltype(Row::type), BitsField>,
                  "say here how this type of need combines");
    for (const Party& party : parties) field.in(merged) |= field.in(party.needs);
  }
  return {};
}

}  // namespace

Result<> check_needs(const Needs& needs) {
  TH_TRY(try_each_field(need_fields, [&](const auto& field) { return check_field(needs, field); }));
  const auto too_long = [](const auto& heap) { return heap.size() > max_heap_name; };
  if (needs.heaps.size() > max_named_heaps || std::ranges::any_of(needs.heaps, too_long)) {
    return fail(Code::too_large, "needs can name at most ", max_named_heaps, " heaps, of at most ",
                max_heap_name, " bytes each");
  }
  if (std::popcount(needs.address_alignment) > 1) {
    return fail(Code::invalid_argument, "address_alignment is ", needs.address_alignment,
                ", which is not a power of two");
  }
  if ((needs.ahwb_usage & ahwb_cpu_usage) != 0) {
    return fail(Code::invalid_argument, "ahwb_usage has CPU bits. State CPU access with `cpu`");
  }
  if (const auto both = clash(needs, needs)) {
    return fail(Code::invalid_argument, "no buffer is both ", both->first, " and ", both->second);
  }
  return {};
}

Result<Needs> merge_needs(const std::vector<Party>& parties) {
  for (const auto& [name, needs] : parties) {
    if (const auto checked = check_needs(needs); !checked) {
      return fail(checked.error().code, name, ": ", checked.error().message);
    }
  }
  TH_TRY(check_pairs(parties));
  Needs merged;
  TH_ASSIGN(merged.heaps, common_heaps(parties));
  TH_TRY(try_each_field(need_fields,
                        [&](const auto& field) { return merge_field(parties, field, merged); }));
  return merged;
}

std::optional<std::string> unmet_by_heap(const Needs& needs, std::string_view heap,
                                         const Traits& traits) {
  if (!allows_heap(needs, heap)) return describe_heaps(needs);
  const Capabilities& can = capabilities_of(traits.kind);
  if (needs.ahwb_usage != 0 && !can.android_handle) return "an AHardwareBuffer";
  if (needs.dma_buf && !can.dma_buf) return "a dma-buf";
  if (can.on_gpu && needs.cpu > CpuAccess::none) return "access by the CPU";
  if (needs.contiguous && !traits.contiguous) return "contiguous memory";
  if (needs.below_4gib && !traits.below_4gib) return "memory below 4 GiB";
  if (needs.caching == Caching::cached && !traits.cached) return "cached memory";
  if (needs.caching == Caching::uncached && traits.cached) return "uncached memory";
  // Its allocator chooses the address, so only page alignment is sure.
  if (can.lockable && needs.address_alignment > 4096) {
    return concat("an address that is a multiple of ", needs.address_alignment);
  }
  return std::nullopt;
}

}  // namespace tensorheap
