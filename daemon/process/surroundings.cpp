#include "process/surroundings.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "text/text.hpp"

namespace tensorheap::daemon {
namespace {

rlimit limit_on(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit;
}

}  // namespace

void prepare_process() {
  // A peer that is gone, a memfd beyond `ulimit -f`, and a log line from a background job.
  for (const int number : {SIGPIPE, SIGXFSZ, SIGTTOU}) std::signal(number, SIG_IGN);
  // If this were ignored, the parent would never learn that the serving process has died.
  std::signal(SIGCHLD, SIG_DFL);
  for (const int resource : {RLIMIT_NOFILE, RLIMIT_CPU}) {
    rlimit limit = limit_on(resource);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
  }
  // Otherwise a buffer could take the place of standard error, and be logged into.
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
}

std::vector<std::string> limit_warnings() {
  std::vector<std::string> warnings;
  if (const rlim_t bytes = limit_on(RLIMIT_FSIZE).rlim_cur; bytes != RLIM_INFINITY) {
    warnings.push_back(concat("the limit on file size (ulimit -f) is ", human_size(bytes),
                              ", so no buffer of host or udmabuf can be larger"));
  }
  if (const rlim_t seconds = limit_on(RLIMIT_CPU).rlim_cur; seconds != RLIM_INFINITY) {
    warnings.push_back(concat("the limit on CPU time (ulimit -t) is ", seconds,
                              " s, after which the kernel kills the daemon"));
  }
  return warnings;
}

}  // namespace tensorheap::daemon
