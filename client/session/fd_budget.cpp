#include "session/fd_budget.hpp"

#include <dirent.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <limits>

#include "link/abi.hpp"

namespace tensorheap::detail {
namespace {

/// How many fences anyone may keep open, however short the process is of descriptors.
constexpr std::size_t a_few_fences = 2;

struct FdCounts {
  std::atomic<pid_t> pid = 0;
  std::atomic<std::int64_t> of_streams = 0;
  std::atomic<std::int64_t> spare = 0;
  std::atomic<std::int64_t> promised = 0;
  std::atomic<std::int64_t> borrowed_by_fences = 0;
  /// As of the last count: all that is not open for something other than streams.
  std::atomic<std::int64_t> left = 0;
  std::atomic<bool> unread_refused = false;
};

FdCounts& fd_counts() {
  static FdCounts counts;
  // To a forked child, its parent's streams are just open files.
  if (const pid_t self = getpid(); counts.pid != self) {
    counts.of_streams = 0;
    counts.spare = 0;
    counts.promised = 0;
    counts.borrowed_by_fences = 0;
    counts.pid = self;
  }
  return counts;
}

std::int64_t fd_limit() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return static_cast<std::int64_t>(std::min<rlim_t>(files.rlim_cur, 1 << 30));
}

std::uint32_t buffers(std::int64_t count) {
  return static_cast<std::uint32_t>(std::clamp<std::int64_t>(count, 0, abi::max_slots));
}

std::int64_t open_fds(std::int64_t limit) {
  DIR* folder = opendir("/proc/self/fd");
  if (folder == nullptr) return errno == EMFILE ? limit : 0;
  // Not ".", ".." or the folder's own.
  std::int64_t count = -3;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has this folder.
  while (readdir(folder) != nullptr) ++count;
  closedir(folder);
  return count;
}

}  // namespace

StreamFds::StreamFds(std::int64_t count) : count_(count) {
  if (count_ != 0) fd_counts().of_streams += count_;
}

StreamFds::~StreamFds() {
  if (count_ != 0) fd_counts().of_streams -= count_;
}

FenceFd::FenceFd(std::size_t pending) : borrowed_(pending >= a_few_fences) {
  if (borrowed_) ++fd_counts().borrowed_by_fences;
}

FenceFd::~FenceFd() {
  if (borrowed_) --fd_counts().borrowed_by_fences;
}

bool fences_have_borrowed_fds() { return fd_counts().borrowed_by_fences > 0; }

// A quarter of what is left, so that later links get some too.
SpareFds::SpareFds() : count_(buffers((fd_counts().left / 16 - fd_counts().spare) / 4)) {
  fd_counts().spare += count_;
}

SpareFds::~SpareFds() { fd_counts().spare -= count_; }

PromisedFds::PromisedFds(std::uint32_t count) : count_(count) { fd_counts().promised += count_; }
PromisedFds::~PromisedFds() { fd_counts().promised -= count_; }

bool has_room_for_fence(std::size_t pending) {
  if (pending < a_few_fences) return true;
  const FdCounts& counts = fd_counts();
  return counts.of_streams + counts.promised < counts.left - counts.left / 16;
}

std::uint32_t buffers_for_ended_links() { return buffers(fd_counts().left / 32); }

std::uint32_t fds_for_streams() {
  const std::int64_t limit = fd_limit();
  const std::int64_t others = std::max<std::int64_t>(open_fds(limit) - fd_counts().of_streams, 0);
  const std::int64_t left = std::max<std::int64_t>(limit - others, 0);
  // A sixteenth is for spare buffers, and as much for fences, waits and what the program opens
  // next.
  fd_counts().left = left;
  return static_cast<std::uint32_t>(left - left / 8);
}

std::uint32_t largest_pool() {
  // Two descriptors each, with an eighth of the limit left for the rest of the process.
  return std::max(buffers(fd_limit() / 16 * 7), 1U);
}

std::uint64_t unread_fds_for_streams() {
  // Root is exempt, unless it lacks the capability, as in a container.
  if (geteuid() == 0 && !fd_counts().unread_refused) return std::numeric_limits<int>::max();
  // The rest is for the daemon, for returned fences, and for the user's other programs.
  return fd_limit() / 8 * 5;
}

void note_unread_fds_refused() { fd_counts().unread_refused = true; }

}  // namespace tensorheap::detail
