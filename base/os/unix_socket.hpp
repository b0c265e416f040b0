// Unix sockets, and packets that carry descriptors. Nothing here blocks or raises SIGPIPE.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorheap/result.hpp"
#include "tensorheap/unique_fd.hpp"

namespace tensorheap {

/// The kernel's bound (SCM_MAX_FD).
inline constexpr std::size_t max_packet_fds = 253;

/// `type` is SOCK_STREAM or SOCK_SEQPACKET. The path may be longer than sockaddr_un allows.
/// Code::no_daemon if nothing listens there, or its backlog is full.
[[nodiscard]] Result<UniqueFd> connect_socket(const std::string& dir, const char* name, int type);
/// Replaces whatever has the name. Anyone who can enter `dir` can connect.
[[nodiscard]] Result<UniqueFd> listen_socket(const std::string& dir, const char* name, int type);
[[nodiscard]] Result<std::pair<UniqueFd, UniqueFd>> packet_pair();

struct Packet {
  std::string bytes;
  std::vector<UniqueFd> fds;
  /// It has more fds than these, for which the process had no room.
  bool truncated = false;
};

/// False if the socket is full. Code::closed if the peer is gone. `bytes` must not be empty.
[[nodiscard]] Result<bool> send_packet(int socket, std::string_view bytes,
                                       std::span<const int> fds = {});
[[nodiscard]] Result<bool> send_packet(int socket, std::string_view bytes,
                                       const std::vector<UniqueFd>& fds);

/// The next packet, which stays in the socket until discard_packet(); nothing if there is none.
/// So neither a crash nor Code::out_of_fds loses it. Code::closed once the peer is gone, and
/// Code::too_large beyond `max_bytes`.
[[nodiscard]] Result<std::optional<Packet>> peek_packet(int socket, std::size_t max_bytes);
/// As peek_packet(), but gives a `truncated` packet in place of Code::out_of_fds.
[[nodiscard]] Result<std::optional<Packet>> peek_what_fits(int socket, std::size_t max_bytes);
/// False if there was none.
bool discard_packet(int socket);
/// peek_packet(), then discard_packet() if there was one.
[[nodiscard]] Result<std::optional<Packet>> receive_packet(int socket, std::size_t max_bytes);

/// Removes the next packet in one step, for a socket that another process reads too. What does not
/// fit in `room`, or in the process's descriptors, is lost. Nothing if there is none.
[[nodiscard]] std::optional<Packet> take_packet(int socket, std::span<char> room);

/// Whether the peer has read everything that was sent on `socket`.
[[nodiscard]] bool all_read(int socket);
[[nodiscard]] bool hung_up(int socket);

}  // namespace tensorheap
