// Publishers and subscribers.
#include "convert.hpp"

using namespace tensorheap;
using namespace tensorheap::c;

tensorheap_error* tensorheap_publish(tensorheap_client* client, const char* name,
                                     const tensorheap_layout* layout,
                                     const tensorheap_publish_options* options,
                                     tensorheap_publisher** out) {
  return make(out, [&]() -> Result<Publisher> {
    TH_REQUIRE(client);
    TH_REQUIRE(name);
    TH_ASSIGN(const auto wanted, from_c(layout));
    TH_ASSIGN(const auto how, from_c(options));
    return client->value.publish(name, wanted, how);
  });
}

tensorheap_error* tensorheap_publisher_acquire(tensorheap_publisher* publisher, int64_t timeout,
                                               tensorheap_outgoing** out) {
  return make(out, [&]() -> Result<OutgoingFrame> {
    TH_REQUIRE(publisher);
    return publisher->value.acquire(Timeout(timeout));
  });
}

tensorheap_error* tensorheap_publisher_try_acquire(tensorheap_publisher* publisher,
                                                   tensorheap_outgoing** out) {
  return make(out, [&]() -> Result<OutgoingFrame> {
    TH_REQUIRE(publisher);
    return publisher->value.try_acquire();
  });
}

tensorheap_error* tensorheap_publisher_send(tensorheap_publisher* publisher,
                                            const tensorheap_array* arrays, size_t count,
                                            const tensorheap_send_options* options, int64_t timeout,
                                            uint64_t* sequence) {
  return run([&]() -> Result<> {
    TH_REQUIRE(publisher);
    TH_ASSIGN(const auto contents, arrays_from_c(arrays, count));
    TH_ASSIGN(const auto how, from_c(options));
    TH_ASSIGN(const uint64_t number, publisher->value.send(contents, how, Timeout(timeout)));
    if (sequence != nullptr) *sequence = number;
    return {};
  });
}

tensorheap_error* tensorheap_publisher_lend(tensorheap_publisher* publisher,
                                            const tensorheap_buffer* buffer,
                                            const tensorheap_send_options* options, int64_t timeout,
                                            uint64_t* sequence) {
  return run([&]() -> Result<> {
    TH_REQUIRE(publisher);
    TH_REQUIRE(buffer);
    TH_ASSIGN(const auto how, from_c(options));
    TH_ASSIGN(const uint64_t number, publisher->value.lend(buffer->value, how, Timeout(timeout)));
    if (sequence != nullptr) *sequence = number;
    return {};
  });
}

tensorheap_error* tensorheap_publisher_take_back(tensorheap_publisher* publisher,
                                                 const tensorheap_buffer* buffer, int64_t timeout,
                                                 bool drop_queued) {
  return run([&]() -> Result<> {
    TH_REQUIRE(publisher);
    TH_REQUIRE(buffer);
    return publisher->value.take_back(buffer->value, {Timeout(timeout), drop_queued});
  });
}

tensorheap_error* tensorheap_publisher_fd(tensorheap_publisher* publisher, int* out) {
  return run_into(out, [&]() -> Result<int> {
    TH_REQUIRE(publisher);
    return publisher->value.fd();
  });
}

size_t tensorheap_publisher_subscribers(tensorheap_publisher* publisher) {
  return publisher != nullptr ? publisher->value.subscribers() : 0;
}

tensorheap_error* tensorheap_publisher_wait_for_subscribers(tensorheap_publisher* publisher,
                                                            size_t count, int64_t timeout) {
  return run([&]() -> Result<> {
    TH_REQUIRE(publisher);
    return publisher->value.wait_for_subscribers(count, Timeout(timeout));
  });
}

void tensorheap_publisher_count_skipped(tensorheap_publisher* publisher, uint64_t frames,
                                        bool as_dropped) {
  if (publisher != nullptr) publisher->value.count_skipped(frames, as_dropped);
}

tensorheap_layout tensorheap_publisher_layout(const tensorheap_publisher* publisher) {
  return publisher != nullptr ? to_c(publisher->value.layout()) : tensorheap_layout{};
}

void tensorheap_publisher_finish(tensorheap_publisher* publisher) {
  if (publisher != nullptr) publisher->value.finish();
}

tensorheap_error* tensorheap_publisher_finish_within(tensorheap_publisher* publisher,
                                                     int64_t timeout) {
  return run([&]() -> Result<> {
    TH_REQUIRE(publisher);
    return publisher->value.finish(Timeout(timeout));
  });
}

void tensorheap_publisher_close(tensorheap_publisher* publisher) {
  if (publisher != nullptr) publisher->value.close();
}

void tensorheap_publisher_free(tensorheap_publisher* publisher) { delete publisher; }

tensorheap_error* tensorheap_subscribe(tensorheap_client* client, const char* name,
                                       const tensorheap_subscribe_options* options,
                                       tensorheap_subscriber** out) {
  return make(out, [&]() -> Result<Subscriber> {
    TH_REQUIRE(client);
    TH_REQUIRE(name);
    TH_ASSIGN(const auto how, from_c(options));
    return client->value.subscribe(name, how);
  });
}

tensorheap_error* tensorheap_subscriber_receive(tensorheap_subscriber* subscriber, int64_t timeout,
                                                tensorheap_frame** out) {
  return make(out, [&]() -> Result<Frame> {
    TH_REQUIRE(subscriber);
    return subscriber->value.receive(Timeout(timeout));
  });
}

tensorheap_error* tensorheap_subscriber_try_receive(tensorheap_subscriber* subscriber,
                                                    tensorheap_frame** out) {
  return make(out, [&]() -> Result<Frame> {
    TH_REQUIRE(subscriber);
    return subscriber->value.try_receive();
  });
}

tensorheap_error* tensorheap_subscriber_receive_batch(tensorheap_subscriber* subscriber,
                                                      size_t most, int64_t linger, int64_t timeout,
                                                      tensorheap_frame** out, size_t* count) {
  return make_batch(most, out, count, [&]() -> Result<std::vector<Frame>> {
    TH_REQUIRE(subscriber);
    return subscriber->value.receive_batch(most, Timeout(linger), Timeout(timeout));
  });
}

tensorheap_error* tensorheap_subscriber_try_receive_more(tensorheap_subscriber* subscriber,
                                                         tensorheap_frame** out) {
  return make(out, [&]() -> Result<Frame> {
    TH_REQUIRE(subscriber);
    return subscriber->value.try_receive_more();
  });
}

bool tensorheap_subscriber_connected(const tensorheap_subscriber* subscriber) {
  return subscriber != nullptr && subscriber->value.connected();
}

tensorheap_error* tensorheap_subscriber_layout(tensorheap_subscriber* subscriber,
                                               tensorheap_layout* out) {
  return run_into(out, [&]() -> Result<tensorheap_layout> {
    TH_REQUIRE(subscriber);
    std::optional<Layout> layout = subscriber->value.layout();
    if (!layout) {
      return fail(Code::not_found, quote(subscriber->value.name()),
                  " has no publisher, or several whose layouts differ");
    }
    const std::lock_guard lock(subscriber->layout_mutex);
    if (subscriber->layout != layout) subscriber->layout = std::move(layout);
    return to_c(*subscriber->layout);
  });
}

bool tensorheap_subscriber_batch_is_over(const tensorheap_subscriber* subscriber) {
  return subscriber != nullptr && subscriber->value.batch_is_over();
}

bool tensorheap_subscriber_at_hold_limit(const tensorheap_subscriber* subscriber) {
  return subscriber != nullptr && subscriber->value.at_hold_limit();
}

tensorheap_error* tensorheap_subscriber_fd(tensorheap_subscriber* subscriber, int* out) {
  return run_into(out, [&]() -> Result<int> {
    TH_REQUIRE(subscriber);
    return subscriber->value.fd();
  });
}

uint64_t tensorheap_subscriber_dropped(const tensorheap_subscriber* subscriber) {
  return subscriber != nullptr ? subscriber->value.dropped() : 0;
}

void tensorheap_subscriber_close(tensorheap_subscriber* subscriber) {
  if (subscriber != nullptr) subscriber->value.close();
}

void tensorheap_subscriber_free(tensorheap_subscriber* subscriber) { delete subscriber; }
