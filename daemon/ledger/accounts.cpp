#include "ledger/accounts.hpp"

namespace tensorheap::daemon {
namespace {

void add_usage(Usage& sum, const Usage& amount, int sign) {
  sum.bytes += sign * amount.bytes;
  sum.buffers += sign * amount.buffers;
  sum.streams += sign * amount.streams;
  sum.connections += sign * amount.connections;
  sum.fds += sign * amount.fds;
  sum.record_bytes += sign * amount.record_bytes;
  sum.unread_fds += sign * amount.unread_fds;
  sum.unread_shares += sign * amount.unread_shares;
}

template <typename Key>
const Account& account_or_empty(const std::map<Key, Account>& accounts, Key key) {
  static const Account empty;
  const auto found = accounts.find(key);
  return found == accounts.end() ? empty : found->second;
}

}  // namespace

Usage Account::on(const std::string& heap) const {
  const auto found = by_heap.find(heap);
  return found == by_heap.end() ? Usage{} : found->second;
}

Charge& Charge::operator=(Charge&& other) noexcept {
  if (accounts_ != nullptr) accounts_->post(*this, -1);
  accounts_ = std::exchange(other.accounts_, nullptr);
  heap_ = other.heap_;
  payer_ = other.payer_;
  amount_ = other.amount_;
  return *this;
}

Charge::~Charge() {
  if (accounts_ != nullptr) accounts_->post(*this, -1);
}

Charge Accounts::book(Payer payer, const Usage& amount, const std::string& heap) {
  Charge charge;
  charge.accounts_ = this;
  charge.heap_ = &*heap_names_.insert(heap).first;
  charge.payer_ = payer;
  charge.amount_ = amount;
  post(charge, 1);
  return charge;
}

void Accounts::post(const Charge& charge, int sign) {
  const auto settled = [&](Account& account) {
    add_usage(account.total, charge.amount_, sign);
    if (!charge.heap_->empty()) add_usage(account.by_heap[*charge.heap_], charge.amount_, sign);
    return account.total == Usage{};
  };
  const auto [client, uid] = charge.payer_;
  settled(all_);
  if (settled(users_[uid])) users_.erase(uid);
  if (client != 0 && settled(clients_[client])) clients_.erase(client);
}

const Account& Accounts::of_client(Id client) const { return account_or_empty(clients_, client); }
const Account& Accounts::of_user(uid_t uid) const { return account_or_empty(users_, uid); }

}  // namespace tensorheap::daemon
