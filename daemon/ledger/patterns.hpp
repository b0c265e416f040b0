// Patterns of stream names, with the shell's wildcards.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "ledger/accounts.hpp"

namespace tensorheap::daemon {

[[nodiscard]] bool pattern_matches(const std::string& pattern, const std::string& name);
/// What comes before the first wildcard. Every name that matches starts with it.
[[nodiscard]] std::string_view literal_prefix(std::string_view pattern);

/// The subscribers that have a pattern. A name is compared only with those whose prefix it has.
class PatternIndex {
 public:
  void add(const std::string& pattern, Id subscriber);
  void erase(const std::string& pattern, Id subscriber);

  /// Those with this very pattern.
  [[nodiscard]] std::set<Id> with(const std::string& pattern) const;
  [[nodiscard]] std::set<Id> matching(const std::string& name) const;
  [[nodiscard]] std::set<Id> all() const;

 private:
  using ByPattern = std::map<std::string, std::set<Id>>;
  std::map<std::string, ByPattern, std::less<>> by_prefix_;
};

}  // namespace tensorheap::daemon
