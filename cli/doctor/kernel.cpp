// docs/board.md lists what each version of Linux adds.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <charconv>
#include <compare>

#include "doctor/checks.hpp"
#include "tensorheap/unique_fd.hpp"
#include "text/text.hpp"

namespace tensorheap::cli {
namespace {

struct KernelVersion {
  unsigned series = 0;
  unsigned number = 0;

  auto operator<=>(const KernelVersion&) const = default;
  [[nodiscard]] std::string text() const { return concat("Linux ", series, '.', number); }
};

/// It brought pidfd_open, and dma-bufs that fstat can recognise.
constexpr KernelVersion oldest_kernel{5, 3};
/// Before it, only root can give up being a DRM card's master.
constexpr KernelVersion drops_drm_master{5, 8};

std::string kernel_release() {
  utsname names{};
  uname(&names);
  return names.release;
}

KernelVersion version_of(const std::string& release) {
  KernelVersion version;
  const char* last = release.data() + release.size();
  const char* dot = std::from_chars(release.data(), last, version.series).ptr;
  if (dot != last) std::from_chars(dot + 1, last, version.number);
  return version;
}

/// Found by trying, since vendors add calls to old kernels and sandboxes hide them in new ones.
std::vector<std::string> missing_calls() {
  std::vector<std::string> missing;
  const auto is_missing = [] { return errno == ENOSYS || errno == EINVAL || errno == EPERM; };
  const UniqueFd process(static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0)));
  if (!process && is_missing()) missing.emplace_back("pidfd_open");
  const UniqueFd memory(memfd_create("th:doctor", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory) {
    if (is_missing()) missing.emplace_back("memfd_create");
  } else if (fcntl(memory.get(), F_ADD_SEALS, F_SEAL_FUTURE_WRITE) != 0 && is_missing()) {
    missing.emplace_back("F_SEAL_FUTURE_WRITE");
  }
  return missing;
}

}  // namespace

Check check_kernel() {
  const std::string release = kernel_release();
  const std::vector<std::string> missing = missing_calls();
  if (version_of(release) >= oldest_kernel) {
    if (missing.empty()) {
      return {Verdict::ok, "kernel",
              concat("Linux ", release, "; the oldest that serves is ", oldest_kernel.text())};
    }
    return {Verdict::warning, "kernel", concat("Linux ", release, " refuses ", join(missing)),
            "Allow that in the seccomp filter of this container or sandbox, and of the daemon's"};
  }
  const std::string too_old = concat("Linux ", release, " is older than ", oldest_kernel.text());
  const std::string fix = concat("Use ", oldest_kernel.text(), " or later");
  if (!missing.empty()) {
    return {Verdict::error, "kernel", concat(too_old, ", and lacks ", join(missing)), fix};
  }
  return {Verdict::warning, "kernel",
          too_old + ". It has the calls that host memory needs, but dma-bufs may not work", fix};
}

void check_drm_master(const v1::HeapEntry& heap, const v1::Status& status, Checks& checks) {
  if (!heap.name().starts_with("drm:") || !heap.unusable().empty() || status.uid() == 0 ||
      version_of(kernel_release()) >= drops_drm_master) {
    return;
  }
  checks.push_back({Verdict::warning, "master of " + heap.name(),
                    concat("before ", drops_drm_master.text(),
                           ", a daemon that opens the card first keeps a compositor from starting"),
                    concat("Start the compositor first, or set `enabled = false` under [heaps.",
                           quote(heap.name()), "] in the configuration")});
}

}  // namespace tensorheap::cli
