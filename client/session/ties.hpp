// Which of a client's streams are tied together by forwarding. A forwarded frame goes back to its
// own publisher only when the forwarding publisher is given a turn, and a client has no thread for
// that. So whoever waits on a tied stream gives the forwarding publishers their turn.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

namespace tensorheap::detail {

class Endpoint;

/// For any thread.
class Ties {
 public:
  /// Changes whenever forwarders_for() may.
  [[nodiscard]] std::uint32_t version() const { return version_.load(std::memory_order_acquire); }

  void add(std::uint64_t id, std::weak_ptr<Endpoint> publisher, const std::string& from,
           const std::string& to) {
    const std::lock_guard lock(mutex_);
    Forwarder& forwarder = forwarders_[id];
    forwarder.publisher = std::move(publisher);
    forwarder.streams.insert({from, to});
    ++version_;
  }

  void remove(std::uint64_t id) {
    const std::lock_guard lock(mutex_);
    if (forwarders_.erase(id) > 0) ++version_;
  }

  /// All the forwarding publishers, if frames are forwarded from or to `stream`; or else none.
  [[nodiscard]] std::vector<std::weak_ptr<Endpoint>> forwarders_for(const std::string& stream) {
    const std::lock_guard lock(mutex_);
    std::vector<std::weak_ptr<Endpoint>> all;
    bool tied = false;
    for (const auto& [id, forwarder] : forwarders_) {
      all.push_back(forwarder.publisher);
      tied = tied || forwarder.streams.contains(stream);
    }
    if (!tied) all.clear();
    return all;
  }

 private:
  struct Forwarder {
    std::weak_ptr<Endpoint> publisher;
    std::set<std::string> streams;
  };

  std::atomic<std::uint32_t> version_ = 0;
  std::mutex mutex_;
  std::map<std::uint64_t, Forwarder> forwarders_;
};

}  // namespace tensorheap::detail
