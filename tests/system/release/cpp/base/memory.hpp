// See deadline.hpp.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tensorheap/result.hpp"
#include "tensorheap/unique_fd.hpp"

namespace tensorheap::testing {

/// Its size is sealed.
inline Result<UniqueFd> create_memfd(const char* name, off_t size) {
  UniqueFd fd(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (ftruncate(fd.get(), size) != 0 ||
      fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
    return tl::unexpected(Error{Code::exhausted, "cannot create a memfd"});
  }
  return fd;
}

}  // namespace tensorheap::testing
