// Session: connecting, and making calls.
#include "session/session.hpp"

#include <sys/socket.h>

#include "os/program_name.hpp"
#include "os/runtime_dir.hpp"

namespace tensorheap::detail {

using namespace std::chrono_literals;

Result<std::shared_ptr<Session>> Session::open(const ClientOptions& options) {
  const std::vector<std::string> dirs = runtime_dirs(options.dir);
  const Deadline until(options.timeout, &options.keep_waiting);
  for (Timeout pause = 1ms;; pause = std::min<Timeout>(pause * 2, 50ms)) {
    std::optional<Error> obstacle;
    for (const std::string& dir : dirs) {
      auto socket = connect_socket(dir, fd_socket_name, SOCK_SEQPACKET);
      if (!socket && socket.error().code != Code::no_daemon) obstacle = socket.error();
      if (!socket) continue;
      auto session = std::make_shared<Session>(options, dir, std::move(*socket));
      const auto greeted =
          session->greet(session->deadline(std::max(until.remaining(), options.call_timeout)));
      if (greeted) return session;
      // A daemon that died between accepting and answering is worth another try.
      if (greeted.error().code != Code::closed) return Failure(greeted.error());
    }
    if (obstacle) return Failure(*obstacle);
    if (until.passed()) break;
    if (const auto waited = until.pause(pause); !waited && !until.passed()) {
      return Failure(waited.error());
    }
  }
  return fail(Code::no_daemon, "no daemon answers in ", printable(join(dirs, " or ")), " after ",
              human_time(options.timeout),
              ". Start tensorheapd, set TENSORHEAP_DIR, or use `tensorheap run -- COMMAND`");
}

Session::Session(ClientOptions options, std::string dir, UniqueFd socket)
    : options_(std::move(options)),
      dir_(std::move(dir)),
      socket_(std::move(socket)),
      channel_(dir_) {}

// Closing alone would tell the daemon nothing while a forked child has a copy.
Session::~Session() { shutdown(socket_.get(), SHUT_RDWR); }

Result<> Session::greet(const Deadline& until) {
  wire::Draft draft;
  auto note = wire::blank<wire::Note>();
  note.name = draft.text(options_.name.empty() ? printable(own_program_name()) : options_.name);
  TH_TRY(draft.status());
  // If the daemon has hung up already, its reason is waiting to be read.
  if (*note.name != '\0') std::ignore = send_packet(socket(), wire::pack(note.base));
  std::ignore = channel_.dial();

  if (auto waited = until.poll(socket()); !waited) {
    if (waited.error().code != Code::timeout) return waited;
    return fail(Code::no_daemon, fail_unanswered(until.timeout()).value().message);
  }
  TH_ASSIGN(const auto packet, receive_packet(socket(), abi::max_packet_bytes));
  if (!packet) return fail(Code::closed, "the daemon hung up");
  TH_ASSIGN(const auto delivery, wire::unpack<wire::Delivery>(packet->bytes));
  if (delivery->kind_case == TENSORHEAP__V1__DELIVERY__KIND_REFUSAL) {
    return Failure(wire::read(*delivery->refusal));
  }
  if (delivery->kind_case != TENSORHEAP__V1__DELIVERY__KIND_WELCOME || packet->fds.empty() ||
      delivery->welcome->abi_version != abi::version) {
    return fail(Code::protocol, "the daemon in ", printable(dir_),
                " does not speak this library's version (" TENSORHEAP_VERSION ") of the protocol");
  }
  const ProtobufCBinaryData cookie = delivery->welcome->cookie;
  cookie_.assign(cookie.data, cookie.data + cookie.len);
  return map_page(packet->fds[0].get());
}

Result<> Session::map_page(int fd) {
  TH_ASSIGN(page_, map_whole_page(fd));
  notices_.connect(socket(), page(), notices_in(page_));
  return {};
}

Failure Session::fail_unanswered(Timeout waited) const {
  return fail(Code::timeout, "the daemon in ", printable(dir_), " has not answered in ",
              human_time(waited), ". Is it stopped? See `tensorheap doctor`");
}

Failure Session::fail_lost() const {
  return fail(Code::state_lost, "the daemon in ", printable(dir_),
              " has stopped or started afresh, and its state is lost. Mapped memory and linked "
              "streams stay valid; allocate, publish and subscribe again");
}

Result<> Session::take_turn(const Deadline& until) {
  if (calling_thread_ == std::this_thread::get_id()) {
    return fail(Code::busy, "a call was made from within the wait of another");
  }
  // By the system clock, since ThreadSanitizer does not know the other way to wait for a mutex.
  while (!call_mutex_.try_lock() &&
         !call_mutex_.try_lock_until(std::chrono::system_clock::now() +
                                     std::min<Timeout>(until.remaining(), 10ms))) {
    if (until.passed()) return fail_unanswered(until.timeout());
    TH_TRY(until.check());
  }
  calling_thread_ = std::this_thread::get_id();
  return {};
}

Result<Packet> Session::call(const Call& how, const ProtobufCMessage& request,
                             wire::Caller*& caller) {
  const Deadline until = deadline(std::min(how.timeout, options_.call_timeout));
  TH_TRY(take_turn(until));
  const std::lock_guard turn(call_mutex_, std::adopt_lock);
  auto identity = wire::blank<wire::Caller>();
  identity.cookie = {cookie_.size(), reinterpret_cast<std::uint8_t*>(cookie_.data())};
  identity.request_id = ++last_request_;
  caller = &identity;
  const std::string bytes = wire::pack(request);
  caller = nullptr;
  {
    const std::lock_guard lock(socket_mutex_);
    awaited_request_ = last_request_;
    reply_by_note_.reset();
  }
  auto outcome = finish_call(how, exchange(how, bytes, until));
  calling_thread_ = std::thread::id();
  if (!outcome && outcome.error().code == Code::timeout) return fail_unanswered(until.timeout());
  return outcome;
}

Result<std::string> Session::exchange(const Call& how, const std::string& request,
                                      const Deadline& until) {
  constexpr std::size_t max_request_bytes = 2 << 20;
  if (request.size() > max_request_bytes) {
    return fail(Code::too_large, "the request has ", human_size(request.size()), "; the limit is ",
                human_size(max_request_bytes));
  }
  if (how.by_note != nullptr && !lost_) {
    if (std::string reply = call_by_note(how, request); !reply.empty()) return reply;
  }
  const std::string method = concat("/tensorheap.v1.Allocator/", how.method);
  for (Timeout pause = 100us; !lost_; pause = std::min<Timeout>(pause * 2, 20ms)) {
    TH_TRY(notices_.flush(until));
    if (!how.fds.empty()) {
      auto note = wire::blank<wire::Note>();
      note.import_request = last_request_;
      TH_TRY(send_note(note, until, how.fds));
    }
    auto reply = channel_.call(method, request, until);
    if (reply) return reply;
    const Code code = reply.error().code;
    if (code == Code::state_lost || (code == Code::no_daemon && hung_up(socket()))) break;
    if (code == Code::client_stalled) {
      SocketLock lock(socket_mutex_);
      TH_TRY(read_socket(lock, {}));
    } else if (code != Code::no_daemon) {
      return reply;
    }
    TH_TRY(until.pause(pause));
  }
  lost_ = true;
  waiters.wake_all();
  return fail_lost();
}

Result<Packet> Session::finish_call(const Call& how, Result<std::string> reply) {
  SocketLock lock(socket_mutex_);
  const Result<> read = reply && !reply_fds_.empty() ? Result<>() : read_socket(lock, {});
  // Only a reply's own fds cannot wait until there is room for them.
  const bool unreadable = reply && !read && how.expects_fds && reply_fds_.empty();
  if (unreadable) reply = Failure(read.error());
  if (reply && how.opens_endpoint) {
    if (const auto endpoint = wire::unpack<wire::EndpointReply>(*reply)) {
      endpoints_[(*endpoint)->id].open = true;
    }
  }
  std::erase_if(endpoints_, [](const auto& entry) { return !entry.second.open; });
  awaited_request_ = 0;
  std::vector<UniqueFd> fds = std::exchange(reply_fds_, {});
  lock.unlock();
  if (reply) return Packet{std::move(*reply), std::move(fds)};

  const Code code = reply.error().code;
  if (unreadable || code == Code::timeout || code == Code::interrupted ||
      code == Code::out_of_fds) {
    notify(abi::Notice::abandon, last_request_);
  }
  return Failure(reply.error());
}

}  // namespace tensorheap::detail
