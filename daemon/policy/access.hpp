// Who may do what, by kernel-reported uid and groups.
#pragma once

#include <string>

#include "config/config.hpp"
#include "ledger/state.pb.h"

namespace tensorheap::daemon {

using state::Credentials;

[[nodiscard]] bool is_operator(const Config& config, const Credentials& who);
[[nodiscard]] bool may_inspect_all(const Config& config, const Credentials& who);
[[nodiscard]] bool may_inspect(const Config& config, const Credentials& who, uid_t owner);
[[nodiscard]] bool may_read_contents(const Config& config, const Credentials& who, uid_t owner);
[[nodiscard]] bool may_use_heap(const Config& config, const Credentials& who,
                                const std::string& heap);
/// For streams and kept buffers alike.
[[nodiscard]] bool may_publish(const Config& config, const Credentials& who,
                               const std::string& name);
[[nodiscard]] bool may_subscribe(const Config& config, const Credentials& who,
                                 const std::string& name, uid_t owner);

}  // namespace tensorheap::daemon
