// The memfd that the daemon shares with one client. A daemon before revision 1, or one under a low
// limit on file size, makes it shorter, and the client then does without the later parts.
#pragma once

#include "error/fail.hpp"
#include "link/abi.hpp"
#include "memory/mapping.hpp"

namespace tensorheap {

/// Maps all the parts that it has.
[[nodiscard]] inline Result<Mapping> map_whole_page(int fd) {
  Result<Mapping> mapping;
  for (const std::size_t size : abi::page_sizes) {
    mapping = Mapping::of_control(fd, size);
    if (mapping || mapping.error().code != Code::protocol) break;
  }
  return mapping;
}

/// Null if the page is too short.
[[nodiscard]] inline abi::NoticeRing* notices_in(const Mapping& page) {
  if (page.size() < abi::page_times_offset) return nullptr;
  return reinterpret_cast<abi::NoticeRing*>(page.data() + sizeof(abi::ClientPage));
}

/// Likewise.
[[nodiscard]] inline abi::PublisherTimes* times_in(const Mapping& page, std::uint32_t slot) {
  if (page.size() < abi::page_sizes[0]) return nullptr;
  return &reinterpret_cast<abi::PageTimes*>(page.data() + abi::page_times_offset)->at(slot);
}

}  // namespace tensorheap
