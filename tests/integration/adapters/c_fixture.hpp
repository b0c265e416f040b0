#pragma once

#include <gmock/gmock.h>

#include <array>
#include <cstring>

#include "support/daemon.hpp"
#include "tensorheap/tensorheap.h"

namespace tensorheap::testing {

using ::testing::HasSubstr;
using ::testing::StartsWith;

/// "ok", or "<name>: <message>".
inline std::string said(tensorheap_error* error) {
  std::string text = tensorheap_error_name(error);
  if (error != nullptr) text.append(": ").append(tensorheap_error_message(error));
  tensorheap_error_free(error);
  return text;
}

inline void ok(tensorheap_error* error) {
  if (error != nullptr) throw std::runtime_error(said(error));
}

/// A handle that frees itself. out() is for the call that makes it.
template <typename Handle, void (*free_handle)(Handle*)>
struct Own {
  Own() = default;
  Own(const Own&) = delete;
  ~Own() { free_handle(handle); }
  Handle** out() {
    free_handle(std::exchange(handle, nullptr));
    return &handle;
  }
  operator Handle*() const { return handle; }  // NOLINT(google-explicit-constructor)
  Handle* handle = nullptr;
};

inline constexpr tensorheap_layout page{.size = 4096};
inline constexpr std::int64_t long_enough = 30'000'000'000;

class CApi : public ::testing::Test {
 public:
  CApi() {
    const tensorheap_client_options options{sizeof options, "c", daemon.dir().c_str()};
    ok(tensorheap_connect(&options, client.out()));
  }
  void open_stream(const tensorheap_subscribe_options* options = nullptr) {
    ok(tensorheap_publish(client, "s", &page, nullptr, publisher.out()));
    ok(tensorheap_subscribe(client, "s", options, subscriber.out()));
  }
  void send(const tensorheap_send_options* options = nullptr) {
    ok(tensorheap_publisher_acquire(publisher, long_enough, outgoing.out()));
    ok(tensorheap_outgoing_write(outgoing, view.out()));
    std::memset(tensorheap_view_mutable_data(view), 7, tensorheap_view_size(view));
    view.out();
    ok(tensorheap_outgoing_send(&outgoing.handle, options, nullptr));
  }
  [[nodiscard]] int first_byte() const {
    return *static_cast<const std::uint8_t*>(tensorheap_view_data(view));
  }

  Daemon daemon;
  Own<tensorheap_client, tensorheap_client_free> client;
  Own<tensorheap_buffer, tensorheap_buffer_free> buffer, same;
  Own<tensorheap_publisher, tensorheap_publisher_free> publisher;
  Own<tensorheap_subscriber, tensorheap_subscriber_free> subscriber;
  Own<tensorheap_outgoing, tensorheap_outgoing_free> outgoing;
  Own<tensorheap_frame, tensorheap_frame_free> frame;
  Own<tensorheap_view, tensorheap_view_free> view;
  Own<char, tensorheap_token_free> token;
};

}  // namespace tensorheap::testing
