// Frames, outgoing and received.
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

tensorheap_error* tensorheap_outgoing_resize(tensorheap_outgoing* frame, const char* field,
                                             const uint64_t* shape, size_t rank) {
  return run([&]() -> Result<> {
    TH_REQUIRE(frame);
    TH_ASSIGN(const auto lengths, shape_from_c(shape, rank));
    return frame->value.resize(field != nullptr ? field : "", lengths);
  });
}

tensorheap_error* tensorheap_outgoing_fill(tensorheap_outgoing* frame,
                                           const tensorheap_array* arrays, size_t count) {
  return run([&]() -> Result<> {
    TH_REQUIRE(frame);
    TH_ASSIGN(const auto contents, arrays_from_c(arrays, count));
    return frame->value.fill(contents);
  });
}

tensorheap_error* tensorheap_outgoing_send(tensorheap_outgoing** frame,
                                           const tensorheap_send_options* options,
                                           uint64_t* sequence) {
  return consume(frame, options, sequence,
                 [](OutgoingFrame& filled, const SendOptions& how) { return filled.send(how); });
}

void tensorheap_outgoing_free(tensorheap_outgoing* frame) { delete frame; }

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

const char* tensorheap_frame_stream(const tensorheap_frame* frame) {
  return value_of(frame).stream().c_str();
}

tensorheap_error* tensorheap_frame_origin(const tensorheap_frame* frame, tensorheap_origin* out) {
  return run_into(out, [&]() -> Result<tensorheap_origin> {
    TH_REQUIRE(frame);
    const std::lock_guard lock(frame->origin_mutex);
    if (!frame->origin) frame->origin = frame->value.origin();
    return tensorheap_origin{frame->origin->stream.c_str(), frame->origin->epoch,
                             frame->origin->sequence};
  });
}

bool tensorheap_frame_redelivered(const tensorheap_frame* frame) {
  return value_of(frame).redelivered();
}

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
