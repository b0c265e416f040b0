#include "session/channel.hpp"

#include <nghttp2/nghttp2.h>
#include <sys/socket.h>

#include <array>
#include <charconv>
#include <optional>

#include "error/fail.hpp"
#include "os/runtime_dir.hpp"
#include "os/unix_socket.hpp"

namespace tensorheap::rpc {
namespace {

/// A compression flag, then the length in four big-endian bytes.
constexpr std::size_t prefix_size = 5;
constexpr std::size_t max_reply_size = 8 << 20;

std::string with_prefix(std::string_view message) {
  std::string framed(1, '\0');
  for (int shift = 24; shift >= 0; shift -= 8) framed += static_cast<char>(message.size() >> shift);
  return framed += message;
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t at = 0; at < text.size(); ++at) {
    unsigned char byte = text[at];
    if (byte == '%' && at + 2 < text.size()) {
      std::from_chars(&text[at + 1], &text[at + 1] + 2, byte, 16);
      at += 2;
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

std::uint32_t to_number(std::string_view text) {
  std::uint32_t number = 0;
  std::from_chars(text.begin(), text.end(), number);
  return number;
}

/// For failures that gRPC itself reports, which carry no code of ours.
Code from_grpc_status(std::uint32_t status) {
  constexpr std::uint32_t cancelled = 1;
  constexpr std::uint32_t resource_exhausted = 8;
  constexpr std::uint32_t unimplemented = 12;
  constexpr std::uint32_t unavailable = 14;
  if (status == resource_exhausted) return Code::too_large;
  if (status == unimplemented) return Code::unsupported;
  return status == cancelled || status == unavailable ? Code::no_daemon : Code::protocol;
}

nghttp2_nv header(std::string_view name, std::string_view value) {
  const auto bytes = [](std::string_view text) {
    return reinterpret_cast<std::uint8_t*>(const_cast<char*>(text.data()));
  };
  return {bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

std::string_view as_text(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

}  // namespace

class Channel::Connection {
 public:
  explicit Connection(UniqueFd socket) : socket_(std::move(socket)) {
    nghttp2_session_callbacks* callbacks = nullptr;
    if (nghttp2_session_callbacks_new(&callbacks) != 0) throw std::bad_alloc();
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    const int made = nghttp2_session_client_new(&session_, callbacks, this);
    nghttp2_session_callbacks_del(callbacks);
    if (made != 0) throw std::bad_alloc();
    constexpr std::int32_t window = 1 << 20;
    const nghttp2_settings_entry setting{NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, window};
    nghttp2_submit_settings(session_, NGHTTP2_FLAG_NONE, &setting, 1);
    nghttp2_session_set_local_window_size(session_, NGHTTP2_FLAG_NONE, 0, window);
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() { nghttp2_session_del(session_); }

  /// False if the call was left unfinished, which spoils the connection.
  [[nodiscard]] bool idle() const { return call_.closed && call_.status.has_value(); }

  Result<> run(std::string_view method, std::string_view request, const Deadline& deadline,
               const std::function<bool(std::string_view)>& on_message) {
    call_ = {.request = with_prefix(request)};
    const std::array headers = {header(":method", "POST"), header(":scheme", "http"),
                                header(":path", method), header(":authority", "localhost"),
                                header("content-type", "application/grpc"),
                                header("te", "trailers"),
                                // The first release sends none, which is how the daemon knows it.
                                header("user-agent", "tensorheap/" TENSORHEAP_VERSION)};
    const nghttp2_data_provider body{.read_callback = on_body};
    if (nghttp2_submit_request(session_, nullptr, headers.data(), headers.size(), &body, nullptr) <
        0) {
      return broken();
    }
    while (!call_.closed) {
      TH_TRY(flush(deadline));
      if (!call_.closed) TH_TRY(read_some(deadline));
      TH_ASSIGN(const bool wanted, deliver(on_message));
      if (!wanted) return {};
    }
    if (!call_.status) return broken();
    if (*call_.status == 0) return {};
    return fail(call_.code.value_or(from_grpc_status(*call_.status)), call_.message);
  }

 private:
  struct Call {
    std::string request;
    std::size_t sent = 0;
    std::string received;
    std::optional<std::uint32_t> status;
    std::optional<Code> code;
    std::string message;
    bool closed = false;
  };

  static Failure broken() { return fail(Code::no_daemon, "the connection to the daemon broke"); }

  /// Gathers all frames into one write, so that the daemon wakes once.
  Result<> flush(const Deadline& deadline) {
    outgoing_.clear();
    const std::uint8_t* data = nullptr;
    while (const ssize_t size = nghttp2_session_mem_send(session_, &data)) {
      if (size < 0) return broken();
      outgoing_ += as_text(data, size);
    }
    for (std::string_view rest = outgoing_; !rest.empty();) {
      const ssize_t sent = send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
      if (sent >= 0) {
        rest.remove_prefix(sent);
      } else if (errno == EAGAIN) {
        TH_TRY(deadline.poll(socket_.get(), POLLOUT));
      } else {
        return broken();
      }
    }
    return {};
  }

  Result<> read_some(const Deadline& deadline) {
    TH_TRY(deadline.poll(socket_.get()));
    std::array<std::uint8_t, 16384> bytes;
    const ssize_t size = recv(socket_.get(), bytes.data(), bytes.size(), 0);
    if (size < 0 && errno == EAGAIN) return {};
    if (size <= 0 || nghttp2_session_mem_recv(session_, bytes.data(), size) < 0) return broken();
    return {};
  }

  Result<bool> deliver(const std::function<bool(std::string_view)>& on_message) {
    std::string_view rest = call_.received;
    while (rest.size() >= prefix_size) {
      std::size_t size = 0;
      for (const unsigned char byte : rest.substr(1, 4)) size = size << 8 | byte;
      if (rest[0] != 0 || size > max_reply_size) {
        return fail(Code::protocol, "the daemon's reply is compressed or too large");
      }
      if (rest.size() < prefix_size + size) break;
      if (!on_message(rest.substr(prefix_size, size))) return false;
      rest.remove_prefix(prefix_size + size);
    }
    call_.received.erase(0, call_.received.size() - rest.size());
    return true;
  }

  static Call& call_of(void* self) { return static_cast<Connection*>(self)->call_; }

  static ssize_t on_body(nghttp2_session* /*session*/, std::int32_t /*stream*/, std::uint8_t* out,
                         std::size_t room, std::uint32_t* flags, nghttp2_data_source* /*source*/,
                         void* self) {
    Call& call = call_of(self);
    const std::size_t size = call.request.copy(reinterpret_cast<char*>(out), room, call.sent);
    call.sent += size;
    if (call.sent == call.request.size()) *flags |= NGHTTP2_DATA_FLAG_EOF;
    return static_cast<ssize_t>(size);
  }

  static int on_header(nghttp2_session* /*session*/, const nghttp2_frame* /*frame*/,
                       const std::uint8_t* name_data, std::size_t name_size,
                       const std::uint8_t* value_data, std::size_t value_size,
                       std::uint8_t /*flags*/, void* self) {
    const std::string_view name = as_text(name_data, name_size);
    const std::string_view value = as_text(value_data, value_size);
    Call& call = call_of(self);
    if (name == "grpc-status") call.status = to_number(value);
    if (name == "grpc-message") call.message = percent_decoded(value);
    if (name == "tensorheap-code" && to_number(value) != 0)
      call.code = static_cast<Code>(to_number(value));
    return 0;
  }

  static int on_data(nghttp2_session* /*session*/, std::uint8_t /*flags*/, std::int32_t /*stream*/,
                     const std::uint8_t* data, std::size_t size, void* self) {
    call_of(self).received += as_text(data, size);
    return 0;
  }

  static int on_close(nghttp2_session* /*session*/, std::int32_t /*stream*/,
                      std::uint32_t /*error*/, void* self) {
    call_of(self).closed = true;
    return 0;
  }

  UniqueFd socket_;
  nghttp2_session* session_ = nullptr;
  Call call_;
  std::string outgoing_;
};

Channel::Channel(std::string dir) : dir_(std::move(dir)) {}
Channel::Channel(Channel&&) noexcept = default;
Channel& Channel::operator=(Channel&&) noexcept = default;
Channel::~Channel() = default;

Result<> Channel::dial() {
  if (connection_) return {};
  TH_ASSIGN(UniqueFd socket, connect_socket(dir_, api_socket_name, SOCK_STREAM));
  connection_ = std::make_unique<Connection>(std::move(socket));
  return {};
}

Result<> Channel::stream(std::string_view method, std::string_view request,
                         const Deadline& deadline,
                         const std::function<bool(std::string_view)>& on_message) {
  TH_TRY(dial());
  auto outcome = connection_->run(method, request, deadline, on_message);
  // After a refusal for size, the daemon may have ended the call with the request half sent.
  const bool suspect = !outcome && (outcome.error().code == Code::no_daemon ||
                                    outcome.error().code == Code::too_large);
  if (suspect || !connection_->idle()) connection_.reset();
  return outcome;
}

Result<std::string> Channel::call(std::string_view method, std::string_view request,
                                  const Deadline& deadline) {
  std::optional<std::string> reply;
  TH_TRY(stream(method, request, deadline, [&](std::string_view message) {
    reply = message;
    return true;
  }));
  if (!reply) return fail(Code::protocol, "the daemon sent no reply to ", method);
  return std::move(*reply);
}

}  // namespace tensorheap::rpc
