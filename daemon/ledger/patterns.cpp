#include "ledger/patterns.hpp"

#include <fnmatch.h>

namespace tensorheap::daemon {

bool pattern_matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

std::string_view literal_prefix(std::string_view pattern) {
  return pattern.substr(0, pattern.find_first_of("*?[\\"));
}

void PatternIndex::add(const std::string& pattern, Id subscriber) {
  by_prefix_[std::string(literal_prefix(pattern))][pattern].insert(subscriber);
}

void PatternIndex::erase(const std::string& pattern, Id subscriber) {
  const auto prefix = by_prefix_.find(literal_prefix(pattern));
  std::set<Id>& same = prefix->second.at(pattern);
  same.erase(subscriber);
  if (same.empty()) prefix->second.erase(pattern);
  if (prefix->second.empty()) by_prefix_.erase(prefix);
}

std::set<Id> PatternIndex::with(const std::string& pattern) const {
  const auto prefix = by_prefix_.find(literal_prefix(pattern));
  if (prefix == by_prefix_.end() || !prefix->second.contains(pattern)) return {};
  return prefix->second.at(pattern);
}

std::set<Id> PatternIndex::matching(const std::string& name) const {
  std::set<Id> found;
  for (std::size_t length = 0; length <= name.size(); ++length) {
    const auto prefix = by_prefix_.find(std::string_view(name).substr(0, length));
    if (prefix == by_prefix_.end()) continue;
    for (const auto& [pattern, ids] : prefix->second) {
      if (pattern_matches(pattern, name)) found.insert(ids.begin(), ids.end());
    }
  }
  return found;
}

std::set<Id> PatternIndex::all() const {
  std::set<Id> found;
  for (const auto& [prefix, patterns] : by_prefix_) {
    for (const auto& [pattern, ids] : patterns) found.insert(ids.begin(), ids.end());
  }
  return found;
}

}  // namespace tensorheap::daemon
