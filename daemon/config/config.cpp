// What each key of the configuration means. docs/configuration.md is the reference.
#include "config/config.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

#include "config/document.hpp"
#include "config/principals.hpp"
#include "heaps/names.hpp"
#include "layout/checked.hpp"
#include "layout/fit.hpp"
#include "layout/need_fields.hpp"

namespace tensorheap::daemon {
namespace {

using Reader = Setting::Reader;

constexpr std::size_t max_config_size = 256 * 1024;
constexpr std::uint32_t max_reserved_buffers = 1024;

/// A reader that stores what `read` makes of the setting.
template <typename Target, typename Read>
Reader into(Target& target, Read read) {
  return [&target, read = std::move(read)](const Setting& setting) -> Result<> {
    TH_ASSIGN(auto value, std::invoke(read, setting));
    target = static_cast<Target>(std::move(value));
    return {};
  };
}

Reader flag(auto& target) { return into(target, &Setting::boolean); }

Reader count(auto& target, std::uint64_t most) {
  return into(target, [most](const Setting& setting) { return setting.number(most); });
}

Reader bytes(auto& target, std::uint64_t most) {
  return into(target, [most](const Setting& setting) { return setting.size(most); });
}

Reader one_of(auto& target, const std::vector<std::string_view>& choices) {
  return into(target, [choices](const Setting& setting) { return setting.choice(choices); });
}

Reader field_reader(bool& target, const FlagField& /*type*/) { return flag(target); }

template <typename Number>
Reader field_reader(Number& target, const NumberField& type) {
  constexpr Number most = std::numeric_limits<Number>::max();
  return type.in_bytes ? bytes(target, most) : count(target, most);
}

Reader field_reader(auto& target, const ChoiceField& type) {
  return one_of(target, {type.names.begin(), type.names.end()});
}

Reader fields(const std::vector<Setting::Field>& known) {
  return [known](const Setting& setting) { return setting.read_fields(known); };
}

Reader each_entry(const Reader& read) {
  return [read](const Setting& setting) { return setting.each_entry(read); };
}

Reader each_element(const Reader& read) {
  return [read](const Setting& setting) { return setting.each_element(read); };
}

Reader or_unlimited(std::uint64_t& target, const Reader& read) {
  return [&target, read](const Setting& setting) -> Result<> {
    if (to_lower(setting.text().value_or("")) != "unlimited") return read(setting);
    target = unlimited;
    return {};
  };
}

enum class QuotaOf { heap, client, user };

Reader quota_reader(Quota& quota, QuotaOf subject) {
  const auto counted = [](std::uint64_t& most) {
    return or_unlimited(most, count(most, unlimited));
  };
  std::vector<Setting::Field> known = {
      {"bytes", or_unlimited(quota.bytes, bytes(quota.bytes, unlimited))},
      {"buffers", counted(quota.buffers)}};
  if (subject != QuotaOf::heap) known.push_back({"streams", counted(quota.streams)});
  if (subject == QuotaOf::user) known.push_back({"connections", counted(quota.connections)});
  return fields(known);
}

Result<> add_reserve(const Setting& setting, std::vector<heaps::Reserve>& reserves) {
  heaps::Reserve reserve{.count = 1};
  TH_TRY(setting.read_fields({{"size", bytes(reserve.size, max_buffer_size)},
                              {"count", count(reserve.count, max_reserved_buffers)}}));
  if (reserve.size == 0) return setting.error("a reserve needs a size above 0");
  reserves.push_back(reserve);
  return {};
}

Result<> add_guarantee(const Setting& setting, std::map<uid_t, std::uint64_t>& guarantees) {
  TH_ASSIGN(const uid_t user, setting.locate(find_user(setting.key())));
  if (guarantees.contains(user)) return setting.error("this user is given twice");
  return bytes(guarantees[user], unlimited)(setting);
}

Result<> check_against_limit(const Setting& setting, const HeapConfig& heap) {
  std::uint64_t guaranteed = 0;
  for (const auto& [user, share] : heap.guarantees) guaranteed = saturating_add(guaranteed, share);
  std::uint64_t reserved = 0;
  for (const auto& [size, number] : heap.description.reserves) {
    reserved = saturating_add(reserved, size * number);
  }
  if (std::max(guaranteed, reserved) <= heap.limit.value_or(unlimited)) return {};
  return setting.error(concat(guaranteed > reserved ? "guarantees" : "reserves", " add up to ",
                              human_size(std::max(guaranteed, reserved)), ", but the limit is ",
                              human_size(*heap.limit)));
}

Result<> add_heap(const Setting& setting, Config& config) {
  const std::string& name = setting.key();
  TH_TRY(setting.locate(heaps::check_name(name)));
  HeapConfig& heap = config.heaps[name];
  heaps::Description& description = heap.description;
  TH_TRY(setting.read_fields({
      {"enabled", flag(description.enabled)},
      {"limit", bytes(heap.limit, unlimited)},
      {"contiguous", flag(description.contiguous)},
      {"below_4gib", flag(description.below_4gib)},
      {"cached", flag(description.cached)},
      {"cost", count(description.cost, 1'000'000)},
      {"users", into(heap.users, read_principals)},
      {"per_client", quota_reader(heap.per_client, QuotaOf::heap)},
      {"per_user", quota_reader(heap.per_user, QuotaOf::heap)},
      {"guarantees", each_entry([&](auto& one) { return add_guarantee(one, heap.guarantees); })},
      {"reserves", each_element([&](auto& one) { return add_reserve(one, description.reserves); })},
  }));
  if (!description.reserves.empty()) TH_TRY(setting.locate(heaps::check_takes_reserves(name)));
  return check_against_limit(setting, heap);
}

Result<> add_device(const Setting& setting, Config& config) {
  if (setting.key().empty()) return setting.error("a device needs a name");
  Needs& needs = config.devices[setting.key()];
  const auto add_heap_name = [&](const Setting& one) -> Result<> {
    TH_ASSIGN(needs.heaps.emplace_back(), one.text());
    return one.locate(heaps::check_name(needs.heaps.back()));
  };
  std::vector<Setting::Field> known = {{"heaps", each_element(add_heap_name)}};
  for_each_field(need_fields, [&](const auto& field) {
    known.push_back({field.name, field_reader(field.in(needs), field.type)});
  });
  // Checked after each key, so that an error points at the line that caused it.
  for (Setting::Field& field : known) {
    field.read = [&needs, read = field.read](const Setting& one) -> Result<> {
      TH_TRY(read(one));
      return one.locate(check_needs(needs));
    };
  }
  return setting.read_fields(known);
}

Result<> add_user_quota(const Setting& setting, Config& config) {
  TH_ASSIGN(const uid_t user, setting.locate(find_user(setting.key())));
  const auto [entry, added] = config.users.emplace(user, config.per_user);
  if (!added) return setting.error("this user is given twice");
  return quota_reader(entry->second, QuotaOf::user)(setting);
}

Result<> read_quotas(const Setting& setting, Config& config) {
  // Read last, because a user's quota starts from `per_user`.
  std::vector<Setting> users;
  const auto postpone = [&](const Setting& one) -> Result<> {
    users.push_back(one);
    return {};
  };
  TH_TRY(setting.read_fields({{"per_client", quota_reader(config.per_client, QuotaOf::client)},
                              {"per_user", quota_reader(config.per_user, QuotaOf::user)},
                              {"users", each_entry(postpone)}}));
  for (const Setting& user : users) TH_TRY(add_user_quota(user, config));
  return {};
}

Result<> add_name_rule(const Setting& setting, Config& config) {
  NameRule& rule = config.names.emplace_back();
  TH_TRY(setting.read_fields({{"pattern", into(rule.pattern, &Setting::text)},
                              {"publish", into(rule.publish, read_principals)},
                              {"subscribe", into(rule.subscribe, read_principals)}}));
  if (rule.pattern.empty()) return setting.error("a rule needs a pattern, such as \"camera/*\"");
  return {};
}

Result<std::string> read_address(const Setting& setting) {
  TH_ASSIGN(std::string address, setting.text());
  if (address.empty()) return address;
  const std::size_t colon = address.rfind(':');
  const char* last = address.data() + address.size();
  std::uint16_t port = 0;
  if (colon != std::string::npos && colon > 0) {
    const auto [end, error] = std::from_chars(address.data() + colon + 1, last, port);
    if (error == std::errc() && end == last) return address;
  }
  return setting.error(concat(quote(address), " is not host:port, such as \"127.0.0.1:9464\""));
}

Result<std::string_view> read_log_level(const Setting& setting) {
  const std::vector<std::string_view> levels = {"debug", "info", "warning", "error"};
  TH_ASSIGN(const std::size_t index, setting.choice(levels));
  return levels[index];
}

}  // namespace

Config default_config() {
  Config config;
  if (const auto group = find_group("tensorheap-operators")) config.operators.groups = {*group};
  return config;
}

Result<Config> parse_config(std::string_view text, const std::string& file) {
  if (text.size() > max_config_size) {
    return fail(Code::bad_file, printable(file), ": a configuration is at most ",
                human_size(max_config_size));
  }
  Config config = default_config();
  const Reader top = fields({
      {"log_level", into(config.log_level, read_log_level)},
      {"metrics_address", into(config.metrics_address, read_address)},
      {"heaps", each_entry([&](auto& one) { return add_heap(one, config); })},
      {"devices", each_entry([&](auto& one) { return add_device(one, config); })},
      {"quotas", [&](auto& quotas) { return read_quotas(quotas, config); }},
      {"access", fields({{"operators", into(config.operators, read_principals)},
                         {"inspect", into(config.inspect, read_principals)},
                         {"read_contents", into(config.read_contents, read_principals)}})},
      {"names", each_element([&](auto& one) { return add_name_rule(one, config); })},
  });
  TH_TRY(Setting::parse(text, file, top));
  return config;
}

Result<Config> load_config(const std::string& file) {
  const UniqueFd fd(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd) return fail_errno("cannot open the configuration ", printable(file));
  std::string text;
  std::array<char, 4096> chunk{};
  while (text.size() <= max_config_size) {
    const ssize_t length = read(fd.get(), chunk.data(), chunk.size());
    if (length == 0) break;
    if (length > 0) {
      text.append(chunk.data(), length);
    } else if (errno != EINTR) {
      return fail_errno("cannot read the configuration ", printable(file));
    }
  }
  return parse_config(text, file);
}

}  // namespace tensorheap::daemon
