// The C API, for C and for languages that bind to it. Link libtensorheap-c (pkg-config name
// tensorheap-c). It follows the C++ API call for call, and those headers have the details.
//
// - A call that can fail returns NULL on success, and otherwise an error that the caller frees.
//   A handle that it would have given through `out` is then NULL. No state is kept per thread.
// - Options may be NULL. Arguments are borrowed for the call alone.
// - Each handle is freed by one call, which accepts NULL. Handles may be freed in any order, and
//   by any thread, but not while another thread is using that same handle.
// - Getters give zero or "" for NULL. What they return lasts as long as the handle.
#ifndef TENSORHEAP_TENSORHEAP_H
#define TENSORHEAP_TENSORHEAP_H

#include "tensorheap/c_types.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TENSORHEAP_RESULT __attribute__((warn_unused_result)) tensorheap_error*

/// "major.minor.patch".
const char* tensorheap_version(void);

// Errors

/// An enum tensorheap_code; TENSORHEAP_OK for NULL.
uint32_t tensorheap_error_code(const tensorheap_error* error);
/// The code's name, such as "unknown_heap".
const char* tensorheap_error_name(const tensorheap_error* error);
/// Names the cause and, where there is one, the remedy.
const char* tensorheap_error_message(const tensorheap_error* error);
void tensorheap_error_free(tensorheap_error* error);

// Records

/// A layout of several arrays in one buffer. It borrows `fields`.
tensorheap_layout tensorheap_record(const tensorheap_field* fields, size_t count);
/// 0 unless `layout` is a record.
size_t tensorheap_layout_field_count(const tensorheap_layout* layout);
/// All zero past the last field. It borrows what `layout` does.
tensorheap_field tensorheap_layout_field(const tensorheap_layout* layout, size_t index);

// The color of an image

/// Call it once the layout's `kind` is TENSORHEAP_IMAGE. `color` is an enum tensorheap_color. With
/// `full_range`, samples span 0 to 255. It is kept in `shape`, which an image does not use.
void tensorheap_layout_set_color(tensorheap_layout* layout, uint32_t color, bool full_range);
uint32_t tensorheap_layout_color(const tensorheap_layout* layout);
bool tensorheap_layout_full_range(const tensorheap_layout* layout);

// Clients

TENSORHEAP_RESULT tensorheap_connect(const tensorheap_client_options* options,
                                     tensorheap_client** out);
/// Closes what the client made. Those handles must still be freed; views stay valid.
void tensorheap_client_free(tensorheap_client* client);
/// Releases every buffer of the client. Their handles must still be freed.
TENSORHEAP_RESULT tensorheap_release_all(tensorheap_client* client);

// Buffers

TENSORHEAP_RESULT tensorheap_allocate(tensorheap_client* client, const tensorheap_layout* layout,
                                      const tensorheap_allocate_options* options,
                                      tensorheap_buffer** out);
/// Opens what tensorheap_buffer_share() gave, in any process.
TENSORHEAP_RESULT tensorheap_open(tensorheap_client* client, const char* token,
                                  tensorheap_buffer** out);
/// Adopts a dma-buf or a sealed memfd. `fds` stay the caller's: one, or one for each plane.
TENSORHEAP_RESULT tensorheap_import(tensorheap_client* client, const int* fds, size_t fd_count,
                                    const tensorheap_layout* layout,
                                    const tensorheap_import_options* options,
                                    tensorheap_buffer** out);
/// The kept buffer with this machine-wide name, made if there is none. If
/// tensorheap_buffer_created(), fill it and commit it; other callers wait for `fill_timeout`.
TENSORHEAP_RESULT tensorheap_keep(tensorheap_client* client, const char* name,
                                  const tensorheap_layout* layout,
                                  const tensorheap_allocate_options* options, int64_t fill_timeout,
                                  tensorheap_buffer** out);
TENSORHEAP_RESULT tensorheap_open_kept(tensorheap_client* client, const char* name, int64_t timeout,
                                       tensorheap_buffer** out);
/// Frees a kept buffer's name. The memory goes with its last holder.
TENSORHEAP_RESULT tensorheap_remove(tensorheap_client* client, const char* name);

const tensorheap_memory* tensorheap_buffer_memory(const tensorheap_buffer* buffer);
TENSORHEAP_RESULT tensorheap_buffer_read(const tensorheap_buffer* buffer, tensorheap_view** out);
TENSORHEAP_RESULT tensorheap_buffer_write(tensorheap_buffer* buffer, tensorheap_view** out);
/// Free the token with tensorheap_token_free().
TENSORHEAP_RESULT tensorheap_buffer_share(const tensorheap_buffer* buffer,
                                          const tensorheap_share_options* options, char** out);
void tensorheap_token_free(char* token);
uint64_t tensorheap_buffer_used(const tensorheap_buffer* buffer);
TENSORHEAP_RESULT tensorheap_buffer_set_used(tensorheap_buffer* buffer, uint64_t bytes);
bool tensorheap_buffer_created(const tensorheap_buffer* buffer);
/// With `seal`, nobody can open it for writing afterwards.
TENSORHEAP_RESULT tensorheap_buffer_commit(tensorheap_buffer* buffer, bool seal);
void tensorheap_buffer_free(tensorheap_buffer* buffer);

// The memory of a buffer or a frame

const char* tensorheap_memory_id(const tensorheap_memory* memory);
const char* tensorheap_memory_name(const tensorheap_memory* memory);
const char* tensorheap_memory_heap(const tensorheap_memory* memory);
uint64_t tensorheap_memory_size(const tensorheap_memory* memory);
uint64_t tensorheap_memory_capacity(const tensorheap_memory* memory);
bool tensorheap_memory_writable(const tensorheap_memory* memory);
/// With the actual sizes.
tensorheap_layout tensorheap_memory_layout(const tensorheap_memory* memory);
/// With TENSORHEAP_UP_TO where a size may vary.
tensorheap_layout tensorheap_memory_bounds(const tensorheap_memory* memory);
tensorheap_traits tensorheap_memory_traits(const tensorheap_memory* memory);
/// The borrowed fd that holds the byte at `offset`, and where in it. `fd_offset` may be NULL.
TENSORHEAP_RESULT tensorheap_memory_fd(const tensorheap_memory* memory, uint64_t offset, int* fd,
                                       uint64_t* fd_offset);
/// The borrowed AHardwareBuffer*, or NULL for other memory.
void* tensorheap_memory_hardware_buffer(const tensorheap_memory* memory);
/// The whole capacity, at an address that never changes, with no cache sync and no fence wait.
TENSORHEAP_RESULT tensorheap_memory_map(const tensorheap_memory* memory, void** out);
/// The buffer's attachment under `key`, made on first use. Every frame that arrives in the same
/// buffer finds the same one. `key` is any address that the caller owns. `type` is copied.
TENSORHEAP_RESULT tensorheap_memory_attachment(const tensorheap_memory* memory, const void* key,
                                               const tensorheap_attachment_type* type, void** out);
/// The 16 bytes of the GPU that an opaque fd is on; else zeros.
const uint8_t* tensorheap_memory_device_uuid(const tensorheap_memory* memory);

// CUDA. <tensorheap/cuda.hpp> says when the library waits for the GPU.

/// A CUdeviceptr for memory of a cuda:N heap, and the number of its device, which may be NULL. For
/// a frame with a fence, wait for that first.
TENSORHEAP_RESULT tensorheap_cuda_pointer(const tensorheap_memory* memory, uint64_t* address,
                                          int* device);
/// Pins `host` memory, once for each buffer. `address` is for kernels on `device`, and may be NULL.
TENSORHEAP_RESULT tensorheap_cuda_pin(const tensorheap_memory* memory, int device,
                                      uint64_t* address);

// Views

const void* tensorheap_view_data(const tensorheap_view* view);
/// NULL for a read scope.
void* tensorheap_view_mutable_data(tensorheap_view* view);
size_t tensorheap_view_size(const tensorheap_view* view);
/// An image's plane; anything else is one row of bytes. All zero past the last plane. Only a write
/// scope's may be written.
tensorheap_plane tensorheap_view_plane(const tensorheap_view* view, size_t index);
TENSORHEAP_RESULT tensorheap_view_field(const tensorheap_view* view, const char* name,
                                        tensorheap_field_view* out);
/// Ends the scope, with the closing cache sync where the heap needs one.
void tensorheap_view_free(tensorheap_view* view);

// Publishing

TENSORHEAP_RESULT tensorheap_publish(tensorheap_client* client, const char* name,
                                     const tensorheap_layout* layout,
                                     const tensorheap_publish_options* options,
                                     tensorheap_publisher** out);
TENSORHEAP_RESULT tensorheap_publisher_acquire(tensorheap_publisher* publisher, int64_t timeout,
                                               tensorheap_outgoing** out);
/// Gives NULL, and no error, when there is no frame to be had.
TENSORHEAP_RESULT tensorheap_publisher_try_acquire(tensorheap_publisher* publisher,
                                                   tensorheap_outgoing** out);
/// Acquires, fills and sends: one array, or one for each field of a record. `sequence` may be NULL.
TENSORHEAP_RESULT tensorheap_publisher_send(tensorheap_publisher* publisher,
                                            const tensorheap_array* arrays, size_t count,
                                            const tensorheap_send_options* options, int64_t timeout,
                                            uint64_t* sequence);
/// Sends a received frame on with no copy. On success it frees `*frame` and sets it to NULL.
/// `sequence` may be NULL.
TENSORHEAP_RESULT tensorheap_publisher_forward(tensorheap_publisher* publisher,
                                               tensorheap_frame** frame,
                                               const tensorheap_send_options* options,
                                               int64_t timeout, uint64_t* sequence);
/// Sends a buffer of this client as it is. Write to it again only once it has been taken back.
TENSORHEAP_RESULT tensorheap_publisher_lend(tensorheap_publisher* publisher,
                                            const tensorheap_buffer* buffer,
                                            const tensorheap_send_options* options, int64_t timeout,
                                            uint64_t* sequence);
/// Waits until nobody has a buffer that was lent. With `drop_queued`, latest queues give it up.
TENSORHEAP_RESULT tensorheap_publisher_take_back(tensorheap_publisher* publisher,
                                                 const tensorheap_buffer* buffer, int64_t timeout,
                                                 bool drop_queued);
/// For poll(); borrowed. When it is readable, call try_acquire until there is no frame.
TENSORHEAP_RESULT tensorheap_publisher_fd(tensorheap_publisher* publisher, int* out);
size_t tensorheap_publisher_subscribers(tensorheap_publisher* publisher);
TENSORHEAP_RESULT tensorheap_publisher_wait_for_subscribers(tensorheap_publisher* publisher,
                                                            size_t count, int64_t timeout);
/// Tells the operator of frames that the source passed over. With `as_dropped`, subscribers count
/// them too.
void tensorheap_publisher_count_skipped(tensorheap_publisher* publisher, uint64_t frames,
                                        bool as_dropped);
/// As it was given, with its bounds.
tensorheap_layout tensorheap_publisher_layout(const tensorheap_publisher* publisher);
/// Closes, and has subscribers get TENSORHEAP_ERROR_END_OF_STREAM once they have drained.
/// With `retain`, it keeps the stream for late subscribers until it is closed.
void tensorheap_publisher_finish(tensorheap_publisher* publisher);
/// The same, after waiting for lossless groups to release every frame. After a timeout the
/// publisher is still open.
TENSORHEAP_RESULT tensorheap_publisher_finish_within(tensorheap_publisher* publisher,
                                                     int64_t timeout);
/// Leaves the stream and ends other threads' waits. The handle must still be freed.
void tensorheap_publisher_close(tensorheap_publisher* publisher);
void tensorheap_publisher_free(tensorheap_publisher* publisher);

const tensorheap_memory* tensorheap_outgoing_memory(const tensorheap_outgoing* frame);
/// Where its buffer stands in the `pool` of tensorheap_publish_options.
size_t tensorheap_outgoing_index(const tensorheap_outgoing* frame);
TENSORHEAP_RESULT tensorheap_outgoing_write(tensorheap_outgoing* frame, tensorheap_view** out);
/// Sets the sizes that may vary. `shape` is a tensor's whole shape, or an image's height and width.
/// `field` is NULL unless the frame is a record. Shortening only the first axis keeps the contents.
TENSORHEAP_RESULT tensorheap_outgoing_resize(tensorheap_outgoing* frame, const char* field,
                                             const uint64_t* shape, size_t rank);
/// Resizes and copies: one array, or one for each field of a record.
TENSORHEAP_RESULT tensorheap_outgoing_fill(tensorheap_outgoing* frame,
                                           const tensorheap_array* arrays, size_t count);
/// On success it frees `*frame` and sets it to NULL; otherwise the frame is still held.
/// `sequence` may be NULL.
TENSORHEAP_RESULT tensorheap_outgoing_send(tensorheap_outgoing** frame,
                                           const tensorheap_send_options* options,
                                           uint64_t* sequence);
/// Gives the buffer back unsent.
void tensorheap_outgoing_free(tensorheap_outgoing* frame);

// Subscribing

TENSORHEAP_RESULT tensorheap_subscribe(tensorheap_client* client, const char* name,
                                       const tensorheap_subscribe_options* options,
                                       tensorheap_subscriber** out);
TENSORHEAP_RESULT tensorheap_subscriber_receive(tensorheap_subscriber* subscriber, int64_t timeout,
                                                tensorheap_frame** out);
/// Gives NULL, and no error, when the queue is empty.
TENSORHEAP_RESULT tensorheap_subscriber_try_receive(tensorheap_subscriber* subscriber,
                                                    tensorheap_frame** out);
/// Waits for one frame, and then up to `linger` for more. `out` has room for `most` frames, and
/// `*count` says how many it got: 0 only with an error. A redelivered frame comes alone.
TENSORHEAP_RESULT tensorheap_subscriber_receive_batch(tensorheap_subscriber* subscriber,
                                                      size_t most, int64_t linger, int64_t timeout,
                                                      tensorheap_frame** out, size_t* count);
/// For a batch that an event loop gathers: as try_receive, but it leaves a redelivered frame in the
/// queue, and gives NULL in place of an error that the next call will report.
TENSORHEAP_RESULT tensorheap_subscriber_try_receive_more(tensorheap_subscriber* subscriber,
                                                         tensorheap_frame** out);
/// The last try_receive_more gave NULL for a reason that waiting will not change.
bool tensorheap_subscriber_batch_is_over(const tensorheap_subscriber* subscriber);
/// It has a live publisher.
bool tensorheap_subscriber_connected(const tensorheap_subscriber* subscriber);
/// What the publisher gave, with its bounds. TENSORHEAP_ERROR_NOT_FOUND if there is none, or if
/// they differ. What `*out` points to lasts until a later call of this finds another layout.
TENSORHEAP_RESULT tensorheap_subscriber_layout(tensorheap_subscriber* subscriber,
                                               tensorheap_layout* out);
bool tensorheap_subscriber_at_hold_limit(const tensorheap_subscriber* subscriber);
/// For poll(); borrowed. When it is readable, call try_receive until there is no frame.
TENSORHEAP_RESULT tensorheap_subscriber_fd(tensorheap_subscriber* subscriber, int* out);
uint64_t tensorheap_subscriber_dropped(const tensorheap_subscriber* subscriber);
/// Leaves the stream and ends other threads' waits. The handle must still be freed.
void tensorheap_subscriber_close(tensorheap_subscriber* subscriber);
void tensorheap_subscriber_free(tensorheap_subscriber* subscriber);

const tensorheap_memory* tensorheap_frame_memory(const tensorheap_frame* frame);
uint64_t tensorheap_frame_sequence(const tensorheap_frame* frame);
/// CLOCK_MONOTONIC, in nanoseconds.
int64_t tensorheap_frame_timestamp(const tensorheap_frame* frame);
uint64_t tensorheap_frame_used(const tensorheap_frame* frame);
/// The stream that it came on.
const char* tensorheap_frame_stream(const tensorheap_frame* frame);
/// Its own stream, epoch and sequence, unless it was forwarded or sent with a cause or an origin.
/// The stream's name lasts as long as the frame.
TENSORHEAP_RESULT tensorheap_frame_origin(const tensorheap_frame* frame, tensorheap_origin* out);
/// Another member of the group had received it, and died.
bool tensorheap_frame_redelivered(const tensorheap_frame* frame);
const void* tensorheap_frame_metadata(const tensorheap_frame* frame);
size_t tensorheap_frame_metadata_size(const tensorheap_frame* frame);
/// The borrowed sync_file that the frame was sent with, or -1.
int tensorheap_frame_fence(const tensorheap_frame* frame);
/// Waits up to `timeout` for the frame's fence, if it has one.
TENSORHEAP_RESULT tensorheap_frame_read(const tensorheap_frame* frame, int64_t timeout,
                                        tensorheap_view** out);
/// The frame goes back once its views are freed too. A request goes back at once: its views stay
/// mapped, but the caller may write to them again.
void tensorheap_frame_free(tensorheap_frame* frame);
/// As tensorheap_frame_free(), but the buffer is not reused before `fence` signals. It takes the
/// fd over.
void tensorheap_frame_free_fenced(tensorheap_frame* frame, int fence);

// Serving. A service's calls are those of a subscriber.

/// Becomes one of any number of workers, which must agree on the layout of a `reply`.
TENSORHEAP_RESULT tensorheap_serve(tensorheap_client* client, const char* name,
                                   const tensorheap_layout* reply,
                                   const tensorheap_serve_options* options,
                                   tensorheap_service** out);
TENSORHEAP_RESULT tensorheap_service_receive(tensorheap_service* service, int64_t timeout,
                                             tensorheap_request** out);
TENSORHEAP_RESULT tensorheap_service_try_receive(tensorheap_service* service,
                                                 tensorheap_request** out);
TENSORHEAP_RESULT tensorheap_service_receive_batch(tensorheap_service* service, size_t most,
                                                   int64_t linger, int64_t timeout,
                                                   tensorheap_request** out, size_t* count);
TENSORHEAP_RESULT tensorheap_service_try_receive_more(tensorheap_service* service,
                                                      tensorheap_request** out);
bool tensorheap_service_batch_is_over(const tensorheap_service* service);
TENSORHEAP_RESULT tensorheap_service_fd(tensorheap_service* service, int* out);
bool tensorheap_service_at_hold_limit(const tensorheap_service* service);
/// As it was given, with its bounds.
tensorheap_layout tensorheap_service_reply_layout(const tensorheap_service* service);
/// What it has not answered goes to other workers. The handle must still be freed.
void tensorheap_service_close(tensorheap_service* service);
void tensorheap_service_free(tensorheap_service* service);

/// A frame to fill, whose tensorheap_outgoing_send() answers the request. If a request is freed
/// with no answer under way, its call fails.
TENSORHEAP_RESULT tensorheap_request_acquire_reply(tensorheap_request* request, int64_t timeout,
                                                   tensorheap_outgoing** out);
/// Acquires a reply, fills it and sends it. On success it frees `*request` and sets it to NULL.
TENSORHEAP_RESULT tensorheap_request_reply(tensorheap_request** request,
                                           const tensorheap_array* arrays, size_t count,
                                           const tensorheap_send_options* options, int64_t timeout);
/// The call fails with TENSORHEAP_ERROR_REQUEST_FAILED, and the first 256 bytes of `why`. On
/// success it frees `*request` and sets it to NULL.
TENSORHEAP_RESULT tensorheap_request_fail(tensorheap_request** request, const char* why);

// Calling

TENSORHEAP_RESULT tensorheap_open_caller(tensorheap_client* client, const char* name,
                                         const tensorheap_caller_options* options,
                                         tensorheap_caller** out);
/// Submits and waits for the reply, within one timeout. With no worker, it waits for one.
TENSORHEAP_RESULT tensorheap_caller_call(tensorheap_caller* caller,
                                         tensorheap_call_argument argument,
                                         const tensorheap_send_options* options, int64_t timeout,
                                         tensorheap_frame** out);
/// Waits only for a place among the calls in flight.
TENSORHEAP_RESULT tensorheap_caller_submit(tensorheap_caller* caller,
                                           tensorheap_call_argument argument,
                                           const tensorheap_send_options* options, int64_t timeout,
                                           tensorheap_pending_call** out);
/// Gives NULL, and no error, when there is no place.
TENSORHEAP_RESULT tensorheap_caller_try_submit(tensorheap_caller* caller,
                                               tensorheap_call_argument argument,
                                               const tensorheap_send_options* options,
                                               tensorheap_pending_call** out);
/// For poll(); borrowed. When it is readable, call the next function, and then ask each pending
/// call whether it is done.
TENSORHEAP_RESULT tensorheap_caller_fd(tensorheap_caller* caller, int* out);
TENSORHEAP_RESULT tensorheap_caller_poll(tensorheap_caller* caller);
size_t tensorheap_caller_workers(tensorheap_caller* caller);
/// Calls that are under way fail with TENSORHEAP_ERROR_CLOSED. The handle must still be freed.
void tensorheap_caller_close(tensorheap_caller* caller);
void tensorheap_caller_free(tensorheap_caller* caller);

/// The reply, or TENSORHEAP_ERROR_REQUEST_FAILED. After a timeout it can be asked again. The handle
/// must still be freed.
TENSORHEAP_RESULT tensorheap_pending_call_result(tensorheap_pending_call* pending, int64_t timeout,
                                                 tensorheap_frame** out);
/// Gives NULL, and no error, while the call is under way.
TENSORHEAP_RESULT tensorheap_pending_call_try_result(tensorheap_pending_call* pending,
                                                     tensorheap_frame** out);
bool tensorheap_pending_call_done(const tensorheap_pending_call* pending);
/// Gives up a call that is under way. Its reply is discarded.
void tensorheap_pending_call_free(tensorheap_pending_call* pending);

#undef TENSORHEAP_RESULT

#ifdef __cplusplus
}
#endif

#endif
