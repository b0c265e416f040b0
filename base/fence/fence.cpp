#include "fence/fence.hpp"

#include <linux/sync_file.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "error/fail.hpp"
#include "memory/memory.hpp"

namespace tensorheap {

Result<bool> Fence::check(int fd) {
  // What the kernel answers for a file that has no poll method.
  constexpr short always_ready = POLLIN | POLLOUT | POLLRDNORM | POLLWRNORM;
  pollfd one{fd, always_ready, 0};
  while (poll(&one, 1, 0) < 0) {
    if (errno != EINTR) return fail_errno("cannot poll the fence");
  }
  if (fd < 0 || (one.revents & POLLNVAL) != 0) {
    return fail(Code::invalid_argument, "the fence, fd ", fd, ", is not open");
  }
  if (struct stat status{};
      one.revents == always_ready &&
      (fstat(fd, &status) != 0 || (!S_ISSOCK(status.st_mode) && !S_ISFIFO(status.st_mode)))) {
    return fail(Code::invalid_argument, "the fence, fd ", fd,
                ", cannot be waited for. Pass a sync_file or an eventfd");
  }
  return (one.revents & (POLLIN | POLLHUP | POLLERR)) != 0;
}

int Fence::failure_of(int fd) {
  sync_file_info info{};
  return ioctl(fd, SYNC_IOC_FILE_INFO, &info) == 0 && info.status < 0 ? -info.status : 0;
}

Result<Fence> Fence::adopt(UniqueFd fd) {
  TH_ASSIGN(const bool signalled, check(fd.get()));
  return Fence(std::move(fd), signalled);
}

Result<Fence> Fence::copy_of(int fd) { return duplicate(fd).and_then(adopt); }

bool Fence::signalled() {
  pollfd one{fd(), POLLIN, 0};
  signalled_ = signalled_ || poll(&one, 1, 0) > 0;
  return signalled_;
}

}  // namespace tensorheap
