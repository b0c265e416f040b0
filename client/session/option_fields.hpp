// The plain fields of PublishOptions and SubscribeOptions. The request to the daemon, C and Python
// all walk these tables. Needs, layouts and a given pool are handled apart in each.
#pragma once

#include <array>

#include "layout/fields.hpp"

namespace tensorheap::detail {

inline constexpr auto lossless_names =
    std::to_array<std::string_view>({"same_user", "anyone", "nobody"});
inline constexpr auto policy_names = std::to_array<std::string_view>({"latest", "lossless"});
inline constexpr auto wait_names = std::to_array<std::string_view>({"auto", "spin", "sleep"});

/// Those that are also in PublishRequest.
inline constexpr std::tuple publish_request_fields{
    TH_FIELD(hold, NumberField{}),
    TH_FIELD(lossless, ChoiceField{"lossless", lossless_names}),
    TH_FIELD(forward_only, FlagField{}),
    TH_FIELD(shared, FlagField{}),
    TH_FIELD(retain, NumberField{}),
};

/// Those that are also in SubscribeRequest.
inline constexpr std::tuple subscribe_request_fields{
    TH_FIELD(policy, ChoiceField{"policy", policy_names}),
    TH_FIELD(depth, NumberField{}),
    TH_FIELD(hold, NumberField{}),
};

/// Both structs have it, and the daemon is not told.
inline constexpr std::tuple wait_field{TH_FIELD(wait, ChoiceField{"way to wait", wait_names})};

inline constexpr auto publish_fields = std::tuple_cat(publish_request_fields, wait_field);
inline constexpr auto subscribe_fields = std::tuple_cat(subscribe_request_fields, wait_field);

}  // namespace tensorheap::detail
