// PublisherUpdates and SubscriberUpdates: what an endpoint has yet to be told, in packets.
#pragma once

#include "ledger/ledger.hpp"

namespace tensorheap::daemon {

enum class Progress {
  done,
  /// A packet went, and there is more.
  more,
  /// The client must read, or ask, first.
  held_back,
  /// The daemon is out of descriptors, open or unread.
  failed,
};

/// Sends as many packets as the client's allowance takes. It never gives Progress::more.
[[nodiscard]] Progress bring_up_to_date(Ledger& ledger, Client& client, Endpoint& endpoint);
/// Writes the daemon's part of the publisher's abi::PublisherCounters.
void write_counters(const Ledger& ledger, const Client& client, const Endpoint& publisher);

}  // namespace tensorheap::daemon
