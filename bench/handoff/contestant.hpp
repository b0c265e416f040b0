#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "tensorheap/tensorheap.hpp"

namespace tensorheap::bench {

/// The caller times round trips, and the echo answers them.
enum class Side { caller, echo };

/// One way to hand a frame to the other process and to get one from it.
class Contestant {
 public:
  virtual ~Contestant() = default;
  /// Acquires a frame and sends it.
  virtual void send(std::uint64_t number) = 0;
  /// Receives a frame and releases it.
  virtual void receive(std::uint64_t number) = 0;
};

struct Route {
  std::string name;
  Side side = Side::caller;
  bool asleep = false;
  /// The frame's number is written into it, and checked by the receiver.
  bool payload = false;
  /// A stream waits as it does when nothing is said, whatever `asleep` is.
  bool default_wait = false;

  [[nodiscard]] std::string outgoing() const { return name + (side == Side::caller ? ">" : "<"); }
  [[nodiscard]] std::string incoming() const { return name + (side == Side::caller ? "<" : ">"); }
};

/// `line` is a zeroed cache line that both processes map.
std::unique_ptr<Contestant> cache_line_floor(void* line);
std::unique_ptr<Contestant> futex_floor(void* line);

/// The line, and a fence passed by hand over `socket`.
std::unique_ptr<Contestant> fence_floor(void* line, int socket);
std::unique_ptr<Contestant> fenced_pair(Client& client, const Route& route);

std::unique_ptr<Contestant> iceoryx_pair(const Route& route);

std::unique_ptr<Contestant> stream_pair(Client& client, const Route& route, std::uint64_t size,
                                        SubscribeOptions options = {});

}  // namespace tensorheap::bench
