#pragma once

#include <future>

#include "fixture.hpp"

namespace tensorheap::testing {

/// `client` calls and `other` serves. A worker answers a byte with the next one.
class WithService : public WithDaemon {
 protected:
  static Service worker(Client& of, const ServeOptions& options = {}) {
    return must(of.serve("next", Tensor{{UpTo{4}}}, options));
  }
  static void answer(ServiceRequest request) {
    const auto next = static_cast<std::byte>(first_byte(request) + 1);
    must(request.reply(Array{{&next, 1}}, {}, patience));
  }
  /// Until `service` is closed.
  static void serve(Service& service) {
    while (auto request = service.receive()) {
      const auto next = static_cast<std::byte>(first_byte(*request) + 1);
      if (!request->reply(Array{{&next, 1}}, {}, patience)) return;
    }
  }

  Buffer holding(int value) {
    Buffer buffer = must(client.allocate(100));
    fill(buffer, value);
    return buffer;
  }
  static int result_of(PendingCall& pending) { return first_byte(must(pending.result(patience))); }

  Caller caller = must(client.caller("next"));
};

}  // namespace tensorheap::testing
