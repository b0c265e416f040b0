// Checks of what many requests have in common: names and requirements.
#pragma once

#include "layout/fit.hpp"
#include "ledger/ledger.hpp"

namespace tensorheap::daemon {

inline constexpr std::size_t max_name_bytes = 255;

/// `what` is like "a buffer's name".
[[nodiscard]] Result<> check_name(const std::string& name, std::string_view what);
/// For streams and kept buffers, whose names are looked up beside ids.
[[nodiscard]] Result<> check_public_name(const std::string& name, std::string_view what);

/// The client's own needs, as the party `who`, and those of each device that it names.
[[nodiscard]] Result<std::vector<Party>> parties_of(const Ledger& ledger, const std::string& who,
                                                    const v1::Requirements& requirements);

}  // namespace tensorheap::daemon
