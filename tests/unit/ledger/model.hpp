// What the documentation says of holds, tokens, kept buffers, pools and quotas, in the plainest
// form: no indexes, no running sums, and none of the daemon's code.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "tensorheap/result.hpp"

namespace tensorheap::testing {

/// Sizes are in pages. Every name is open to every user.
struct Model {
  static constexpr std::uint64_t heap_limit = 64;
  static constexpr std::uint64_t client_pages = 24;
  static constexpr std::uint64_t user_pages = 36;
  static constexpr std::uint64_t client_buffers = 12;
  static constexpr uid_t favoured_user = 1002;
  static constexpr std::uint64_t guarantee = 16;

  using Id = std::uint64_t;
  struct Buffer {
    std::uint64_t pages = 0;
    /// 0 if only `user` is charged.
    Id payer = 0;
    uid_t user = 0;
    /// Oldest first.
    std::vector<Id> holders;
    std::set<Id> writers;
    /// Not empty for a kept buffer.
    std::string name;
    uid_t keeper = 0;
    bool filling = false;
    bool sealed = false;
    std::set<std::string> keeping_tokens;
  };
  struct Token {
    Id buffer = 0;
    bool writable = false;
  };
  struct Endpoint {
    Id client = 0;
    std::string stream;
    bool publishes = false;
    /// How many one-page buffers it adds to a pool.
    std::uint64_t share = 0;
    bool in_pool = false;

    [[nodiscard]] std::uint64_t pages() const { return in_pool ? share : 0; }
  };

  std::map<Id, uid_t> clients;
  std::map<Id, Buffer> buffers;
  std::map<std::string, Token> tokens;
  std::map<Id, Endpoint> endpoints;

  [[nodiscard]] std::uint64_t pages_of_client(Id client) const;
  [[nodiscard]] std::uint64_t pages_of_user(uid_t user) const;
  [[nodiscard]] std::uint64_t buffers_of_client(Id client) const;
  /// Whether the client can be charged for so many more.
  [[nodiscard]] Code room_for(Id client, std::uint64_t pages, std::uint64_t count) const;
  /// 0 if there is none.
  [[nodiscard]] Id kept(const std::string& name) const;
  [[nodiscard]] bool published(const std::string& stream) const;
  [[nodiscard]] bool holds(Id client, Id buffer) const;

  void hold(Id client, Id buffer, bool writable);
  void release(Id client, Id id);
  /// Frees the buffer if nothing refers to it, and otherwise sees who pays.
  void settle(Id id);
  void add_endpoint(Id id, const Endpoint& endpoint);
  void serve_those_who_wait();
  void close(Id id);
  void disconnect(Id client);
};

}  // namespace tensorheap::testing
