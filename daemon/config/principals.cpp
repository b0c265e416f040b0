#include "config/principals.hpp"

#include <grp.h>
#include <pwd.h>

#include <charconv>

namespace tensorheap::daemon {
namespace {

// All ones means "no user" to the kernel.
constexpr std::uint32_t largest_id = UINT32_MAX - 1;

std::optional<std::uint32_t> as_id(const std::string& name) {
  std::uint32_t id = 0;
  const char* last = name.data() + name.size();
  const auto [end, error] = std::from_chars(name.data(), last, id);
  if (error != std::errc() || end != last || id > largest_id) return std::nullopt;
  return id;
}

/// `look_up` is getpwnam_r or getgrnam_r.
template <typename Entry, typename LookUp>
std::optional<std::uint32_t> find_id(const std::string& name, LookUp look_up,
                                     std::uint32_t Entry::* id) {
  if (const auto number = as_id(name)) return number;
  if (name.find('\0') != std::string::npos) return std::nullopt;
  Entry entry{};
  Entry* found = nullptr;
  std::vector<char> storage(1024);
  while (look_up(name.c_str(), &entry, storage.data(), storage.size(), &found) == ERANGE) {
    storage.resize(storage.size() * 4);
  }
  return found == nullptr ? std::nullopt : std::optional(entry.*id);
}

Result<> add_principal(Principals& principals, const Setting& element) {
  if (!element.is_text()) {
    TH_ASSIGN(const std::uint64_t uid, element.number(largest_id));
    principals.users.push_back(static_cast<uid_t>(uid));
    return {};
  }
  TH_ASSIGN(const std::string name, element.text());
  if (name == "*") {
    principals.everyone = true;
  } else if (name.starts_with('@')) {
    TH_ASSIGN(principals.groups.emplace_back(), find_group(name.substr(1)));
  } else {
    TH_ASSIGN(principals.users.emplace_back(), find_user(name));
  }
  return {};
}

}  // namespace

Result<uid_t> find_user(const std::string& name) {
  if (const auto uid = find_id(name, getpwnam_r, &passwd::pw_uid)) return *uid;
  return fail(Code::not_found, "there is no user ", quote(name),
              ". Give a user's name or id; in a list of users, a group is \"@name\"");
}

Result<gid_t> find_group(const std::string& name) {
  if (const auto gid = find_id(name, getgrnam_r, &group::gr_gid)) return *gid;
  return fail(Code::not_found, "there is no group ", quote(name), ". Give a group's name or id");
}

Result<Principals> read_principals(const Setting& setting) {
  Principals principals;
  setting.each_element([&](const Setting& one) { return add_principal(principals, one); });
  return principals;
}

}  // namespace tensorheap::daemon
