// Users and groups, by name or number.
#pragma once

#include <string>

#include "config/config.hpp"
#include "config/document.hpp"

namespace tensorheap::daemon {

[[nodiscard]] Result<uid_t> find_user(const std::string& name);
[[nodiscard]] Result<gid_t> find_group(const std::string& name);

/// Reads a list of "user", "@group", "*" and user ids.
[[nodiscard]] Result<Principals> read_principals(const Setting& setting);

}  // namespace tensorheap::daemon
