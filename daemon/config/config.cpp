// What each key of the configuration means. docs/configuration.md is the reference.
#include "config/config.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

#include "config/document.hpp"
#include "config/file.hpp"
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

Reader limit(auto& target) { return into(target, &Setting::size_or_percentage); }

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

Reader each_named_table(const Reader& read) {
  return [read](const Setting& setting) { return setting.each_named_table(read); };
}

Reader each_element(const Reader& read) {
  return [read](const Setting& setting) -> Result<> {
    setting.each_element(read);
    return {};
  };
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
  std::vector<Setting::Field> known = {{"bytes", or_unlimited(quota.bytes, limit(quota.bytes))},
                                       {"buffers", counted(quota.buffers)}};
  if (subject != QuotaOf::heap) known.push_back({"streams", counted(quota.streams)});
  if (subject == QuotaOf::user) known.push_back({"connections", counted(quota.connections)});
  return fields(known);
}

Result<> add_reserve(const Setting& setting, std::vector<heaps::Reserve>& reserves) {
  std::optional<std::uint64_t> size;
  heaps::Reserve reserve{.count = 1};
  TH_TRY(setting.read_fields({{"size", bytes(size, max_buffer_size)},
                              {"count", count(reserve.count, max_reserved_buffers)}}));
  reserve.size = size.value_or(0);
  reserves.push_back(reserve);
  if (size == 0U || setting.lacks("size")) return bad_setting("a reserve needs a size above 0");
  return {};
}

/// The user that a key names, who must not be among `known`. An error is reported, and the caller
/// still checks the value.
std::optional<uid_t> new_user(const Setting& setting, const auto& known) {
  const auto user = find_user(setting.key());
  if (user && !known.contains(*user)) return *user;
  setting.report(user ? bad_setting("this user is given twice") : Failure(user.error()));
  return std::nullopt;
}

Result<> add_guarantee(const Setting& setting, std::map<uid_t, std::uint64_t>& guarantees) {
  const auto user = new_user(setting, guarantees);
  std::uint64_t unused = 0;
  return bytes(user ? guarantees[*user] : unused, unlimited)(setting);
}

Result<> check_against_limit(const HeapConfig& heap) {
  std::uint64_t guaranteed = 0;
  for (const auto& [user, share] : heap.guarantees) guaranteed = saturating_add(guaranteed, share);
  std::uint64_t reserved = 0;
  for (const auto& [size, number] : heap.description.reserves) {
    reserved = saturating_add(reserved, size * number);
  }
  if (std::max(guaranteed, reserved) <= heap.limit.value_or(unlimited)) return {};
  return bad_setting(guaranteed > reserved ? "guarantees" : "reserves", " add up to ",
                     human_size(std::max(guaranteed, reserved)), ", but the limit is ",
                     human_size(*heap.limit));
}

Result<> add_heap(const Setting& setting, Config& config) {
  const std::string& name = setting.key();
  const Result<> named = heaps::check_name(name);
  setting.report(named);
  HeapConfig& heap = config.heaps[name];
  heaps::Description& description = heap.description;
  TH_TRY(setting.read_fields({
      {"enabled", flag(description.enabled)},
      {"limit", limit(heap.limit)},
      {"contiguous", flag(description.contiguous)},
      {"below_4gib", flag(description.below_4gib)},
      {"cached", flag(description.cached)},
      {"huge_pages", flag(description.huge_pages)},
      {"cost", count(description.cost, 1'000'000)},
      {"users", into(heap.users, read_principals)},
      {"per_client", quota_reader(heap.per_client, QuotaOf::heap)},
      {"per_user", quota_reader(heap.per_user, QuotaOf::heap)},
      {"guarantees", each_entry([&](auto& one) { return add_guarantee(one, heap.guarantees); })},
      {"reserves", each_element([&](auto& one) { return add_reserve(one, description.reserves); })},
  }));
  if (named && !description.reserves.empty()) setting.report(heaps::check_takes_reserves(name));
  return check_against_limit(heap);
}

Result<> add_device(const Setting& setting, Config& config) {
  if (setting.key().empty()) setting.report(bad_setting("a device needs a name"));
  Needs& needs = config.devices[setting.key()];
  const auto add_heap_name = [&](const Setting& one) -> Result<> {
    TH_ASSIGN(const std::string name, one.text());
    TH_TRY(heaps::check_name(name));
    needs.heaps.push_back(name);
    return {};
  };
  std::vector<Setting::Field> known = {{"heaps", each_element(add_heap_name)}};
  for_each_field(need_fields, [&](const auto& field) {
    known.push_back({field.name, field_reader(field.in(needs), field.type)});
  });
  // Checked after each key, so that an error points at the line that caused it.
  for (Setting::Field& field : known) {
    field.read = [&needs, read = field.read](const Setting& one) -> Result<> {
      Needs before = needs;
      Result<> outcome = read(one).and_then([&] { return check_needs(needs); });
      if (!outcome) needs = std::move(before);
      return outcome;
    };
  }
  return setting.read_fields(known);
}

Result<> add_user_quota(const Setting& setting, Config& config) {
  Quota quota = config.per_user;
  const auto user = new_user(setting, config.users);
  Result<> outcome = quota_reader(quota, QuotaOf::user)(setting);
  if (user) config.users.emplace(*user, quota);
  return outcome;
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
                              {"users", each_named_table(postpone)}}));
  for (const Setting& user : users) user.report(add_user_quota(user, config));
  return {};
}

Result<> add_name_rule(const Setting& setting, Config& config) {
  NameRule& rule = config.names.emplace_back();
  std::optional<std::string> pattern;
  TH_TRY(setting.read_fields({{"pattern", into(pattern, &Setting::text)},
                              {"publish", into(rule.publish, read_principals)},
                              {"subscribe", into(rule.subscribe, read_principals)}}));
  if ((pattern && pattern->empty()) || setting.lacks("pattern")) {
    return bad_setting("a rule needs a pattern, such as \"camera/*\"");
  }
  rule.pattern = pattern.value_or("");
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
  return bad_setting(quote(address), " is not host:port, such as \"127.0.0.1:9464\"");
}

Result<std::string_view> read_log_level(const Setting& setting) {
  const std::vector<std::string_view> levels = {"debug", "info", "warning", "error"};
  TH_ASSIGN(const std::size_t index, setting.choice(levels));
  return levels[index];
}

std::vector<std::string> read_config(std::string_view text, const std::string& file,
                                     Config& config) {
  if (text.size() > max_config_size) {
    return {concat(printable(file), ": a configuration is at most ", human_size(max_config_size))};
  }
  const Reader top = fields({
      {"log_level", into(config.log_level, read_log_level)},
      {"metrics_address", into(config.metrics_address, read_address)},
      {"heaps", each_named_table([&](auto& one) { return add_heap(one, config); })},
      {"devices", each_named_table([&](auto& one) { return add_device(one, config); })},
      {"quotas", [&](auto& quotas) { return read_quotas(quotas, config); }},
      {"access", fields({{"operators", into(config.operators, read_principals)},
                         {"inspect", into(config.inspect, read_principals)},
                         {"read_contents", into(config.read_contents, read_principals)}})},
      {"names", each_element([&](auto& one) { return add_name_rule(one, config); })},
  });
  return Setting::parse(text, file, top);
}

}  // namespace

Config default_config() {
  Config config;
  if (const auto group = find_group("tensorheap-operators")) config.operators.groups = {*group};
  return config;
}

Result<Config> parse_config(std::string_view text, const std::string& file) {
  Config config = default_config();
  const std::vector<std::string> errors = read_config(text, file, config);
  if (errors.empty()) return config;
  if (errors.size() == 1) return fail(Code::bad_file, errors[0]);
  return fail(Code::bad_file, errors[0], ". `tensorheapd --check ", printable(file), "` lists all ",
              errors.size(), " errors");
}

std::vector<std::string> config_errors(std::string_view text, const std::string& file) {
  Config config;
  return read_config(text, file, config);
}

Result<std::string> read_config_file(const std::string& file) {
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
  return text;
}

}  // namespace tensorheap::daemon
