#include "policy/access.hpp"

#include <fnmatch.h>

#include <algorithm>

namespace tensorheap::daemon {
namespace {

bool includes(const Principals& set, const Credentials& who) {
  return set.everyone || std::ranges::count(set.users, who.uid()) > 0 ||
         std::ranges::find_first_of(set.groups, who.groups()) != set.groups.end();
}

const NameRule* rule_for(const Config& config, const std::string& name) {
  for (const NameRule& rule : config.names) {
    if (fnmatch(rule.pattern.c_str(), name.c_str(), 0) == 0) return &rule;
  }
  return nullptr;
}

}  // namespace

bool is_operator(const Config& config, const Credentials& who) {
  return who.uid() == 0 || includes(config.operators, who);
}

bool may_inspect_all(const Config& config, const Credentials& who) {
  return is_operator(config, who) || includes(config.inspect, who);
}

bool may_inspect(const Config& config, const Credentials& who, uid_t owner) {
  return who.uid() == owner || may_inspect_all(config, who);
}

bool may_read_contents(const Config& config, const Credentials& who, uid_t owner) {
  return who.uid() == owner || is_operator(config, who) || includes(config.read_contents, who);
}

bool may_use_heap(const Config& config, const Credentials& who, const std::string& heap) {
  const auto found = config.heaps.find(heap);
  return found == config.heaps.end() || is_operator(config, who) ||
         includes(found->second.users, who);
}

bool may_publish(const Config& config, const Credentials& who, const std::string& name) {
  const NameRule* rule = rule_for(config, name);
  return rule == nullptr || !rule->publish || is_operator(config, who) ||
         includes(*rule->publish, who);
}

bool may_subscribe(const Config& config, const Credentials& who, const std::string& name,
                   uid_t owner) {
  const NameRule* rule = rule_for(config, name);
  return may_read_contents(config, who, owner) ||
         (rule != nullptr && includes(rule->subscribe, who));
}

}  // namespace tensorheap::daemon
