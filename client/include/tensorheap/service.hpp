// Services: a caller lends a frame or a buffer to whichever worker is free, and gets a frame back.
#pragma once

#include "tensorheap/publisher.hpp"

namespace tensorheap {

struct ServeOptions {
  /// How many requests may be held at once: 1 to 256.
  std::uint32_t hold = 2;
  Wait wait = Wait::automatic;
  /// If set, a call with another layout fails with Code::layout_mismatch.
  std::optional<Layout> request;
  /// What the memory of requests must meet. A call with other memory fails with Code::conflict.
  std::string heap;
  std::vector<std::string> devices;
  Needs needs;
  /// Where this worker's replies are. Empty: the cheapest heap that suits the callers.
  std::string reply_heap;
};

struct CallerOptions {
  /// How many calls may be unanswered at once: 1 to 128. Calls and the replies that are held can
  /// number twice that together.
  std::uint32_t in_flight = 4;
  Wait wait = Wait::automatic;
  /// What the memory of replies must meet.
  std::string heap;
  std::vector<std::string> devices;
  Needs needs;
};

/// A frame that is owed one answer. If it is released without one, its call fails.
class ServiceRequest : public Frame {
 public:
  ServiceRequest() = default;

  /// A frame to fill, whose send() answers the request. Release the request first if you are done
  /// with it, so that the caller has its memory back by the time that it sees the reply.
  [[nodiscard]] Result<OutgoingFrame> acquire_reply(Timeout timeout = forever);

  // These two release the request, unless they fail. A caller that has gone is no failure.

  /// Acquires a reply, fills it and sends it.
  Result<> reply(std::span<const Array> arrays, const SendOptions& options = default_send_options,
                 Timeout timeout = forever);
  Result<> reply(const Array& array, const SendOptions& options = default_send_options,
                 Timeout timeout = forever) {
    return reply({&array, 1}, options, timeout);
  }
  /// The call fails with Code::request_failed, and the first 256 bytes of `why`.
  Result<> fail(std::string_view why);

 private:
  friend class Service;
  explicit ServiceRequest(Frame frame) : Frame(std::move(frame)) {}
};

/// One worker of a service. Its calls are those of a Subscriber.
class Service {
 public:
  Service() = default;
  Service(Service&& other) noexcept = default;
  Service& operator=(Service&& other) noexcept;
  ~Service();

  [[nodiscard]] Result<ServiceRequest> receive(Timeout timeout = forever);
  [[nodiscard]] Result<ServiceRequest> try_receive();
  [[nodiscard]] Result<std::vector<ServiceRequest>> receive_batch(std::size_t most,
                                                                  Timeout linger = Timeout::zero(),
                                                                  Timeout timeout = forever);
  [[nodiscard]] ServiceRequest try_receive_more();
  [[nodiscard]] bool batch_is_over() const;
  [[nodiscard]] Result<int> fd();
  [[nodiscard]] bool at_hold_limit() const;

  [[nodiscard]] const std::string& name() const;
  /// As it was given, with its bounds.
  [[nodiscard]] const Layout& reply_layout() const;

  /// What it has not answered goes to other workers.
  void close();

 private:
  friend class Client;
  explicit Service(std::shared_ptr<detail::ServiceState> state) : state_(std::move(state)) {}
  std::shared_ptr<detail::ServiceState> state_;
};

/// A call that has been made. Destroying it gives the call up: it keeps its memory and its place
/// among those in flight until the worker lets go, and its reply is discarded.
class PendingCall {
 public:
  PendingCall() = default;
  PendingCall(PendingCall&& other) noexcept = default;
  PendingCall& operator=(PendingCall&& other) noexcept;
  ~PendingCall() { release(); }

  explicit operator bool() const { return caller_ != nullptr; }

  /// The reply, which has the request's origin; or Code::request_failed. Either empties the handle.
  /// After Code::timeout it can be asked again.
  [[nodiscard]] Result<Frame> result(Timeout timeout = forever);
  /// As result(0), but gives an empty Frame and not an error if the call is still under way.
  [[nodiscard]] Result<Frame> try_result();
  /// Whether result() would not wait, as of the caller's last call. It does no work itself.
  [[nodiscard]] bool done() const;

  void release();

 private:
  friend class detail::CallerState;
  PendingCall(std::shared_ptr<detail::CallerState> caller, std::uint32_t place)
      : caller_(std::move(caller)), place_(place) {}
  std::shared_ptr<detail::CallerState> caller_;
  std::uint32_t place_ = 0;
};

/// What is lent in a call: a buffer, or a frame that the caller's client has received; borrowed. It
/// is not copied, and is still the caller's, which must not write to it until the call has ended.
class CallArgument {
 public:
  CallArgument(const Frame& frame) : frame_(&frame) {}      // NOLINT(*-explicit-*)
  CallArgument(const Buffer& buffer) : buffer_(&buffer) {}  // NOLINT(*-explicit-*)

 private:
  friend class detail::CallerState;
  const Frame* frame_ = nullptr;
  const Buffer* buffer_ = nullptr;
};

class Caller {
 public:
  Caller() = default;
  Caller(Caller&& other) noexcept = default;
  Caller& operator=(Caller&& other) noexcept;
  ~Caller();

  /// submit() and result(), within one timeout. With no worker, it waits for one.
  [[nodiscard]] Result<Frame> call(CallArgument argument,
                                   const SendOptions& options = default_send_options,
                                   Timeout timeout = forever);
  /// Waits only for a place among the calls in flight. A frame's fence, origin and timestamp go
  /// with the request. Fails with Code::hold_limit while too many replies are held: at once,
  /// or if threads share the caller, when none has been released for 5 s.
  [[nodiscard]] Result<PendingCall> submit(CallArgument argument,
                                           const SendOptions& options = default_send_options,
                                           Timeout timeout = forever);
  /// As submit(0), but gives an empty handle and not an error if there is no place.
  [[nodiscard]] Result<PendingCall> try_submit(CallArgument argument,
                                               const SendOptions& options = default_send_options);

  /// For poll, epoll, Asio or asyncio; borrowed. It is readable when a call has ended since the
  /// last poll() and its result has not been taken, and when the library has work to do.
  [[nodiscard]] Result<int> fd();
  /// Does that work, and never waits. Afterwards, ask each PendingCall whether it is done(),
  /// those of other threads too: the fd is quiet for them as well.
  Result<> poll();

  /// How many workers a call could go to.
  [[nodiscard]] std::size_t workers();
  [[nodiscard]] const std::string& name() const;

  /// Calls that are under way fail with Code::closed. Replies that are held stay valid.
  void close();

 private:
  friend class Client;
  explicit Caller(std::shared_ptr<detail::CallerState> state) : state_(std::move(state)) {}
  std::shared_ptr<detail::CallerState> state_;
};

}  // namespace tensorheap
