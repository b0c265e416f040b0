// Checking needs, and merging those of several parties.
#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "error/fail.hpp"
#include "layout/fit.hpp"

namespace tensorheap {
namespace {

struct AlignmentRule {
  std::string_view name;
  std::uint32_t Needs::* field;
  std::uint32_t limit;
};

constexpr auto alignment_rules =
    std::to_array<AlignmentRule>({{"address_alignment", &Needs::address_alignment, 1U << 24},
                                  {"size_alignment", &Needs::size_alignment, 1U << 30},
                                  {"stride_alignment", &Needs::stride_alignment, 1U << 16},
                                  {"width_alignment", &Needs::width_alignment, 1U << 16},
                                  {"height_alignment", &Needs::height_alignment, 1U << 16}});

constexpr std::size_t max_named_heaps = 64;
constexpr std::size_t max_heap_name = 255;
constexpr std::uint64_t ahwb_cpu_usage = 0xFF;

bool cpu_reads(CpuAccess cpu) { return cpu == CpuAccess::read || cpu == CpuAccess::read_write; }
bool cpu_writes(CpuAccess cpu) { return cpu == CpuAccess::write || cpu == CpuAccess::read_write; }

CpuAccess add_access(CpuAccess a, CpuAccess b) {
  const bool both = (cpu_reads(a) || cpu_reads(b)) && (cpu_writes(a) || cpu_writes(b));
  return both ? CpuAccess::read_write : std::max(a, b);
}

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

Result<std::uint32_t> common_alignment(const std::vector<Party>& parties,
                                       const AlignmentRule& rule) {
  std::uint64_t common = 0;
  std::vector<std::string> claims;
  for (const auto& [name, needs] : parties) {
    const std::uint64_t wanted = needs.*rule.field;
    if (wanted == 0) continue;
    common = common == 0 ? wanted : std::lcm(common, wanted);
    claims.push_back(concat(name, " needs ", wanted));
    if (common > rule.limit) {
      return fail(Code::conflict, "no ", rule.name, " up to ", rule.limit,
                  " suits everyone: ", join(claims, "; "));
    }
  }
  return static_cast<std::uint32_t>(common);
}

Caching common_caching(const std::vector<Party>& parties) {
  bool preferred = false;
  bool reader = false;
  for (const auto& [name, needs] : parties) {
    if (needs.caching == Caching::cached || needs.caching == Caching::uncached) {
      return needs.caching;
    }
    preferred |= needs.caching == Caching::prefer_uncached;
    reader |= needs.caching == Caching::any && cpu_reads(needs.cpu);
  }
  // Reading uncached memory costs tens of milliseconds a frame, which outweighs a preference.
  return preferred && !reader ? Caching::prefer_uncached : Caching::any;
}

}  // namespace

Result<> check_needs(const Needs& needs) {
  if (needs.caching > Caching::prefer_uncached || needs.cpu > CpuAccess::read_write) {
    return fail(Code::invalid_argument, "unknown value for caching or cpu");
  }
  const auto too_long = [](const auto& heap) { return heap.size() > max_heap_name; };
  if (needs.heaps.size() > max_named_heaps || std::ranges::any_of(needs.heaps, too_long)) {
    return fail(Code::too_large, "needs can name at most ", max_named_heaps, " heaps, of at most ",
                max_heap_name, " bytes each");
  }
  for (const auto& [name, field, limit] : alignment_rules) {
    if (needs.*field > limit) {
      return fail(Code::too_large, name, " is ", needs.*field, "; the limit is ", limit);
    }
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
  Needs merged;
  for (const auto& [name, needs] : parties) {
    if (const auto checked = check_needs(needs); !checked) {
      return fail(checked.error().code, name, ": ", checked.error().message);
    }
    merged.dma_buf |= needs.dma_buf;
    merged.contiguous |= needs.contiguous;
    merged.below_4gib |= needs.below_4gib;
    merged.packed_rows |= needs.packed_rows;
    merged.ahwb_usage |= needs.ahwb_usage;
    merged.cpu = add_access(merged.cpu, needs.cpu);
  }
  TH_TRY(check_pairs(parties));
  merged.caching = common_caching(parties);
  TH_ASSIGN(merged.heaps, common_heaps(parties));
  for (const AlignmentRule& rule : alignment_rules) {
    TH_ASSIGN(merged.*rule.field, common_alignment(parties, rule));
  }
  return merged;
}

std::optional<std::string> unmet_by_heap(const Needs& needs, std::string_view heap,
                                         const Traits& traits) {
  if (!allows_heap(needs, heap)) return describe_heaps(needs);
  if (needs.ahwb_usage != 0 && traits.kind != MemoryKind::hardware_buffer) {
    return "an AHardwareBuffer";
  }
  if (needs.dma_buf && traits.kind != MemoryKind::dma_buf) return "a dma-buf";
  if (needs.contiguous && !traits.contiguous) return "contiguous memory";
  if (needs.below_4gib && !traits.below_4gib) return "memory below 4 GiB";
  if (needs.caching == Caching::cached && !traits.cached) return "cached memory";
  if (needs.caching == Caching::uncached && traits.cached) return "uncached memory";
  // An AHardwareBuffer is mapped by its allocator, wherever that likes.
  if (traits.kind == MemoryKind::hardware_buffer && needs.address_alignment > 4096) {
    return concat("an address that is a multiple of ", needs.address_alignment);
  }
  return std::nullopt;
}

}  // namespace tensorheap
