// The layout of shared memory. It is part of the protocol: fields never move, and all start as
// zero. The other side can write anything here at any time, so a reader checks what it reads.
//
// A frame's life, on one link. The publisher names each buffer by a small number, its slot.
//
//            acquire            send                receive
//     FREE ----------> ACQUIRED -----> QUEUED ---------------> HELD
//      ^                  |     writes   |     subscriber        |
//      |    given up      |     an Entry |     advances `head`   | release: the subscriber appends
//      +------------------+              |                       | the slot to `returns`
//      |    dropped: the publisher       |                       |
//      +---------------------------------+                       v
//      |    advances `head`                                   RETURNED
//      +---------------------------------------------------------+
//           collected by the publisher, after the return's fence has signalled
//
// Both sides advance `head` by compare-and-swap, so exactly one of them gets each frame. A buffer
// is free once every link has let go of it. Descriptors cannot travel in memory: a buffer's fds and
// a frame's fence go ahead of the frame on the link's socket, as a Mail (fd_socket.proto).
//
// Waking. Each side first asks to be woken and then looks once more, and the other side first acts
// and then looks for the request. All four steps are sequentially consistent, so at least one side
// sees the other, and no wake-up is lost.
//
//     subscriber                      publisher
//     set a bit in `wake`             write the Entry's `ticket`
//     read `ticket`: nothing          read `wake`: a bit is set
//     sleep                <--------  clear it, and wake by futex or by a packet on the socket
//
//     publisher                       subscriber
//     set `publisher_waits`           advance `head` or `returned`
//     read both: nothing              read `publisher_waits`: it is set
//     sleep                <--------  clear it, and wake by a packet on the socket
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace tensorheap::abi {

inline constexpr std::uint32_t version = 1;
/// Counts additions that leave older peers working. What is marked "revision 1" is used only where
/// both sides have it.
inline constexpr std::uint32_t revision = 1;

/// Two cache lines, because processors prefetch them in pairs.
inline constexpr std::size_t apart = 128;

inline constexpr std::uint32_t max_publishers = 128;
inline constexpr std::uint32_t cache_slots = 1024;
/// Of one buffer. The count must fit its word of ClientPage::cache.
inline constexpr std::uint32_t max_reuses = 1 << 29;
inline constexpr std::uint32_t max_depth = 1024;
inline constexpr std::uint32_t max_hold = 256;
inline constexpr std::uint32_t max_queue_capacity = 2 * max_depth;
/// Bounds the frames that one link can have on loan.
inline constexpr std::uint32_t return_capacity = 4096;
/// Bounds the buffers that one publisher knows, forwarded ones included.
inline constexpr std::uint32_t max_slots = 1 << 14;
inline constexpr std::uint32_t notice_capacity = 1 << 16;
inline constexpr std::size_t metadata_words = 32;
/// Of a stream, in bytes.
inline constexpr std::size_t max_name_size = 255;
/// How many sizes of one frame may vary.
inline constexpr std::size_t max_lengths = 64;
inline constexpr std::size_t overflow_words = 3 + (max_name_size + 7) / 8 + max_lengths;
inline constexpr std::uint32_t max_retain = 8;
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
  /// Revision 1, written by the daemon: the id of the newest link that it has yet to send to this
  /// publisher, or 0; and how many subscribers are served, those included. Links go in order of id.
  Word64 unsent_link;
  Word32 subscribers;
  /// Revision 1, written by a service's caller: its calls that have not ended.
  Word32 in_flight;
  /// Revision 1: frames that lossless groups have lost, after two deaths or with no member left.
  Word64 lost;
};

/// Between the daemon and one client.
struct ClientPage {
  /// The daemon adds one after it has sent updates on fd.sock.
  alignas(apart) Word32 posted;
  /// The daemon has more to send, and waits for Note.more.
  Word32 held_back;
  /// The daemon adds one to ask for the reuse cache back.
  Word32 trim;
  /// The daemon's revision.
  Word32 daemon_revision;
  /// Revision 1, written by the client: how many descriptors all the streams of its process may
  /// have open, plus one. 0: it has not said.
  Word32 stream_fds;
  /// Revision 1, written by the daemon: the sum of unread_share() over the links of every publisher
  /// of this user. The kernel bounds unread descriptors for each user, and publishers divide that.
  Word32 unread_shares;
  /// Revision 1, written by the client: how many bytes of idle buffers the daemon may keep for it,
  /// plus one. With that it promises to declare how it leaves each buffer that is `reusable`.
  Word64 cache_room;
  /// Revision 1, written by the daemon: how many it keeps.
  Word64 idle_bytes;
  /// Revision 1: the daemon adds one when a buffer that this client may keep mapped will not be
  /// reused. The client then drops all such mappings.
  Word32 unmap;
  alignas(apart) std::array<PublisherCounters, max_publishers> publishers;
  /// For a buffer that may be cached: twice the number of reuses, plus one while it is cached.
  std::array<Word32, cache_slots> cache;
};

/// Revision 1: a bit of a word of ClientPage::cache. The buffer was opened by its id, which its
/// creator would not know otherwise, and so must not be cached. Both sides compare and swap.
inline constexpr std::uint32_t opened_by_id = 1U << 31;

/// What a client tells the daemon about one id, without waiting for an answer.
enum class Notice : std::uint8_t {
  /// As the fields of a Note with these names.
  release = 1,
  close = 2,
  abandon = 3,
  more = 4,
  renew_pool = 5,
  /// As `close`, for a publisher that has finished its stream.
  finish = 6,
  /// The publisher no longer has this buffer of its pool: someone out of its sight may be reading
  /// it, or there was no room for its descriptors.
  lost_buffer = 7,
  /// The publisher had no room for this link's descriptors, and never used it.
  lost_link = 8,
  /// This subscriber returns frames with fences, and so keeps them for longer than its hold says.
  returns_fences = 9,
  /// This subscriber has closed, but stays until it has released its frames. It is not linked
  /// again.
  leaving = 10,
  /// The subscriber is done with this link, which had ended, so no descriptors lie unread in it.
  drained = 11,
  /// This publisher has finished, but stays for late subscribers to have its retained frames. Their
  /// links begin with the status `finished`.
  finished_retaining = 12,
  /// These four declare how the client leaves a buffer that is `reusable`. One of them goes just
  /// before the release, or after it if a view is still alive. See daemon/ledger/reuse.hpp.
  ///
  /// It cannot see the memory any more, and neither can anyone by its doing.
  clean = 13,
  /// The same, but it keeps the buffer mapped in case that is reused.
  clean_mapped = 14,
  /// As `clean`, from a creator that does not want the buffer back.
  unwanted = 15,
  /// Someone may see the memory still.
  spoiled = 16,
  /// It has dropped the mapping that it kept.
  unmapped = 17,
  /// In place of an id, a number of bytes: the daemon is to evict its idle buffers beyond that.
  trim_idle = 18,
};

/// The kind in the top byte, and the id below it.
[[nodiscard]] constexpr std::uint64_t pack_notice(Notice kind, std::uint64_t id) {
  return std::uint64_t{static_cast<std::uint8_t>(kind)} << 56 | id;
}
[[nodiscard]] constexpr Notice notice_kind(std::uint64_t word) { return Notice(word >> 56); }
[[nodiscard]] constexpr std::uint64_t notice_id(std::uint64_t word) { return word << 8 >> 8; }

/// Revision 1: it follows the ClientPage, if the memfd is large enough. Notices wait here when
/// fd.sock is full, since a client has no thread to send them later. After appending, the client
/// tries to send a Note; the daemon reads the ring after the socket, so it misses none.
struct NoticeRing {
  alignas(apart) Word32 written;
  alignas(apart) Word32 read;
  alignas(apart) std::array<Word64, notice_capacity> notices;
};

/// The times of one frame, on CLOCK_MONOTONIC. They are only for the operator: see samples.hpp.
struct alignas(64) Sample {
  /// How many frames had been sent, or received, with this one.
  Word64 count;
  Word64 sequence;
  Word64 timestamp;
  /// When it was sent, or received.
  Word64 time_ns;
  /// A publisher's: its `blocked_ns` then. A subscriber's: how long it was held, and 0 until then.
  Word64 span_ns;
  Word64 origin_epoch;
  Word64 origin_sequence;
  /// A worker's reply: the caller's id. A subscriber's: twice the frames that it had missed, plus
  /// one if a newer frame was waiting already.
  Word64 detail;
};

/// Sample number `written` is the next to be written, at that index modulo the capacity.
template <std::size_t Capacity>
struct Samples {
  alignas(64) Word64 written;
  std::array<Sample, Capacity> ring;
};

struct PublisherTimes {
  /// Until the first frame, when the publisher was opened.
  alignas(64) Word64 last_sent_ns;
  /// How long it has waited for subscribers, buffers or replies, but for a wait that has not ended.
  Word64 blocked_ns;
  /// When that one began, or 0.
  Word64 blocked_since_ns;
  /// Frames that its source passed over.
  Word64 skipped;
  Samples<128> samples;
};

/// Revision 1: it follows the NoticeRing, if the memfd is large enough. By counter slot.
using PageTimes = std::array<PublisherTimes, max_publishers>;
/// Revision 1: the subscriber's. They follow a link's Overflows.
using LinkSamples = Samples<256>;

/// The sizes that a client's memfd may have, the largest first.
inline constexpr std::size_t page_times_offset = sizeof(ClientPage) + sizeof(NoticeRing);
inline constexpr std::array<std::size_t, 3> page_sizes = {page_times_offset + sizeof(PageTimes),
                                                          page_times_offset, sizeof(ClientPage)};

/// A link's weight when its user's allowance of unread descriptors is divided.
[[nodiscard]] constexpr std::uint32_t unread_share(std::uint32_t depth) { return depth + 2; }

enum PublisherStatus : std::uint32_t { publishing = 0, gone = 1, finished = 2 };

/// Values of Link::subscriber_left. The second is of revision 1, and is for a lossless group's
/// member: the frames that it never returns go to another as if it had not received them.
enum SubscriberLeft : std::uint32_t { left = 1, left_with_frames_unread = 2 };

/// Not a value that a stray write would leave.
inline constexpr std::uint32_t forwards_mark = 0x64776674;

/// Bits of Link::wake. The bits above them count wake-ups, so that a sleeper misses none.
enum WakeBy : std::uint32_t { wake_by_futex = 1, wake_by_socket = 2, wake_step = 4 };

/// Bits of Link::publisher_waits. Before revision 1, a subscriber takes both for the first.
enum PublisherWaits : std::uint32_t {
  waits_for_room = 1,
  waits_for_return = 2,
  /// For a group's member to set `wants_work`.
  waits_for_idle = 4,
};

/// Values of Link::claim.
enum Claim : std::uint32_t { unclaimed = 0, claimed_by_subscriber = 1, claimed_by_daemon = 2 };

/// A value of Link::retained.
inline constexpr std::uint64_t by_publisher = 255;

/// Bits above the slot, in a word of the returned ring.
enum ReturnFlag : std::uint16_t {
  /// Someone may still read the buffer, so it must not be written again.
  return_spoiled = 1 << 14,
  /// A fence for it is in the link's socket.
  return_fenced = 1 << 15,
};

// Revision 1: the flags of Entry::packed. With either of the first two, more words follow the
// metadata: the size of the origin's name, plus 256 times the number of lengths; if there is an
// origin, its epoch, sequence and name; and the lengths. They go on in the entry's Overflow.
inline constexpr std::uint32_t has_origin = 1 << 25;
/// The frame's actual sizes, for those that its buffer's layout lets vary.
inline constexpr std::uint32_t has_lengths = 1 << 26;
/// A member of the group has died holding it.
inline constexpr std::uint32_t redelivered = 1 << 27;
/// A service's answer that has no buffer. The metadata says why the request failed.
inline constexpr std::uint32_t failure = 1 << 28;
/// A reply whose request is in the returned ring already, with no flag. The caller need not look.
inline constexpr std::uint32_t request_returned = 1 << 29;
inline constexpr std::uint32_t all_marks = redelivered | failure | request_returned;

/// One frame in the sent ring. A frame with up to 24 bytes of metadata takes one cache line.
struct alignas(64) Entry {
  /// 1 + the queue position. It is written last.
  Word64 ticket;
  Word64 sequence;
  Word64 timestamp;
  Word64 used;
  /// From the lowest bit: the slot (16), the metadata's size (9), flags (6), whether it has a
  /// fence (1), and how many Mails the publisher had sent (32).
  Word64 packed;
  std::array<Word64, metadata_words> metadata;
};

/// Revision 1: one for each entry follows the DriverLoans. A plain stream never touches its pages.
struct alignas(64) Overflow {
  std::array<Word64, overflow_words> words;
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
  /// What the publisher wants a packet on the link's socket for.
  Word32 publisher_waits;
  /// `forwards_mark` once the subscriber has forwarded a frame. What it then fails to return may be
  /// in others' hands, and is never written again.
  Word32 subscriber_forwards;
  /// Revision 1. A subscriber claims a link before it uses it. The daemon claims one whose
  /// publisher has been replaced meanwhile, and empties its socket, so that it pins no memory.
  Word32 claim;
  /// Revision 1: how many buffers the subscriber has descriptors for, beyond those it may borrow.
  Word32 spare_buffers;
  /// Revision 1: odd while the publisher takes the queue back and sends it again.
  Word32 requeueing;
  /// Revision 1: the errno for which the latest frame was skipped, or 0.
  Word32 skip_errno;
  /// Revision 1: who puts retained frames at the start of the queue. Whichever side comes first
  /// swaps it from 0: the publisher to `by_publisher`, and the subscriber to 256 times one more
  /// than the last such frame's sequence, plus their number.
  Word64 retained;
  /// Revision 1: when the publisher ended, on CLOCK_MONOTONIC. It is written before the status.
  Word64 ended_ns;

  /// The next queue position to take. The subscriber advances it to receive a frame, and the
  /// publisher to drop one, both by compare-and-swap.
  alignas(apart) Word64 head;
  // The subscriber writes these.
  Word64 received;
  Word32 returned;
  Word32 mail_read;
  /// Revision 1, for a group's member: it sets this when it has looked for a frame in vain. Taking
  /// a frame from any link clears it, and so does the publisher when it queues one.
  Word32 wants_work;

  // The publisher writes these.
  alignas(apart) Word64 sent;
  /// Frames that were dropped without being queued, less those queued twice, modulo 2^64.
  Word64 skipped;

  alignas(apart) std::array<std::atomic<std::uint16_t>, return_capacity> returns;
  std::array<Held, max_hold> held;
};

/// Revision 1: it follows a link's entries. A driver's buffers cannot be replaced, so when their
/// publisher, or a stage that forwarded them, has gone, the daemon reads here who still has them.
struct DriverLoans {
  /// The publisher writes these: no slot from `slots` on is in use; and for each slot, the id of
  /// its buffer if that is of a given pool, else 0.
  alignas(apart) Word32 slots;
  std::array<Word64, max_slots> buffer_ids;
  /// The subscriber counts a frame here before it takes it from the queue, and until it has
  /// returned it and the return's fence has signalled. So read the queue first, and then this.
  std::array<std::atomic<std::uint16_t>, max_slots> loans;
};

static_assert(Word64::is_always_lock_free);
static_assert(sizeof(ClientPage) == 12416 && offsetof(ClientPage, cache) == 8320);
static_assert(offsetof(ClientPage, cache_room) == 24 && offsetof(ClientPage, unmap) == 40);
static_assert(sizeof(PublisherCounters) == 64 && offsetof(ClientPage, daemon_revision) == 12);
static_assert(offsetof(Link, claim) == 24 && offsetof(DriverLoans, loans) == 131080);
static_assert(sizeof(Entry) == 320 && offsetof(Entry, metadata) == 40);
static_assert(sizeof(Link) == 12672 && offsetof(Link, head) == 128 && offsetof(Link, sent) == 256);

static_assert(offsetof(Link, retained) == 40 && offsetof(Link, wants_work) == 152);

/// `queue_capacity` is a power of two.
[[nodiscard]] constexpr std::size_t link_size(std::uint32_t queue_capacity) {
  return sizeof(Link) + queue_capacity * sizeof(Entry);
}
[[nodiscard]] constexpr std::size_t link_size(std::uint32_t queue_capacity,
                                              std::uint32_t link_revision) {
  if (link_revision == 0) return link_size(queue_capacity);
  return link_size(queue_capacity) + sizeof(DriverLoans) + queue_capacity * sizeof(Overflow) +
         sizeof(LinkSamples);
}

}  // namespace tensorheap::abi
