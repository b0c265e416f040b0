// The ledger as one caller may see it. Nothing here touches a hand-off's cache lines for writing.
#pragma once

#include "ledger/ledger.hpp"

namespace tensorheap::daemon {

struct Viewer {
  Ledger& ledger;
  const state::Credentials& who;

  [[nodiscard]] bool sees(uid_t uid) const;
  /// Only the uid, for a client that the viewer may not inspect.
  [[nodiscard]] v1::Process process(Id client, uid_t uid) const;
};

[[nodiscard]] v1::HeapList list_heaps(const Viewer& viewer);
[[nodiscard]] v1::BufferList list_buffers(const Viewer& viewer, const v1::ListRequest& request);
[[nodiscard]] Result<v1::BufferDetail> get_buffer(const Viewer& viewer,
                                                  const v1::GetBufferRequest& request);
[[nodiscard]] v1::ClientList list_clients(const Viewer& viewer, const v1::ListRequest& request);
[[nodiscard]] v1::StreamList list_streams(const Viewer& viewer, const v1::ListRequest& request);
[[nodiscard]] v1::PatternList list_patterns(const Viewer& viewer, const v1::ListRequest& request);
[[nodiscard]] v1::ServiceList list_services(const Viewer& viewer, const v1::ListRequest& request);

}  // namespace tensorheap::daemon
