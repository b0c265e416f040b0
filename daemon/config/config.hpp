#pragma once

#include <sys/types.h>

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "heaps/discover.hpp"
#include "tensorheap/needs.hpp"
#include "tensorheap/result.hpp"

namespace tensorheap::daemon {

inline constexpr std::uint64_t unlimited = std::numeric_limits<std::uint64_t>::max();

/// A set of users.
struct Principals {
  bool everyone = false;
  std::vector<uid_t> users;
  std::vector<gid_t> groups;
};

struct Quota {
  std::uint64_t bytes = unlimited;
  std::uint64_t buffers = unlimited;
  /// Publishers and subscribers together.
  std::uint64_t streams = unlimited;
  std::uint64_t connections = unlimited;
};

struct HeapConfig {
  heaps::Description description;
  /// In bytes. Unset: the heap's own default.
  std::optional<std::uint64_t> limit;
  /// Bounds on this heap alone. Only `bytes` and `buffers` apply.
  Quota per_client;
  Quota per_user;
  /// Bytes of `limit` that only this user can take.
  std::map<uid_t, std::uint64_t> guarantees;
  Principals users{.everyone = true};
};

/// Who may use the names that match `pattern` (as by fnmatch). The first rule that matches holds.
struct NameRule {
  std::string pattern;
  /// May publish the stream, or create the kept buffer. Unset: anyone.
  std::optional<Principals> publish;
  /// May subscribe to it, or open it, besides the user who made it.
  Principals subscribe;
};

struct Config {
  std::map<std::string, HeapConfig> heaps;
  std::map<std::string, Needs> devices;

  /// `connections` does not apply to a client.
  Quota per_client{.buffers = 16384, .streams = 128};
  Quota per_user{.buffers = 32768, .streams = 1024, .connections = 2048};
  /// Replaces `per_user` for these users.
  std::map<uid_t, Quota> users;

  /// Operators see and reach everything, as root does. By default, the group
  /// `tensorheap-operators`.
  Principals operators;
  /// May list other users' clients, buffers and streams.
  Principals inspect;
  /// May read the contents of other users' buffers and streams.
  Principals read_contents;
  std::vector<NameRule> names;

  /// Where Prometheus metrics are served, as "host:port". Empty: nowhere.
  std::string metrics_address;
  /// "debug", "info", "warning" or "error".
  std::string log_level = "info";
};

/// What holds without a file.
[[nodiscard]] Config default_config();

/// Reads TOML. An error names the file, line and key.
[[nodiscard]] Result<Config> parse_config(std::string_view text, const std::string& file);
[[nodiscard]] Result<Config> load_config(const std::string& file);

}  // namespace tensorheap::daemon
