#pragma once

#include <list>
#include <set>

#include "stream/endpoint.hpp"
#include "stream/group.hpp"
#include "stream/publisher_meter.hpp"
#include "stream/retainer.hpp"
#include "tensorheap/publisher.hpp"

namespace tensorheap::detail {

/// What is behind a Publisher. Acquiring and sending are in publisher.cpp, forwarding is in
/// publisher_forward.cpp, lending in publisher_lend.cpp, running short in publisher_shortage.cpp,
/// groups and retained frames in publisher_groups.cpp, and the rest of its life in
/// publisher_updates.cpp. The two sides of a service build on it.
class PublisherState : public Endpoint, public std::enable_shared_from_this<PublisherState> {
 public:
  /// `pool` has the ids of `options.pool`.
  [[nodiscard]] static Result<std::shared_ptr<PublisherState>> open(
      const std::shared_ptr<Session>& session, std::string_view name, const Layout& layout,
      const PublishOptions& options, const std::vector<std::string>& pool);
  PublisherState(const Place& place, Layout layout, const PublishOptions& options);

  [[nodiscard]] Result<OutgoingFrame> acquire(Timeout timeout);
  [[nodiscard]] Result<OutgoingFrame> try_acquire();
  [[nodiscard]] Result<std::uint64_t> forward(Frame& frame, const SendOptions& options,
                                              Timeout timeout);
  [[nodiscard]] Result<std::uint64_t> lend(const Buffer& buffer, const SendOptions& options,
                                           Timeout timeout);
  [[nodiscard]] Result<> take_back(const Buffer& buffer, const TakeBackOptions& options);
  void count_skipped(std::uint64_t frames, bool as_dropped);
  [[nodiscard]] std::size_t subscribers();
  [[nodiscard]] Result<> wait_for_subscribers(std::size_t count, Timeout timeout);
  [[nodiscard]] const Layout& layout() const { return layout_; }
  void finish() { end(abi::finished); }
  [[nodiscard]] Result<> finish(Timeout timeout);
  void close() override { end(abi::gone); }

  [[nodiscard]] static Result<> check_sendable(const MappedBuffer& buffer,
                                               const SendOptions& options);

  // For an acquired frame. After the last of them has gone, a closed publisher is destroyed.
  [[nodiscard]] Result<std::uint64_t> send(std::uint32_t slot, const SendOptions& options);
  void give_up(std::uint32_t slot);

 protected:
  /// Makes the Publish call. A caller's requests have no `layout`.
  [[nodiscard]] static Result<Place> enter_as(const Role& role,
                                              const std::shared_ptr<Session>& session,
                                              std::string_view name, const Layout* layout,
                                              const PublishOptions& options,
                                              const std::vector<std::string>& pool = {});
  /// The rest of opening. After a failure it is closed.
  [[nodiscard]] Result<> start(std::uint32_t retain = 0);

  /// Links up to `newest` were on their way when frame number `sequence` was next.
  struct LateLinks {
    std::uint64_t newest = 0;
    std::uint64_t sequence = 0;
  };

  // These need `mutex_`.

  // publisher.cpp
  /// Fails if the publisher is closed, and takes in the daemon's updates.
  [[nodiscard]] Result<> catch_up() {
    if (closed_ || has_updates() || link_waits_for_fences_) return apply_updates();
    return {};
  }
  [[nodiscard]] Result<OutgoingFrame> acquire_locked(Lock& lock, Timeout timeout);
  /// The usual case: can_acquire() would say yes, and would have nothing to do first.
  [[nodiscard]] bool is_unhindered() const;
  [[nodiscard]] Result<OutgoingFrame> acquire_in_full(Lock& lock, Timeout timeout);
  /// Whether a frame can be acquired now. Unless `only_asking`, a buffer is then free.
  [[nodiscard]] Result<bool> can_acquire(bool only_asking = false);
  /// How many frames each lossless queue must keep room for. A driver takes all its buffers at
  /// once, and its lossless queues are as deep as its pool.
  [[nodiscard]] std::uint32_t reserved() const { return pool_.is_given() ? 0 : acquired_; }
  /// The first lossless subscriber that could not take one more frame, or null.
  [[nodiscard]] LinkSender* full_link();
  /// False if a lossless subscriber has too much unread to be told of this buffer.
  [[nodiscard]] Result<bool> prepare_links(std::uint32_t slot);
  [[nodiscard]] OutgoingFrame take_free();
  void collect_all();
  /// The header of the next frame, whose origin and sizes go into `extras`. `source` is the
  /// received frame that it stands for, or null.
  [[nodiscard]] FrameHeader describe(const MappedBuffer& buffer, const SendOptions& options,
                                     const Loan* source, Extras& extras) const;
  [[nodiscard]] Result<std::uint64_t> offer(std::uint32_t slot, const SendOptions& options,
                                            const Loan* source = nullptr);
  /// In place of offer() and after give_up(), if `answers_`.
  [[nodiscard]] virtual Result<std::uint64_t> answer(std::uint32_t /*slot*/,
                                                     const SendOptions& /*options*/) {
    return sequence_;
  }
  virtual void leave_unanswered(std::uint32_t /*slot*/) {}
  /// A copy of the fence, unless it has signalled success already.
  [[nodiscard]] Result<Fence> keep_fence(int fence);

  // publisher_groups.cpp
  /// A link has got its first terms; or is about to be dissolved.
  virtual void link_joins(LinkSender& link);
  virtual void link_leaves(LinkSender& link);
  /// Marks the slots that may be sent again.
  virtual void mark_needed(std::vector<bool>& slots) const;
  /// The first lossless group that could not take one more frame, or null.
  [[nodiscard]] Group* full_group();
  void serve_groups();
  void notice_dead_members();
  void offer_to_groups_and_retain(const FrameHeader& frame, const FrameBody& body);

  // publisher_updates.cpp
  [[nodiscard]] Result<> apply_updates() override;
  void add_links(std::deque<LinkEnd> links);
  void apply(Membership& now, BuffersById& fresh);
  void note_lost_links(EndpointUpdate& update, bool any_came, bool fences_borrowed);
  void note_late_links(std::uint64_t unsent, std::uint64_t newest_seen, bool any_came);
  void close_retiring(bool even_if_queued);
  void drop_links(const std::function<bool(const LinkSender&)>& gone);
  /// Tells the links and the daemon what has happened to the pool.
  void report();
  [[nodiscard]] bool is_publisher() const override { return true; }
  void read_sockets() override;
  void arm(WatchList& list) override;
  [[nodiscard]] bool ready() override;
  [[nodiscard]] std::size_t count_subscribers() const;
  void end(abi::PublisherStatus status);
  /// Just before it closes.
  virtual void ending() {}

  // publisher_shortage.cpp
  /// How much longer to wait for links that the daemon holds back; zero for no longer.
  [[nodiscard]] Timeout patience_for_links() const;
  /// The same for buffers, before `latest` queues are made to give frames back.
  [[nodiscard]] Timeout patience_for_buffers() const;
  /// Has every other link take back some of its unread descriptors. False if none could.
  [[nodiscard]] bool shed_unread(const LinkSender& except);
  [[nodiscard]] bool must_wait_for_fences();
  /// While so much of the pool is yet to come that `latest` subscribers could hold all the rest,
  /// the last free buffer waits for the daemon. After that, they may borrow only a share each.
  [[nodiscard]] bool must_spare_last_buffer();
  /// Frees a buffer by dropping frames from queues that have reserved none. False if it cannot.
  [[nodiscard]] bool reclaim(bool only_asking);
  [[nodiscard]] std::string obstacle();

  // publisher_forward.cpp
  [[nodiscard]] Result<> register_source(Lock& lock, SubscriberState& source, Timeout timeout);
  /// Gives the frame's slot, with one more reference; or nothing, if it must wait.
  [[nodiscard]] Result<std::optional<std::uint32_t>> can_forward(
      const std::shared_ptr<MappedBuffer>& buffer, bool given);
  /// Waits for `attempt`, which is like can_forward(), to give a slot. `stated` is the timeout that
  /// the program gave, of which `left` remains.
  [[nodiscard]] Result<std::uint32_t> await_slot(Lock& lock, const char* verb, Timeout left,
                                                 Timeout stated, const auto& attempt) {
    auto slot = attempt();
    if (slot && !*slot) {
      meter_.block();
      slot = wait(lock, left, attempt);
    }
    forward_waits_ = !slot && slot.error().code == Code::timeout;
    if (forward_waits_) {
      return fail(Code::timeout, "cannot ", verb, " to ", quote(name), " in ", human_time(stated),
                  ": ", obstacle());
    }
    TH_TRY(slot);
    meter_.unblock();
    return **slot;
  }
  [[nodiscard]] Result<std::uint64_t> forward_locked(Lock& lock, Frame& frame,
                                                     const SendOptions& options, Timeout timeout);
  void pass_on_returns() override;

  // publisher_lend.cpp
  /// The buffer's memory as others get it. When the buffer goes, it is retired from their links.
  [[nodiscard]] static Result<const std::shared_ptr<MappedBuffer>*> lendable(const Buffer& buffer);
  /// Has every publisher of the process let go of the buffers that have gone.
  static void retire_everywhere();
  /// Whether no link has the buffer any more.
  [[nodiscard]] Result<bool> is_back(const std::shared_ptr<MappedBuffer>& buffer, bool drop_queued);

  const Layout layout_;
  const std::uint32_t hold_;
  const bool forward_only_;
  abi::PublisherCounters* counters_;
  PublisherMeter meter_;
  FramePool pool_;
  std::vector<std::unique_ptr<LinkSender>> links_;
  /// How many of those, at the end, have yet to get their terms.
  std::size_t new_links_ = 0;
  std::list<Group> groups_;
  std::optional<Retainer> retainer_;
  /// Its frames are a service's replies.
  bool answers_ = false;
  /// A thread waits in finish().
  bool finishing_ = false;
  std::uint32_t acquired_ = 0;
  std::uint64_t sequence_ = 0;

  /// Since when the daemon has held links back, or 0; and since when the pool has lacked buffers.
  std::int64_t links_late_since_ns_ = 0;
  std::int64_t buffers_late_since_ns_ = 0;
  /// When a lossless link could not be received, or 0.
  std::int64_t link_lost_ns_ = 0;
  /// Fences have the descriptors that a link was admitted for. So it is no error, and no frame is
  /// sent until they have signalled and the link has come again. No new fence takes their place.
  std::optional<PromisedFds> link_waits_for_fences_;
  std::deque<LateLinks> late_links_;
  /// The pool lacks buffers because the process had no room for their descriptors.
  bool short_of_fds_ = false;
  std::int64_t renewal_asked_ns_ = 0;
  /// For reclaim(): by slot, how many queued frames could be dropped.
  std::vector<std::uint32_t> droppable_;

  /// Subscribers whose frames the daemon knows to come through here.
  std::set<std::uint64_t> sources_;
  /// The last forward() ran out of time.
  bool forward_waits_ = false;
  /// It has lent a Buffer.
  bool lends_ = false;
  /// Threads that wait in take_back().
  std::uint32_t taking_back_ = 0;
  /// After close(), while frames are out.
  std::shared_ptr<PublisherState> self_;
};

}  // namespace tensorheap::detail
