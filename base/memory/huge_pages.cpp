#include "memory/huge_pages.hpp"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>

#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "os/deadline.hpp"

namespace tensorheap {
namespace {

// Older C libraries lack these names.
constexpr int madv_populate_read = 22;
constexpr int madv_collapse = 25;

constexpr std::uint64_t mib = 1 << 20;
constexpr std::int64_t millisecond = 1'000'000;

/// A memfd has no attribute for this. The sticky bit means nothing on a file, and it travels with
/// the fd: to whoever commits a pool's pages, to readers, and across a restart of the daemon.
constexpr mode_t plain_pages_mark = S_ISVTX;

/// Calls `visit` with each line of a file, until it returns false.
template <typename Visit>
void read_lines(const char* path, Visit visit) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path, "re"), std::fclose);
  char line[512];
  while (file && std::fgets(line, sizeof line, file.get()) != nullptr && visit(line)) {
  }
}

/// How often anyone has had to wait for memory to be compacted, if the kernel tells.
std::optional<std::uint64_t> count_compactions() {
  constexpr std::string_view label = "compact_stall ";
  std::optional<std::uint64_t> count;
  read_lines("/proc/vmstat", [&](const char* line) {
    if (std::string_view(line).starts_with(label)) {
      count = std::strtoull(line + label.size(), nullptr, 10);
    }
    return !count;
  });
  return count;
}

/// Where memory is fragmented, the kernel compacts it while the caller waits. A process may lose
/// 20 ms that way at once, and a hundredth of its time in the long run.
class StallBudget {
 public:
  [[nodiscard]] bool spent() const { return repaid_at_ - monotonic_ns() > burst * repayment; }

  /// Charges what `work` takes beyond the cost of `bytes` in plain pages. It returns those bytes.
  template <typename Work>
  std::uint64_t charge(Work work) {
    const std::int64_t start = monotonic_ns();
    const std::int64_t cpu_start = read_clock(CLOCK_THREAD_CPUTIME_ID);
    const std::uint64_t bytes = work();
    const std::int64_t cpu = read_clock(CLOCK_THREAD_CPUTIME_ID) - cpu_start;
    const std::int64_t end = monotonic_ns();
    // On a busy machine a wait is mostly other threads' turn, so it counts for less.
    std::int64_t lost =
        (end - start - cpu) / 8 - static_cast<std::int64_t>(bytes / mib) * plain_cost_of_a_mib;
    // Without compaction, the time went on what plain pages need too, such as a hypervisor's
    // faults.
    if (lost + cpu > 0 && (bytes == 0 || has_compacted())) lost += cpu;
    if (lost > 0) {
      repaid_at_ =
          std::min(std::max(repaid_at_.load(), end) + lost * repayment, end + longest_debt);
    }
    return bytes;
  }

 private:
  static constexpr std::int64_t burst = 20 * millisecond;
  static constexpr std::int64_t repayment = 100;
  static constexpr std::int64_t longest_debt = 60'000 * millisecond;
  static constexpr std::int64_t plain_cost_of_a_mib = millisecond;

  /// Since it was last asked.
  bool has_compacted() {
    const auto count = count_compactions();
    return !count || compactions_.exchange(*count) != *count;
  }

  std::atomic<std::int64_t> repaid_at_ = 0;
  std::atomic<std::uint64_t> compactions_ = count_compactions().value_or(0);
};

std::uint64_t find_huge_page_size() {
  // An empty range fails only if the kernel does not know the advice.
  // NOLINTNEXTLINE(performance-no-int-to-ptr): bionic declares that the address is not null.
  if (madvise(reinterpret_cast<void*>(page_size()), 0, madv_collapse) != 0) return 0;
  bool denied = false;
  read_lines("/sys/kernel/mm/transparent_hugepage/shmem_enabled", [&](const char* line) {
    denied = std::strstr(line, "[deny]") != nullptr;
    return false;
  });
  // What one page of 8-byte entries maps, for a sandbox that hides /sys.
  std::uint64_t size = page_size() * (page_size() / 8);
  read_lines("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size", [&](const char* line) {
    size = std::strtoull(line, nullptr, 10);
    return false;
  });
  return denied || !std::has_single_bit(size) ? 0 : size;
}

struct PageState {
  bool committed = false;
  bool plain = false;
};

PageState state_of(const Memory& memfd) {
  struct stat status{};
  if (fstat(memfd.fd(), &status) != 0) return {.plain = true};
  return {.committed = status.st_blocks * 512 >= status.st_size,
          .plain = (status.st_mode & plain_pages_mark) != 0};
}

/// Commits `size` bytes in huge pages, or leaves some of them in plain pages or none.
bool collapse(std::byte* start, std::uint64_t size) {
  // The kernel collapses no range that is all hole.
  for (std::uint64_t at = 0; at < size; at += huge_page_size()) {
    if (madvise(start + at, page_size(), madv_populate_read) != 0) return false;
  }
  // EAGAIN: a page was locked or in use for a moment.
  for (int tries = 0; tries < 3; ++tries) {
    if (madvise(start, static_cast<std::size_t>(size), madv_collapse) == 0) return true;
    if (errno != EAGAIN) break;
  }
  return false;
}

}  // namespace

std::uint64_t huge_page_size() {
  static const std::uint64_t size = find_huge_page_size();
  return size;
}

bool holds_huge_page(std::uint64_t size) {
  return size >= mib && huge_page_size() != 0 && size >= huge_page_size();
}

std::uint64_t round_to_huge_pages(std::uint64_t size) {
  if (size < mib) return size;
  const std::uint64_t rounded = round_up(size, huge_page_size());
  return rounded - size <= size / 16 ? rounded : size;
}

Result<> forbid_huge_pages(const Memory& memfd) {
  if (!holds_huge_page(memfd.size()) || fchmod(memfd.fd(), 0600 | plain_pages_mark) == 0) return {};
  return fail_errno("cannot mark a memfd for small pages");
}

std::uint64_t commit_huge_pages(const Memory& memfd) {
  if (!holds_huge_page(memfd.size()) || memfd.segments().size() != 1) return 0;
  const PageState state = state_of(memfd);
  if (state.committed) return 0;
  const auto mapping = map_with_huge_pages(memfd, {});
  if (!mapping) return 0;
  if (state.plain) {
    // Where `shmem_enabled` is `always`, only a fault through this mapping gets plain pages.
    madvise(mapping->data(), static_cast<std::size_t>(memfd.size()), madv_populate_read);
    return 0;
  }
  static StallBudget budget;
  // In steps, since one call cannot be stopped. They grow, since each call also has a fixed cost.
  const std::uint64_t whole = memfd.size() / huge_page_size() * huge_page_size();
  const std::uint64_t longest_step = std::max(8 * mib, huge_page_size());
  std::uint64_t done = 0;
  while (done < whole && !budget.spent()) {
    const std::uint64_t step = std::min({done + huge_page_size(), longest_step, whole - done});
    if (budget.charge([&] { return collapse(mapping->data() + done, step) ? step : 0; }) == 0)
      break;
    done += step;
  }
  return done;
}

Result<Mapping> map_with_huge_pages(const Memory& memfd, Mapping::Options options) {
  if (!holds_huge_page(memfd.size())) return Mapping::of_segments(memfd, options);
  // Populating would otherwise commit plain pages.
  if (options.populate) commit_huge_pages(memfd);
  const bool plain = state_of(memfd).plain;
  if (!plain)
    options.alignment = std::max(options.alignment, static_cast<std::size_t>(huge_page_size()));
  TH_ASSIGN(Mapping mapping, Mapping::of_segments(memfd, options));
  if (plain) madvise(mapping.data(), static_cast<std::size_t>(memfd.size()), MADV_NOHUGEPAGE);
  return mapping;
}

std::uint64_t measure_huge_bytes(const Memory& memfd) {
  // Reading a hole would commit a page on this process's account.
  if (!holds_huge_page(memfd.size()) || !state_of(memfd).committed) return 0;
  const auto mapping =
      Mapping::of_segments(memfd, {.alignment = static_cast<std::size_t>(huge_page_size())});
  if (!mapping) return 0;
  // The kernel tells the size only of pages that are mapped.
  for (std::uint64_t at = 0; at + huge_page_size() <= memfd.size(); at += huge_page_size()) {
    madvise(mapping->data() + at, page_size(), madv_populate_read);
  }
  const auto ours = reinterpret_cast<std::uintptr_t>(mapping->data());
  constexpr std::string_view label = "ShmemPmdMapped:";
  bool found = false;
  std::uint64_t kib = 0;
  read_lines("/proc/self/smaps", [&](const char* line) {
    char* end = nullptr;
    found = found || (std::strtoull(line, &end, 16) == ours && *end == '-');
    if (!found || !std::string_view(line).starts_with(label)) return true;
    kib = std::strtoull(line + label.size(), nullptr, 10);
    return false;
  });
  return kib * 1024;
}

}  // namespace tensorheap
