// The constants and structs of the C API. Include <tensorheap/tensorheap.h>, not this.
//
// Zero is the default of every field. Each options struct starts with `struct_size`: set it to the
// struct's sizeof, so that a program keeps working with a later library that has more fields.
// The other structs never grow.
#ifndef TENSORHEAP_C_TYPES_H
#define TENSORHEAP_C_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// NOLINTBEGIN(readability-identifier-naming): C has no namespaces.

/// Timeouts are in nanoseconds. Zero or less means not at all.
#define TENSORHEAP_FOREVER INT64_MAX
#define TENSORHEAP_MAX_RANK 8
#define TENSORHEAP_MAX_PLANES 4
#define TENSORHEAP_MAX_METADATA_SIZE 256
#define TENSORHEAP_MAX_FIELDS 32
/// Marks a length that each frame chooses: `.shape = {TENSORHEAP_UP_TO | 100, 6}`.
#define TENSORHEAP_UP_TO UINT64_C(0x8000000000000000)
/// The same for an image: `.width = TENSORHEAP_UP_TO_PIXELS | 640`.
#define TENSORHEAP_UP_TO_PIXELS UINT32_C(0x80000000)

typedef struct tensorheap_error tensorheap_error;
typedef struct tensorheap_client tensorheap_client;
typedef struct tensorheap_buffer tensorheap_buffer;
typedef struct tensorheap_publisher tensorheap_publisher;
typedef struct tensorheap_subscriber tensorheap_subscriber;
/// A free buffer of a stream, to fill and send.
typedef struct tensorheap_outgoing tensorheap_outgoing;
/// A received frame, on loan and read-only.
typedef struct tensorheap_frame tensorheap_frame;
/// What buffers and both kinds of frame have in common. It is borrowed from one of them.
typedef struct tensorheap_memory tensorheap_memory;
/// A read or write scope. It keeps its memory mapped, and a received frame on loan.
typedef struct tensorheap_view tensorheap_view;
/// One worker of a service.
typedef struct tensorheap_service tensorheap_service;
/// A frame that is owed one answer. Every call for a frame takes it.
typedef tensorheap_frame tensorheap_request;
typedef struct tensorheap_caller tensorheap_caller;
typedef struct tensorheap_pending_call tensorheap_pending_call;

/// The values of tensorheap::Code, which <tensorheap/result.hpp> explains.
enum tensorheap_code {
  TENSORHEAP_OK = 0,
  TENSORHEAP_ERROR_INVALID_ARGUMENT = 1,
  TENSORHEAP_ERROR_TOO_LARGE = 2,
  TENSORHEAP_ERROR_UNKNOWN_HEAP = 3,
  TENSORHEAP_ERROR_UNKNOWN_DEVICE = 4,
  TENSORHEAP_ERROR_UNKNOWN_FORMAT = 5,
  TENSORHEAP_ERROR_UNKNOWN_TOKEN = 6,
  TENSORHEAP_ERROR_NOT_FOUND = 7,
  TENSORHEAP_ERROR_ALREADY_PUBLISHED = 8,
  TENSORHEAP_ERROR_LAYOUT_MISMATCH = 9,
  TENSORHEAP_ERROR_CONFLICT = 10,
  TENSORHEAP_ERROR_NO_SUITABLE_HEAP = 11,
  TENSORHEAP_ERROR_EXHAUSTED = 12,
  TENSORHEAP_ERROR_QUOTA_EXCEEDED = 13,
  TENSORHEAP_ERROR_PERMISSION_DENIED = 14,
  TENSORHEAP_ERROR_READ_ONLY = 15,
  TENSORHEAP_ERROR_TIMEOUT = 16,
  TENSORHEAP_ERROR_END_OF_STREAM = 17,
  TENSORHEAP_ERROR_HOLD_LIMIT = 18,
  TENSORHEAP_ERROR_CLOSED = 19,
  TENSORHEAP_ERROR_FORKED = 20,
  TENSORHEAP_ERROR_NO_DAEMON = 21,
  TENSORHEAP_ERROR_STATE_LOST = 22,
  TENSORHEAP_ERROR_OUT_OF_FDS = 23,
  TENSORHEAP_ERROR_CLIENT_STALLED = 24,
  TENSORHEAP_ERROR_PROTOCOL = 25,
  TENSORHEAP_ERROR_UNSUPPORTED = 26,
  TENSORHEAP_ERROR_BUSY = 27,
  TENSORHEAP_ERROR_INTERRUPTED = 28,
  TENSORHEAP_ERROR_SYSTEM = 29,
  TENSORHEAP_ERROR_BAD_FILE = 30,
  TENSORHEAP_ERROR_REQUEST_FAILED = 31,
};

enum tensorheap_dtype {
  TENSORHEAP_UINT8 = 1,
  TENSORHEAP_INT8 = 2,
  TENSORHEAP_UINT16 = 3,
  TENSORHEAP_INT16 = 4,
  TENSORHEAP_UINT32 = 5,
  TENSORHEAP_INT32 = 6,
  TENSORHEAP_UINT64 = 7,
  TENSORHEAP_INT64 = 8,
  TENSORHEAP_FLOAT16 = 9,
  TENSORHEAP_BFLOAT16 = 10,
  TENSORHEAP_FLOAT32 = 11,
  TENSORHEAP_FLOAT64 = 12,
  TENSORHEAP_BOOL = 13,
  TENSORHEAP_COMPLEX64 = 14,
  TENSORHEAP_COMPLEX128 = 15,
  TENSORHEAP_FLOAT8_E4M3FN = 16,
  TENSORHEAP_FLOAT8_E4M3FNUZ = 17,
  TENSORHEAP_FLOAT8_E5M2 = 18,
  TENSORHEAP_FLOAT8_E5M2FNUZ = 19,
  TENSORHEAP_FLOAT8_E8M0FNU = 20,
};

/// The matrix between an image's YUV and RGB.
enum tensorheap_color {
  TENSORHEAP_COLOR_UNKNOWN = 0,
  TENSORHEAP_BT601 = 1,
  TENSORHEAP_BT709 = 2,
  TENSORHEAP_BT2020 = 3,
};

enum tensorheap_layout_kind {
  TENSORHEAP_BLOB = 0,
  TENSORHEAP_TENSOR = 1,
  TENSORHEAP_IMAGE = 2,
  /// Made by tensorheap_record(), and read by tensorheap_layout_field(). Such a layout can be
  /// copied and passed on, but apart from `kind` and `size` its members are the library's own.
  TENSORHEAP_RECORD = 3,
};

enum tensorheap_memory_kind {
  TENSORHEAP_MEMFD = 1,
  TENSORHEAP_DMA_BUF = 2,
  TENSORHEAP_HARDWARE_BUFFER = 3,
  TENSORHEAP_OPAQUE_FD = 4,
};

enum tensorheap_caching {
  TENSORHEAP_CACHING_ANY = 0,
  TENSORHEAP_CACHED = 1,
  TENSORHEAP_UNCACHED = 2,
  TENSORHEAP_PREFER_UNCACHED = 3,
};

enum tensorheap_cpu_access {
  TENSORHEAP_CPU_UNSTATED = 0,
  TENSORHEAP_CPU_NONE = 1,
  TENSORHEAP_CPU_READ = 2,
  TENSORHEAP_CPU_WRITE = 3,
  TENSORHEAP_CPU_READ_WRITE = 4,
};

enum tensorheap_policy {
  TENSORHEAP_LATEST = 0,    ///< A full queue drops its oldest frame, and counts it.
  TENSORHEAP_LOSSLESS = 1,  ///< A full queue makes the publisher wait.
};

/// Who may subscribe with TENSORHEAP_LOSSLESS.
enum tensorheap_lossless {
  TENSORHEAP_LOSSLESS_SAME_USER = 0,
  TENSORHEAP_LOSSLESS_ANYONE = 1,
  TENSORHEAP_LOSSLESS_NOBODY = 2,
};

enum tensorheap_wait {
  TENSORHEAP_WAIT_AUTO = 0,
  TENSORHEAP_WAIT_SPIN = 1,
  TENSORHEAP_WAIT_SLEEP = 2,
};

/// Only the fields of its `kind` count. Strides count bytes: leave them all zero to have them
/// computed. In a layout that the library fills in, `size` is set for every kind.
typedef struct tensorheap_layout {
  uint32_t kind;  ///< enum tensorheap_layout_kind
  uint64_t size;

  uint32_t dtype;  ///< enum tensorheap_dtype
  uint32_t rank;
  uint64_t shape[TENSORHEAP_MAX_RANK];
  uint64_t strides[TENSORHEAP_MAX_RANK];
  /// real = scale * (stored - zero_point): one pair, or one for each index along the axis.
  const float* scales;
  const int64_t* zero_points;  ///< NULL for all zero.
  uint32_t scale_count;
  uint32_t quantization_axis;

  const char* format;  ///< "NV12", "RGB"...
  uint32_t width;
  uint32_t height;
  uint32_t plane_count;  ///< 0 to have the planes computed.
  uint64_t plane_offsets[TENSORHEAP_MAX_PLANES];
  uint64_t plane_strides[TENSORHEAP_MAX_PLANES];
  uint64_t modifier;
} tensorheap_layout;

/// One named array of a record.
typedef struct tensorheap_field {
  const char* name;
  tensorheap_layout layout;  ///< Anything but a record.
  uint64_t offset;           ///< Leave it 0, and the record's `size` too, to have it computed.
} tensorheap_field;

/// An array to copy into a frame.
typedef struct tensorheap_array {
  const void* data;  ///< Packed, in row-major order. An image's planes follow one another.
  size_t size;       ///< In bytes.
  /// A tensor's whole shape, or an image's height and width. With a `rank` of 0: the size that the
  /// frame has, or if only the first axis varies, the size that `data` has.
  const uint64_t* shape;
  size_t rank;
  const char* field;  ///< For a record.
} tensorheap_array;

/// Names the frame that another was made from, however many stages back.
typedef struct tensorheap_origin {
  const char* stream;
  uint64_t epoch;  ///< It differs for each publisher.
  uint64_t sequence;
} tensorheap_origin;

/// What is lent in a call: set one of the two. It is not copied, and is still the caller's, which
/// must not write to it until the call has ended.
typedef struct tensorheap_call_argument {
  const tensorheap_frame* frame;
  const tensorheap_buffer* buffer;
} tensorheap_call_argument;

/// Where memory comes from, and what its user requires of it.
typedef struct tensorheap_needs {
  size_t struct_size;
  const char* heap;            ///< NULL: the cheapest that suits.
  const char* const* heaps;    ///< Those that will do, ended by NULL.
  const char* const* devices;  ///< Of the daemon's configuration, ended by NULL.
  bool dma_buf;
  bool contiguous;
  bool below_4gib;
  bool packed_rows;
  uint32_t caching;  ///< enum tensorheap_caching
  uint32_t cpu;      ///< enum tensorheap_cpu_access
  uint32_t address_alignment;
  uint32_t size_alignment;
  uint32_t stride_alignment;
  uint32_t width_alignment;   ///< In pixels.
  uint32_t height_alignment;  ///< In rows.
  uint64_t ahwb_usage;
  uint64_t small_pages;  ///< Not 0: new memory gets no huge pages.
} tensorheap_needs;

typedef struct tensorheap_traits {
  uint32_t kind;  ///< enum tensorheap_memory_kind
  bool contiguous;
  bool below_4gib;
  bool cached;
  bool needs_sync;
} tensorheap_traits;

/// How to make and destroy what belongs to one buffer, such as its registration with a driver.
typedef struct tensorheap_attachment_type {
  /// Returns 0 and sets `*out`, or else the driver's own code for the failure.
  int (*make)(const tensorheap_memory* memory, void* context, void** out);
  /// Called before the buffer is unmapped and its fd closed, in whichever thread lets go of it
  /// last. It may be NULL. `context` must last until then.
  void (*destroy)(void* attachment, void* context);
  void* context;
} tensorheap_attachment_type;

/// The samples of one plane: an array of (rows, columns, channels).
typedef struct tensorheap_plane {
  void* data;
  uint64_t stride;
  uint64_t rows;
  uint64_t columns;
  uint32_t channels;
  uint32_t dtype;  ///< enum tensorheap_dtype
} tensorheap_plane;

/// One field of a record, at its actual size. It borrows from a view, and only a write scope's may
/// be written.
typedef struct tensorheap_field_view {
  void* data;
  size_t size;
  tensorheap_layout layout;
  tensorheap_plane planes[TENSORHEAP_MAX_PLANES];  ///< As from tensorheap_view_plane().
} tensorheap_field_view;

typedef struct tensorheap_client_options {
  size_t struct_size;
  const char* name;      ///< NULL: the program's name.
  const char* dir;       ///< NULL: the usual runtime directories.
  int64_t timeout;       ///< For a daemon to appear. 0: 2 s. Negative: not at all.
  int64_t call_timeout;  ///< For a daemon that is restarting or busy. 0: 30 s.
  int64_t cache_bytes;   ///< Of freed memory kept for reuse. 0: 64 MiB. Negative: none.
  /// Called during every wait, after a signal and at least every 100 ms. False ends the wait.
  bool (*keep_waiting)(void* context);
  void* context;
} tensorheap_client_options;

typedef struct tensorheap_allocate_options {
  size_t struct_size;
  const char* name;
  const tensorheap_needs* needs;
  bool zero;        ///< Memory from the reuse cache holds old bytes, unless this is set.
  int64_t timeout;  ///< For memory to come free.
} tensorheap_allocate_options;

typedef struct tensorheap_import_options {
  size_t struct_size;
  const char* name;
  bool contiguous;
  bool below_4gib;
} tensorheap_import_options;

typedef struct tensorheap_share_options {
  size_t struct_size;
  bool writable;
  int64_t keep;  ///< The token holds the buffer until it is first opened, or for this long.
} tensorheap_share_options;

typedef struct tensorheap_publish_options {
  size_t struct_size;
  const tensorheap_needs* needs;
  uint32_t hold;      ///< Frames acquired and not yet sent. 0: 2.
  uint32_t lossless;  ///< enum tensorheap_lossless
  uint32_t wait;      ///< enum tensorheap_wait
  bool forward_only;
  /// Buffers of this client to be the whole pool, ended by NULL.
  const tensorheap_buffer* const* pool;
  uint32_t retain;  ///< A late subscriber starts with this many of the last frames, at most 8.
  bool shared;      ///< The stream may have any number of publishers, if each says so.
} tensorheap_publish_options;

typedef struct tensorheap_subscribe_options {
  size_t struct_size;
  const tensorheap_needs* needs;
  const tensorheap_layout* layout;  ///< If set, a publisher with another layout is an error.
  uint32_t policy;                  ///< enum tensorheap_policy
  uint32_t depth;                   ///< Frames that may wait in the queue. 0: 4.
  uint32_t hold;                    ///< Received frames held at once. 0: 2.
  uint32_t wait;                    ///< enum tensorheap_wait
  /// One user's subscribers with the same group count as one, and each frame goes to one of them.
  const char* group;
  /// The name has the shell's wildcards, and stands for every stream that matches, now or later.
  bool pattern;
} tensorheap_subscribe_options;

typedef struct tensorheap_serve_options {
  size_t struct_size;
  const tensorheap_needs* needs;     ///< What the memory of requests must meet.
  const tensorheap_layout* request;  ///< If set, a call with another layout is an error.
  uint32_t hold;                     ///< Requests held at once. 0: 2.
  uint32_t wait;                     ///< enum tensorheap_wait
  const char* reply_heap;            ///< NULL: the cheapest that suits the callers.
} tensorheap_serve_options;

typedef struct tensorheap_caller_options {
  size_t struct_size;
  const tensorheap_needs* needs;  ///< What the memory of replies must meet.
  uint32_t in_flight;             ///< Calls unanswered at once. 0: 4.
  uint32_t wait;                  ///< enum tensorheap_wait
} tensorheap_caller_options;

/// Where zero is a value like any other, the field is a pointer, and NULL is the default.
typedef struct tensorheap_send_options {
  size_t struct_size;
  const uint64_t* used;      ///< How many bytes hold data. NULL: all.
  const int64_t* timestamp;  ///< CLOCK_MONOTONIC, in nanoseconds. NULL: now.
  const int* fence;          ///< A borrowed sync_file that signals when the contents are ready.
  const void* metadata;
  size_t metadata_size;
  /// The received frame that this one was made from. It gives its origin and timestamp.
  const tensorheap_frame* cause;
  const tensorheap_origin* origin;  ///< Sets the origin outright.
} tensorheap_send_options;

// NOLINTEND(readability-identifier-naming)

#endif
