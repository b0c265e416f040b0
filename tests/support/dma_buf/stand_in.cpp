#include "stand_in.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/dma-buf.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstdlib>
#include <string>

namespace {

std::atomic<int> ends_to_fail = 0;
std::atomic<int> end_error = 0;
std::atomic<int> syncs = 0;

/// The mark is the sticky bit, which every process that gets the fd can see.
bool is_marked(int fd) {
  struct stat status{};
  return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && (status.st_mode & S_ISVTX) != 0;
}

template <typename Function>
Function* real(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

int fail_with(int error) {
  errno = error;
  return -1;
}

}  // namespace

// NOLINTBEGIN(cert-dcl50-cpp,readability-inconsistent-declaration-parameter-name): libc's.
extern "C" int fcntl(int fd, int command, ...) {
  va_list rest;
  va_start(rest, command);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  if (command == F_GET_SEALS && is_marked(fd)) return fail_with(EINVAL);
  return real<int(int, int, ...)>("fcntl")(fd, command, argument);
}

extern "C" int fstatfs(int fd, struct statfs* file_system) noexcept {
  const int status = real<int(int, struct statfs*)>("fstatfs")(fd, file_system);
  if (status == 0 && is_marked(fd)) file_system->f_type = DMA_BUF_MAGIC;
  return status;
}

extern "C" int ioctl(int fd, unsigned long request, ...) noexcept {
  va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  if (request != DMA_BUF_IOCTL_SYNC || !is_marked(fd)) {
    return real<int(int, unsigned long, ...)>("ioctl")(fd, request, argument);
  }
  const bool ends = (static_cast<dma_buf_sync*>(argument)->flags & DMA_BUF_SYNC_END) != 0;
  if (ends && ends_to_fail > 0) {
    --ends_to_fail;
    return fail_with(end_error);
  }
  syncs += ends ? -1 : 1;
  return 0;
}
// NOLINTEND(cert-dcl50-cpp,readability-inconsistent-declaration-parameter-name)

namespace tensorheap::testing::dma_buf_stand_in {

int create(std::size_t size) {
  const int fd = memfd_create("stand-in", MFD_CLOEXEC);
  if (ftruncate(fd, static_cast<off_t>(size)) != 0 || fchmod(fd, S_ISVTX | 0600) != 0) std::abort();
  return fd;
}

void fail_sync_ends(int count, int error) {
  end_error = error;
  ends_to_fail = count;
}

int open_syncs() { return syncs; }

void preload_in_daemons() {
  Dl_info library{};
  dladdr(&syncs, &library);
  setenv("LD_PRELOAD", library.dli_fname, 1);
  // AddressSanitizer otherwise insists on being the first library.
  const char* options = std::getenv("ASAN_OPTIONS");
  const std::string given = options != nullptr ? options : "";
  setenv("ASAN_OPTIONS", (given + ":verify_asan_link_order=0").c_str(), 1);
}

}  // namespace tensorheap::testing::dma_buf_stand_in
