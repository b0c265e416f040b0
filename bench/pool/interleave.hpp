#pragma once

#include <chrono>
#include <cstdio>
#include <string>
#include <type_traits>

/// What a call returns if this much of its time does not count.
struct SetAside {
  std::chrono::nanoseconds time;
};

/// Times `ours` and `peer` in turn, changing who goes first. Each round prints a line of
/// "<what> TAB <ours> TAB <peer>", in nanoseconds for each of the `count` things that a call does.
template <typename Ours, typename Peer>
void interleave(const std::string& what, int rounds, int count, const Ours& ours,
                const Peer& peer) {
  const auto time = [&](const auto& call) {
    const auto start = std::chrono::steady_clock::now();
    std::chrono::duration<double, std::nano> taken{};
    if constexpr (std::is_same_v<decltype(call()), SetAside>) {
      taken -= call().time;
    } else {
      call();
    }
    taken += std::chrono::steady_clock::now() - start;
    return taken.count() / count;
  };
  constexpr int warm_up_rounds = 3;
  for (int round = -warm_up_rounds; round < rounds; ++round) {
    double peer_time = round % 2 == 0 ? time(peer) : 0;
    const double our_time = time(ours);
    if (round % 2 != 0) peer_time = time(peer);
    if (round >= 0) std::printf("%s\t%f\t%f\n", what.c_str(), our_time, peer_time);
  }
}
