// How the model server and its clients talk. Each client has a name, and two streams:
//
//   NAME/calls     a frame that holds a serialised request opens it; an empty one executes it
//   NAME/replies   one frame for each call, with the call's timestamp; empty, or an error's text.
//                  Its metadata is how many nanoseconds the model ran
#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <tensorheap/relocation.hpp>

namespace model_server {

namespace th = tensorheap;

inline constexpr th::Blob message_layout{65536};
inline constexpr th::Timeout patience = std::chrono::seconds(60);

inline th::Result<> send_text(th::Publisher& publisher, std::string_view text,
                              std::int64_t timestamp, th::Timeout inference = {}) {
  if (text.size() > message_layout.size) {
    return tl::unexpected(th::Error{th::Code::too_large, "a message is at most 64 KiB"});
  }
  return publisher.acquire(patience).and_then([&](th::OutgoingFrame frame) {
    return frame.write()
        .map([&](const th::WriteView& view) {
          text.copy(reinterpret_cast<char*>(view.data()), text.size());
        })
        .and_then([&] {
          return frame.send({.used = text.size(),
                             .timestamp = timestamp,
                             .metadata = as_bytes(std::span(&inference, 1))});
        })
        .map([](std::uint64_t /*sequence*/) {});
  });
}

inline th::Result<std::string> text_of(const th::Frame& frame) {
  return frame.read(patience).map([&](const th::ReadView& view) {
    return std::string(reinterpret_cast<const char*>(view.data()), frame.used());
  });
}

/// A client's end.
struct Connection {
  th::Subscriber replies;
  th::Publisher calls;
  /// How much of the last call the model took.
  th::Timeout inference{};

  /// Waits for the server, so either may start first.
  static th::Result<Connection> open(th::Client& client, const std::string& name) {
    auto replies = client.subscribe(name + "/replies", {.depth = 1, .hold = 1});
    if (!replies) return tl::unexpected(replies.error());
    auto calls = client.publish(name + "/calls", message_layout);
    if (!calls) return tl::unexpected(calls.error());
    return calls->wait_for_subscribers(1, patience).map([&] {
      return Connection{std::move(*replies), std::move(*calls)};
    });
  }

  th::Result<> load(const th::RelocatedRequest& request) {
    return request.serialize().and_then([&](const std::string& bytes) { return call(bytes); });
  }

  th::Result<> execute(th::RelocatedRequest& request) {
    return request.flush_inputs().and_then([&] { return call({}); }).and_then([&] {
      return request.flush_outputs();
    });
  }

 private:
  th::Result<> call(std::string_view text) {
    const std::int64_t now = std::chrono::steady_clock::now().time_since_epoch().count();
    if (auto sent = send_text(calls, text, now); !sent) return sent;
    auto reply = replies.receive(patience);
    // An earlier client of this name may have died with a reply on its way.
    while (reply && reply->timestamp() != now) {
      reply->release();
      reply = replies.receive(patience);
    }
    if (reply && reply->metadata().size() == sizeof(th::Timeout::rep)) {
      th::Timeout::rep nanoseconds = 0;
      std::memcpy(&nanoseconds, reply->metadata().data(), sizeof nanoseconds);
      inference = th::Timeout(nanoseconds);
    }
    return reply.and_then(text_of).and_then([](const std::string& error) -> th::Result<> {
      if (error.empty()) return {};
      return tl::unexpected(th::Error{th::Code::system, "the server says: " + error});
    });
  }
};

}  // namespace model_server
