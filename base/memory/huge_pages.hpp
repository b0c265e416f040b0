// Huge pages for memfds. One of them costs a fraction of what its 512 plain pages do to zero, map
// and free. Most systems give shared memory none (`shmem_enabled` is `never`), but MADV_COLLAPSE
// (Linux 6.1) asks for them whatever that says, and needs no privilege.
#pragma once

#include <cstdint>

#include "memory/mapping.hpp"

namespace tensorheap {

/// 2 MiB where pages are 4 KiB. 0 if the kernel cannot give any to a memfd.
[[nodiscard]] std::uint64_t huge_page_size();

/// Whether `size` has room for a huge page. It makes no system call for a small one.
[[nodiscard]] bool holds_huge_page(std::uint64_t size);

/// `size` in whole huge pages if that adds at most a sixteenth, and otherwise `size`.
[[nodiscard]] std::uint64_t round_to_huge_pages(std::uint64_t size);

/// Keeps a new memfd in plain pages, whichever process commits them.
[[nodiscard]] Result<> forbid_huge_pages(const Memory& memfd);

/// Commits what it quickly can of a new memfd in huge pages, on this process's account, and returns
/// how many bytes that is. The caller commits the rest. A read-only fd will do.
std::uint64_t commit_huge_pages(const Memory& memfd);

/// Maps a memfd so that its huge pages are used as such.
[[nodiscard]] Result<Mapping> map_with_huge_pages(const Memory& memfd, Mapping::Options options);

/// How many bytes of a memfd the kernel has in huge pages now. Too slow for a data path.
[[nodiscard]] std::uint64_t measure_huge_bytes(const Memory& memfd);

}  // namespace tensorheap
