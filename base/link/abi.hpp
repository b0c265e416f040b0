// The layout of shared memory. It is part of the protocol: fields never move, and all start as
// zero. The other side can write anything here at any time, so a reader checks what it reads.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace tensorheap::abi {

inline constexpr std::uint32_t version = 1;

/// Two cache lines, because processors prefetch them in pairs.
inline constexpr std::size_t apart = 128;

inline constexpr std::uint32_t max_publishers = 128;
inline constexpr std::uint32_t cache_slots = 1024;
inline constexpr std::uint32_t max_depth = 1024;
inline constexpr std::uint32_t max_hold = 256;
inline constexpr std::uint32_t max_queue_capacity = 2 * max_depth;
/// Bounds the frames that one link can have on loan.
inline constexpr std::uint32_t return_capacity = 4096;
/// Bounds the buffers that one publisher knows, forwarded ones included.
inline constexpr std::uint32_t max_slots = 1 << 14;
inline constexpr std::size_t metadata_words = 32;
/// Of a packet on fd.sock or on a link's socket.
inline constexpr std::size_t max_packet_bytes = 192 << 10;

using Word32 = std::atomic<std::uint32_t>;
using Word64 = std::atomic<std::uint64_t>;

/// A count of frames, and the time at which it was reached.
struct Mark {
  Word64 sent;
  Word64 time_ns;
};

struct alignas(64) PublisherCounters {
  Word64 sent;
  /// About once a second `newer` becomes `older`. The daemon works the rate out from them.
  Mark newer;
  Mark older;
};

/// Between the daemon and one client.
struct ClientPage {
  /// The daemon adds one after it has sent updates on fd.sock.
  alignas(apart) Word32 posted;
  /// The daemon has more to send, and waits for Note.more.
  Word32 held_back;
  /// The daemon adds one to ask for the reuse cache back.
  Word32 trim;
  alignas(apart) std::array<PublisherCounters, max_publishers> publishers;
  /// For a buffer that may be cached: twice the number of reuses, plus one while it is cached.
  std::array<Word32, cache_slots> cache;
};

enum PublisherStatus : std::uint32_t { publishing = 0, gone = 1, finished = 2 };

/// Not a value that a stray write would leave.
inline constexpr std::uint32_t forwards_mark = 0x64776674;

/// Bits of Link::wake. The bits above them count wake-ups, so that a sleeper misses none.
enum WakeBy : std::uint32_t { wake_by_futex = 1, wake_by_socket = 2, wake_step = 4 };

/// Bits above the slot, in a word of the returned ring.
enum ReturnFlag : std::uint16_t {
  /// Someone may still read the buffer, so it must not be written again.
  return_spoiled = 1 << 14,
  /// A fence for it is in the link's socket.
  return_fenced = 1 << 15,
};

/// One frame in the sent ring. A frame with up to 24 bytes of metadata takes one cache line.
struct alignas(64) Entry {
  /// 1 + the queue position. It is written last.
  Word64 ticket;
  Word64 sequence;
  Word64 timestamp;
  Word64 used;
  /// From the lowest bit: the slot (16), the metadata's size (15), whether it has a fence (1), and
  /// how many Mails the publisher had sent (32).
  Word64 packed;
  std::array<Word64, metadata_words> metadata;
};

/// A frame that the subscriber holds, for the daemon to report.
struct Held {
  /// 0 if this is unused.
  Word64 since_ns;
  Word64 sequence;
};

/// Between one publisher and one subscriber. The entries of the sent ring follow it.
struct Link {
  // Seldom written, so both sides keep these in their caches.
  alignas(apart) Word32 version;
  Word32 publisher_status;
  Word32 subscriber_left;
  /// How the subscriber wants to be woken.
  Word32 wake;
  /// The publisher wants a packet on the link's socket when a frame is taken or returned.
  Word32 publisher_waits;
  /// `forwards_mark` once the subscriber has forwarded a frame. What it then fails to return may be
  /// in others' hands, and is never written again.
  Word32 subscriber_forwards;

  /// The next queue position to take. The subscriber advances it to receive a frame, and the
  /// publisher to drop one, both by compare-and-swap.
  alignas(apart) Word64 head;
  // The subscriber writes these.
  Word64 received;
  Word32 returned;
  Word32 mail_read;

  // The publisher writes these.
  alignas(apart) Word64 sent;
  /// Frames that were dropped without being queued.
  Word64 skipped;

  alignas(apart) std::array<std::atomic<std::uint16_t>, return_capacity> returns;
  std::array<Held, max_hold> held;
};

static_assert(Word64::is_always_lock_free);
static_assert(sizeof(ClientPage) == 12416 && offsetof(ClientPage, cache) == 8320);
static_assert(sizeof(Entry) == 320 && offsetof(Entry, metadata) == 40);
static_assert(sizeof(Link) == 12672 && offsetof(Link, head) == 128 && offsetof(Link, sent) == 256);

/// `queue_capacity` is a power of two.
[[nodiscard]] constexpr std::size_t link_size(std::uint32_t queue_capacity) {
  return sizeof(Link) + queue_capacity * sizeof(Entry);
}

}  // namespace tensorheap::abi
