// What each client, user and heap is charged for. The sums follow from the charges that exist, so
// they are never saved and cannot drift.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>

namespace tensorheap::daemon {

/// Of a client, buffer, endpoint or link. Never 0, and never reused.
using Id = std::uint64_t;

struct Usage {
  std::uint64_t bytes = 0;
  std::uint32_t buffers = 0;
  std::uint32_t streams = 0;
  std::uint32_t connections = 0;
  /// Of the daemon's own descriptors.
  std::uint32_t fds = 0;
  /// Of the daemon's own memory, for layouts, regions and tokens.
  std::uint64_t record_bytes = 0;
  /// Sent, and not known to have been read.
  std::uint32_t unread_fds = 0;
  /// As in abi::ClientPage.
  std::uint32_t unread_shares = 0;
  bool operator==(const Usage&) const = default;
};

struct Account {
  Usage total;
  std::map<std::string, Usage> by_heap;

  [[nodiscard]] Usage on(const std::string& heap) const;
};

struct Payer {
  /// 0 for what outlives its client.
  Id client = 0;
  uid_t uid = 0;
};

class Accounts;

/// Gives itself back when it is destroyed.
class Charge {
 public:
  Charge() = default;
  Charge(Charge&& other) noexcept { *this = std::move(other); }
  Charge& operator=(Charge&& other) noexcept;
  ~Charge();

  [[nodiscard]] const Usage& amount() const { return amount_; }

 private:
  friend class Accounts;
  Accounts* accounts_ = nullptr;
  const std::string* heap_ = nullptr;
  Payer payer_;
  Usage amount_;
};

class Accounts {
 public:
  /// Checks no limit: see Ledger::charge(). `heap` is empty for what is not memory.
  [[nodiscard]] Charge book(Payer payer, const Usage& amount, const std::string& heap = {});

  [[nodiscard]] const Account& of_client(Id client) const;
  [[nodiscard]] const Account& of_user(uid_t uid) const;
  [[nodiscard]] const Account& of_all() const { return all_; }
  [[nodiscard]] const std::map<Id, Account>& clients() const { return clients_; }
  [[nodiscard]] const std::map<uid_t, Account>& users() const { return users_; }

 private:
  friend class Charge;
  void post(const Charge& charge, int sign);

  std::set<std::string> heap_names_;
  std::map<Id, Account> clients_;
  std::map<uid_t, Account> users_;
  Account all_;
};

}  // namespace tensorheap::daemon
