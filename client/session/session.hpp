#pragma once

#include <map>
#include <thread>

#include "link/abi.hpp"
#include "link/page.hpp"
#include "os/unix_socket.hpp"
#include "session/channel.hpp"
#include "session/notices.hpp"
#include "session/ties.hpp"
#include "session/updates.hpp"
#include "session/wake_fd.hpp"
#include "tensorheap/client.hpp"

namespace tensorheap::detail {

/// Whether the daemon refused for want of memory, quota or descriptors.
[[nodiscard]] inline bool is_shortage(Code code) {
  return code == Code::exhausted || code == Code::quota_exceeded || code == Code::out_of_fds;
}

/// One client, as the daemon sees it: a connection to fd.sock, and calls under its cookie. The
/// client ends when the session is destroyed. For any thread.
class Session {
 public:
  struct Call {
    /// Of tensorheap.v1.Allocator.
    const char* method = nullptr;
    /// Sent ahead of the request.
    std::span<const int> fds;
    bool expects_fds = false;
    /// The reply is an EndpointReply, and that endpoint's updates are to be kept.
    bool opens_endpoint = false;
    /// The field of a Note in which it is tried on fd.sock first, if it has one.
    ProtobufCBinaryData wire::Note::* by_note = nullptr;
    /// It counts if it is shorter than ClientOptions::call_timeout.
    Timeout timeout = forever;
  };

  /// Waits for a daemon for up to `options.timeout`.
  [[nodiscard]] static Result<std::shared_ptr<Session>> open(const ClientOptions& options);
  Session(ClientOptions options, std::string dir, UniqueFd socket);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  [[nodiscard]] const std::string& dir() const { return dir_; }
  [[nodiscard]] int socket() const { return socket_.get(); }
  [[nodiscard]] abi::ClientPage& page() const { return *page_.as<abi::ClientPage>(); }
  /// Null if the page has no room for them.
  [[nodiscard]] abi::PublisherTimes* times(std::uint32_t slot) const {
    return times_in(page_, slot);
  }
  [[nodiscard]] std::uint32_t daemon_revision() const { return page().daemon_revision; }
  [[nodiscard]] Deadline deadline(Timeout timeout) const {
    return Deadline(timeout, &options_.keep_waiting);
  }
  /// The daemon has forgotten this client.
  [[nodiscard]] bool lost() const { return lost_; }
  [[nodiscard]] Failure fail_lost() const;
  /// Fails if the daemon is of revision 0, which would ignore what it does not know of a request.
  [[nodiscard]] Result<> check_daemon_knows(std::string_view what) const {
    if (daemon_revision() >= 1) return {};
    return fail(Code::unsupported, "the daemon is too old for ", what, ". Upgrade tensorheapd");
  }
  /// The socket's next packet waits for a free descriptor, so polling the socket is of no use.
  [[nodiscard]] bool stuck() const { return stuck_on_ != 0; }

  /// Makes the call, again and again while the daemon restarts, and gives its reply with the fds
  /// that came for it. If it fails here after it may have worked there, the daemon undoes it.
  template <typename Request>
  [[nodiscard]] Result<Packet> call(const Call& how, const wire::Draft& draft, Request& request) {
    TH_TRY(draft.status_for(daemon_revision()));
    return call(how, request.base, request.caller);
  }

  // These wait for no answer.
  void notify(abi::Notice kind, std::uint64_t id) { notices_.post(kind, {&id, 1}); }
  /// `notices` are from abi::pack_notice().
  void notify(std::span<const std::uint64_t> notices) { notices_.post(notices); }
  /// `how` is `close` or `finish`.
  void close_endpoint(std::uint64_t id, abi::Notice how);
  /// As the call Forward. Code::timeout if the socket is full.
  [[nodiscard]] Result<> note_forward(std::uint64_t subscriber, std::uint64_t publisher);
  /// Gives the daemon the socket in which a publisher keeps its retained frames.
  [[nodiscard]] Result<> note_retained(std::uint64_t publisher, int socket);
  /// Gives the daemon the release fence of a given buffer. It never waits.
  [[nodiscard]] Result<> note_fence(std::uint64_t link, std::uint32_t slot, int fence);
  /// Tells the daemon how many descriptors the process has for streams.
  void state_fd_budget() const { page().stream_fds = fds_for_streams() + 1; }

  /// Reads the socket for `endpoint`, and asks for whatever the daemon has held back. It waits only
  /// for a daemon of revision 0. Unless `may_discard`, an update that does not fit is left stuck().
  void read_updates(std::uint64_t endpoint, bool may_discard);
  /// What has been read for the endpoint.
  [[nodiscard]] EndpointUpdate take_update(std::uint64_t endpoint);

  /// Counts the times that the daemon has said to try again.
  [[nodiscard]] std::uint64_t retries() const { return retries_; }
  /// Waits until retries() is past `seen`, or for a second, in case the daemon has restarted.
  [[nodiscard]] Result<> await_retry(std::uint64_t seen, const Deadline& until);

  Waiters waiters;
  Ties ties;

 private:
  using SocketLock = std::unique_lock<std::mutex>;

  struct KnownEndpoint {
    UpdateQueue queue;
    /// False while it is not known to be an endpoint of ours.
    bool open = false;
  };

  /// Where reading the socket may stop early.
  struct Reading {
    bool until_reply = false;
    /// The endpoint that will apply its update next, and may free descriptors by that.
    std::uint64_t applier = 0;
    bool may_discard = true;
  };

  [[nodiscard]] Result<> greet(const Deadline& until);
  [[nodiscard]] Result<> map_page(int fd);
  [[nodiscard]] Result<Packet> call(const Call& how, const ProtobufCMessage& request,
                                    wire::Caller*& caller);
  [[nodiscard]] Result<> take_turn(const Deadline& until);
  [[nodiscard]] Result<std::string> exchange(const Call& how, const std::string& request,
                                             const Deadline& until);
  [[nodiscard]] Result<Packet> finish_call(const Call& how, Result<std::string> reply);
  [[nodiscard]] Failure fail_unanswered(Timeout waited) const;

  [[nodiscard]] Result<> send_note(const wire::Note& note, const Deadline& until,
                                   std::span<const int> fds = {});
  /// The reply; or nothing, and then the same call must be made by gRPC.
  [[nodiscard]] std::string call_by_note(const Call& how, std::string request);
  /// Sleeping and being woken would be a fifth of an allocation. True if a packet has come.
  bool spin_for_answer();

  // These need `socket_mutex_`.
  [[nodiscard]] Result<> read_socket(SocketLock& lock, const Reading& how);
  /// A daemon of revision 0 does not say what it holds back, so nothing can go on without it.
  void fetch_held_back(SocketLock& lock);
  /// The endpoint for which a truncated packet should stay in the socket, or 0.
  [[nodiscard]] std::uint64_t worth_keeping(const wire::Delivery& delivery, const Packet& packet,
                                            const Reading& how);
  [[nodiscard]] Result<> sort(const wire::Delivery& delivery, Packet& packet);
  void sort(const wire::PublisherUpdate& update, Packet& packet);
  /// Null if there is no such endpoint.
  [[nodiscard]] UpdateQueue* queue_of(std::uint64_t endpoint);

  const ClientOptions options_;
  const std::string dir_;
  UniqueFd socket_;
  Mapping page_;
  std::string cookie_;
  Notices notices_;
  std::atomic<bool> lost_ = false;
  std::atomic<std::uint64_t> retries_ = 0;
  /// The endpoint whose update is stuck, or 0.
  std::atomic<std::uint64_t> stuck_on_ = 0;

  /// Calls go one at a time.
  std::timed_mutex call_mutex_;
  std::atomic<std::thread::id> calling_thread_;
  rpc::Channel channel_;
  std::uint64_t last_request_ = 0;
  int spins_to_skip_ = 0;

  std::mutex socket_mutex_;
  std::map<std::uint64_t, KnownEndpoint> endpoints_;
  /// 0 between calls.
  std::uint64_t awaited_request_ = 0;
  std::vector<UniqueFd> reply_fds_;
  std::optional<std::string> reply_by_note_;
  /// The values of the page's counter at which the daemon was last asked for more, was last
  /// told the budget, and was last waited for in vain.
  std::optional<std::uint32_t> asked_at_;
  std::optional<std::uint32_t> stated_at_;
  std::optional<std::uint32_t> gave_up_at_;
};

}  // namespace tensorheap::detail
