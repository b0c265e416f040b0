#pragma once

#include <thread>

#include "link/abi.hpp"
#include "os/unix_socket.hpp"
#include "session/channel.hpp"
#include "session/updates.hpp"
#include "stream/waiting.hpp"
#include "tensorheap/client.hpp"

namespace tensorheap::detail {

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
    /// If the reply is an EndpointReply: rung whenever that endpoint has news.
    std::shared_ptr<WakeFd> doorbell;
    /// An Allocate that is worth trying on fd.sock first.
    bool by_note = false;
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
  [[nodiscard]] Deadline deadline(Timeout timeout) const {
    return Deadline(timeout, &options_.keep_waiting);
  }
  /// The daemon has forgotten this client.
  [[nodiscard]] bool lost() const { return lost_; }
  [[nodiscard]] Failure fail_lost() const;

  /// Makes the call, again and again while the daemon restarts, and gives its reply with the fds
  /// that came for it. If it fails here after it may have worked there, the daemon undoes it.
  template <typename Request>
  [[nodiscard]] Result<Packet> call(const Call& how, const wire::Draft& draft, Request& request) {
    TH_TRY(draft.status());
    return call(how, request.base, request.caller);
  }

  // Notes, which wait for no answer.
  void release(std::span<const std::uint64_t> buffers);
  void close_endpoint(std::uint64_t id);
  void renew_pool(std::uint64_t publisher);

  /// Reads the socket, fetches whatever the daemon has held back, and gives the endpoint's news.
  /// `posted` becomes the value of the page's counter that they are good for.
  [[nodiscard]] News take_news(std::uint64_t endpoint, std::uint32_t& posted);

  /// Counts the times that the daemon has said to try again.
  [[nodiscard]] std::uint64_t retries() const { return retries_; }
  /// Waits until retries() is past `seen`, or for a second, in case the daemon has restarted.
  [[nodiscard]] Result<> await_retry(std::uint64_t seen, const Deadline& until);

 private:
  struct Mailbox {
    Inbox inbox;
    /// Null while it is not known to be an endpoint of ours.
    std::shared_ptr<WakeFd> doorbell;
  };

  /// How far to read the socket.
  enum class Reach { all, reply };

  [[nodiscard]] Result<> greet(const Deadline& until);
  [[nodiscard]] Result<Packet> call(const Call& how, const ProtobufCMessage& request,
                                    wire::Caller*& caller);
  [[nodiscard]] Result<> take_turn(const Deadline& until);
  [[nodiscard]] Result<std::string> exchange(const Call& how, const std::string& request,
                                             const Deadline& until);
  [[nodiscard]] Result<Packet> finish_call(const Call& how, Result<std::string> reply);

  [[nodiscard]] Result<> send_note(const wire::Note& note, const Deadline& until,
                                   std::span<const int> fds = {});
  /// The reply; or nothing, and then the same call must be made by gRPC.
  [[nodiscard]] std::string allocate_by_note(std::string request);
  /// Sleeping and being woken would be a fifth of an allocation. True if a packet has come.
  bool spin_for_answer();
  [[nodiscard]] Result<> send_backlog(const Deadline& until);
  void send_backlog_soon();

  // These need `inbox_mutex_`.
  [[nodiscard]] Result<> read_socket(Reach reach = Reach::all);
  void sort(const wire::Delivery& delivery, std::vector<UniqueFd>& fds);

  const ClientOptions options_;
  const std::string dir_;
  UniqueFd socket_;
  Mapping page_;
  std::string cookie_;
  std::atomic<bool> lost_ = false;
  std::atomic<std::uint64_t> retries_ = 0;

  /// Calls go one at a time.
  std::timed_mutex call_mutex_;
  std::atomic<std::thread::id> calling_thread_;
  rpc::Channel channel_;
  std::uint64_t last_request_ = 0;
  int spins_to_skip_ = 0;

  std::mutex inbox_mutex_;
  std::map<std::uint64_t, Mailbox> mailboxes_;
  /// 0 between calls.
  std::uint64_t awaited_request_ = 0;
  std::vector<UniqueFd> reply_fds_;
  std::optional<std::string> reply_by_note_;
  /// The value of the page's counter at which the daemon was last asked for more.
  std::optional<std::uint32_t> asked_at_;
  std::optional<std::uint32_t> gave_up_at_;

  /// What could not be sent yet, because the socket was full.
  std::mutex backlog_mutex_;
  std::vector<std::uint64_t> to_release_;
  std::vector<std::uint64_t> to_close_;
  std::uint64_t to_abandon_ = 0;
  std::atomic<bool> congested_ = false;
};

}  // namespace tensorheap::detail
