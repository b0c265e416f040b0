// Publishers, subscribers and frames.
#include "convert.hpp"

using namespace tensorheap;
using namespace tensorheap::c;

namespace {

/// Sends `*frame` by `send`, and frees it if that worked.
template <typename Handle, typename Send>
tensorheap_error* consume(Handle** frame, const tensorheap_send_options* options,
                          uint64_t* sequence, const Send& send) {
  return run([&]() -> Result<> {
    TH_REQUIRE(frame);
    TH_REQUIRE(*frame);
    TH_ASSIGN(const auto how, from_c(options));
    TH_ASSIGN(const uint64_t number, send((*frame)->value, how));
    if (sequence != nullptr) *sequence = number;
    delete std::exchange(*frame, nullptr);
    return {};
  });
}

}  // namespace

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

tensorheap_error* tensorheap_publisher_forward(tensorheap_publisher* publisher,
                                               tensorheap_frame** frame,
                                               const tensorheap_send_options* options,
                                               int64_t timeout, uint64_t* sequence) {
  const auto forward = [&](Frame& received, const SendOptions& how) -> Result<uint64_t> {
    TH_REQUIRE(publisher);
    return publisher->value.forward(received, how, Timeout(timeout));
  };
  return consume(frame, options, sequence, forward);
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

void tensorheap_publisher_finish(tensorheap_publisher* publisher) {
  if (publisher != nullptr) publisher->value.finish();
}

void tensorheap_publisher_close(tensorheap_publisher* publisher) {
  if (publisher != nullptr) publisher->value.close();
}

void tensorheap_publisher_free(tensorheap_publisher* publisher) { delete publisher; }

const tensorheap_memory* tensorheap_outgoing_memory(const tensorheap_outgoing* frame) {
  return memory_of(frame);
}

size_t tensorheap_outgoing_index(const tensorheap_outgoing* frame) {
  return value_of(frame).index();
}

tensorheap_error* tensorheap_outgoing_write(tensorheap_outgoing* frame, tensorheap_view** out) {
  return make(out, [&]() -> Result<WriteView> {
    TH_REQUIRE(frame);
    return frame->value.write();
  });
}

tensorheap_error* tensorheap_outgoing_send(tensorheap_outgoing** frame,
                                           const tensorheap_send_options* options,
                                           uint64_t* sequence) {
  return consume(frame, options, sequence,
                 [](OutgoingFrame& filled, const SendOptions& how) { return filled.send(how); });
}

void tensorheap_outgoing_free(tensorheap_outgoing* frame) { delete frame; }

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

const tensorheap_memory* tensorheap_frame_memory(const tensorheap_frame* frame) {
  return memory_of(frame);
}

uint64_t tensorheap_frame_sequence(const tensorheap_frame* frame) {
  return value_of(frame).sequence();
}

int64_t tensorheap_frame_timestamp(const tensorheap_frame* frame) {
  return value_of(frame).timestamp();
}

uint64_t tensorheap_frame_used(const tensorheap_frame* frame) { return value_of(frame).used(); }

const void* tensorheap_frame_metadata(const tensorheap_frame* frame) {
  return value_of(frame).metadata().data();
}

size_t tensorheap_frame_metadata_size(const tensorheap_frame* frame) {
  return value_of(frame).metadata().size();
}

int tensorheap_frame_fence(const tensorheap_frame* frame) { return value_of(frame).fence(); }

tensorheap_error* tensorheap_frame_read(const tensorheap_frame* frame, int64_t timeout,
                                        tensorheap_view** out) {
  return make(out, [&]() -> Result<ReadView> {
    TH_REQUIRE(frame);
    return frame->value.read(Timeout(timeout));
  });
}

void tensorheap_frame_free(tensorheap_frame* frame) { delete frame; }

void tensorheap_frame_free_fenced(tensorheap_frame* frame, int fence) {
  UniqueFd owned(fence);
  if (frame != nullptr) frame->value.release(std::move(owned));
  delete frame;
}
