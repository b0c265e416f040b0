// Shares a tensor, then sends an image down a stream: tensorheap run -- example_c
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensorheap/tensorheap.h>

static const int64_t second = 1000000000;

static void check(tensorheap_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", tensorheap_error_message(error));
  tensorheap_error_free(error);
  exit(1);
}

static void share_a_tensor(tensorheap_client* writer, tensorheap_client* reader) {
  const tensorheap_layout layout = {
      .kind = TENSORHEAP_TENSOR, .dtype = TENSORHEAP_FLOAT32, .rank = 2, .shape = {1, 1000}};
  tensorheap_buffer* scores;
  tensorheap_view* view;
  check(tensorheap_allocate(writer, &layout, NULL, &scores));
  check(tensorheap_buffer_write(scores, &view));
  ((float*)tensorheap_view_mutable_data(view))[281] = 0.75F;
  tensorheap_view_free(view);

  char* token;
  tensorheap_buffer* same;
  check(tensorheap_buffer_share(scores, NULL, &token));
  check(tensorheap_open(reader, token, &same));
  check(tensorheap_buffer_read(same, &view));
  printf("score 281 is %.2f\n", ((const float*)tensorheap_view_data(view))[281]);
  tensorheap_view_free(view);
  tensorheap_token_free(token);
  tensorheap_buffer_free(same);
  tensorheap_buffer_free(scores);
}

static void send_an_image(tensorheap_client* writer, tensorheap_client* reader) {
  const tensorheap_layout layout = {
      .kind = TENSORHEAP_IMAGE, .format = "GRAY8", .width = 300, .height = 200};
  const tensorheap_needs needs = {.struct_size = sizeof needs, .stride_alignment = 64};
  const tensorheap_subscribe_options options = {.struct_size = sizeof options, .needs = &needs};
  tensorheap_subscriber* subscriber;
  tensorheap_publisher* publisher;
  check(tensorheap_subscribe(reader, "camera", &options, &subscriber));
  check(tensorheap_publish(writer, "camera", &layout, NULL, &publisher));

  tensorheap_outgoing* outgoing;
  tensorheap_view* view;
  check(tensorheap_publisher_acquire(publisher, second, &outgoing));
  check(tensorheap_outgoing_write(outgoing, &view));
  memset(tensorheap_view_mutable_data(view), 7, tensorheap_view_size(view));
  tensorheap_view_free(view);
  check(tensorheap_outgoing_send(&outgoing, NULL, NULL));

  tensorheap_frame* frame;
  check(tensorheap_subscriber_receive(subscriber, second, &frame));
  check(tensorheap_frame_read(frame, second, &view));
  const tensorheap_plane gray = tensorheap_view_plane(view, 0);
  printf("frame %d has a stride of %d, and starts with %d\n", (int)tensorheap_frame_sequence(frame),
         (int)gray.stride, *(const uint8_t*)gray.data);
  tensorheap_view_free(view);
  tensorheap_frame_free(frame);
  tensorheap_publisher_free(publisher);
  tensorheap_subscriber_free(subscriber);
}

int main(void) {
  // These two would usually be in different processes.
  tensorheap_client* writer;
  tensorheap_client* reader;
  check(tensorheap_connect(NULL, &writer));
  check(tensorheap_connect(NULL, &reader));
  share_a_tensor(writer, reader);
  send_an_image(writer, reader);
  tensorheap_client_free(reader);
  tensorheap_client_free(writer);
  return 0;
}
