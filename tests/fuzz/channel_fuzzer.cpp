// The client's gRPC, against a server that answers anything: raw bytes, or well-formed HTTP/2
// frames with any contents.
#include <sys/socket.h>

#include <filesystem>

#include "input.hpp"
#include "os/runtime_dir.hpp"
#include "os/unix_socket.hpp"
#include "session/channel.hpp"

using namespace tensorheap;
using namespace tensorheap::testing;

namespace {

struct Listener {
  std::string dir = std::filesystem::temp_directory_path() / "tensorheap-XXXXXX";
  UniqueFd socket;

  Listener() {
    require(mkdtemp(dir.data()) != nullptr, "a directory can be made");
    socket = listen_socket(dir, api_socket_name, SOCK_STREAM).value();
  }
  ~Listener() { std::filesystem::remove_all(dir); }
};

enum FrameType : char { data_frame = 0, headers_frame = 1, settings_frame = 4 };
enum FrameFlag : char { end_stream = 1, end_headers = 4 };

std::string frame(FrameType type, int flags, std::string_view payload) {
  const std::string header = {0,
                              static_cast<char>(payload.size() >> 8),
                              static_cast<char>(payload.size()),
                              type,
                              static_cast<char>(flags),
                              0,
                              0,
                              0,
                              type == settings_frame ? '\0' : '\1'};
  return concat(header, payload);
}

/// An HPACK literal.
std::string field(std::string_view name, std::string_view value) {
  value = value.substr(0, 126);
  return concat('\0', static_cast<char>(name.size()), name, static_cast<char>(value.size()), value);
}

std::string answer_from(FuzzInput input) {
  std::string answer = frame(settings_frame, 0, "");
  const std::uint8_t shape = input.number();
  if (shape % 8 == 0) return answer += input.rest();
  answer += frame(headers_frame, end_headers, field(":status", "200"));
  std::string trailers;
  for (const char* name : {"grpc-status", "grpc-message", "tensorheap-code"}) {
    if (const auto value = input.text(); !value.empty()) trailers += field(name, value);
  }
  while (!input.empty()) answer += frame(data_frame, 0, input.text());
  return answer += frame(headers_frame, end_headers | end_stream, trailers);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const Listener listener;
  rpc::Channel channel(listener.dir);
  require(channel.dial().has_value(), "the listener answers");
  const UniqueFd server(accept4(listener.socket.get(), nullptr, nullptr, SOCK_NONBLOCK));
  const std::string answer = answer_from({data, size});
  send(server.get(), answer.data(), answer.size(), MSG_NOSIGNAL);
  shutdown(server.get(), SHUT_WR);

  const auto reply = channel.call("/tensorheap.v1.Inspector/GetStatus", "", Deadline(forever));
  require(reply ? reply->size() <= size : reply.error().code != Code::ok,
          "a call gives what the server sent, or an error with a code");
  return 0;
}
