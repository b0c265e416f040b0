// The C structs as their C++ counterparts. Null options give the defaults.
#pragma once

#include "handles.hpp"

namespace tensorheap::c {

[[nodiscard]] Result<Layout> from_c(const tensorheap_layout* layout);
/// It borrows from `layout`.
[[nodiscard]] tensorheap_layout to_c(const Layout& layout);

[[nodiscard]] Result<ClientOptions> from_c(const tensorheap_client_options* given);
[[nodiscard]] Result<AllocateOptions> from_c(const tensorheap_allocate_options* given);
[[nodiscard]] Result<ImportOptions> from_c(const tensorheap_import_options* given);
[[nodiscard]] Result<ShareOptions> from_c(const tensorheap_share_options* given);
[[nodiscard]] Result<PublishOptions> from_c(const tensorheap_publish_options* given);
[[nodiscard]] Result<SubscribeOptions> from_c(const tensorheap_subscribe_options* given);
[[nodiscard]] Result<ServeOptions> from_c(const tensorheap_serve_options* given);
[[nodiscard]] Result<CallerOptions> from_c(const tensorheap_caller_options* given);
[[nodiscard]] Result<SendOptions> from_c(const tensorheap_send_options* given);

// These borrow from their arguments.
[[nodiscard]] Result<CallArgument> from_c(tensorheap_call_argument argument);
[[nodiscard]] Result<std::span<const std::uint64_t>> shape_from_c(const uint64_t* shape,
                                                                  size_t rank);
[[nodiscard]] Result<std::vector<Array>> arrays_from_c(const tensorheap_array* arrays,
                                                       size_t count);

}  // namespace tensorheap::c
