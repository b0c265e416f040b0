#pragma once

#include "support/command.hpp"
#include "tensorheap/client.hpp"

namespace tensorheap::cli {

/// Connects as "tensorheap COMMAND", without a reuse cache. It does not wait for a daemon to
/// appear.
[[nodiscard]] Result<Client> connect_client(const Context& context, std::string_view command);

}  // namespace tensorheap::cli
