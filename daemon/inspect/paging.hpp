#pragma once

#include <optional>
#include <utility>

#include "tensorheap/v1/inspector.pb.h"

namespace tensorheap::daemon {

inline constexpr std::size_t max_page_bytes = 1 << 20;

/// Lists the entries of `table` that `describe_one` gives, from the request's page on. It returns
/// the token of the next page.
template <typename Table, typename Entry, typename Describe>
std::uint64_t fill_page(const Table& table, const v1::ListRequest& request,
                        google::protobuf::RepeatedPtrField<Entry>& page, Describe describe_one) {
  std::size_t bytes = 0;
  for (auto at = table.lower_bound(request.page_token()); at != table.end(); ++at) {
    std::optional<Entry> entry = describe_one(at->second);
    if (!entry) continue;
    bytes += entry->ByteSizeLong() + 8;
    if (!page.empty() &&
        (bytes > max_page_bytes || std::cmp_equal(page.size(), request.page_size()))) {
      return at->first;
    }
    page.Add(std::move(*entry));
  }
  return 0;
}

}  // namespace tensorheap::daemon
