#include "rpc/served_call.hpp"

#include <deque>
#include <mutex>
#include <optional>

namespace tensorheap::daemon {
namespace {

constexpr std::size_t max_queued_messages = 1024;
/// gRPC's own clients refuse more than 8 KiB of trailers, and escaping can triple the text.
constexpr std::size_t max_error_bytes = 2500;

grpc::StatusCode status_of(Code code) {
  switch (code) {
    case Code::unknown_heap:
    case Code::unknown_device:
    case Code::unknown_token:
    case Code::not_found:
      return grpc::NOT_FOUND;
    case Code::already_published:
      return grpc::ALREADY_EXISTS;
    case Code::exhausted:
    case Code::quota_exceeded:
    case Code::out_of_fds:
      return grpc::RESOURCE_EXHAUSTED;
    case Code::permission_denied:
    case Code::read_only:
      return grpc::PERMISSION_DENIED;
    case Code::state_lost:
      return grpc::UNAUTHENTICATED;
    case Code::invalid_argument:
    case Code::too_large:
    case Code::unknown_format:
    case Code::protocol:
      return grpc::INVALID_ARGUMENT;
    case Code::system:
      return grpc::INTERNAL;
    default:
      return grpc::FAILED_PRECONDITION;
  }
}

grpc::ByteBuffer to_buffer(const std::string& bytes) {
  const grpc::Slice slice(bytes);
  return {&slice, 1};
}

Result<std::string> from_buffer(const grpc::ByteBuffer& buffer) {
  if (buffer.Length() > max_request_bytes) {
    return fail(Code::too_large, "the request has ", human_size(buffer.Length()), "; the limit is ",
                human_size(max_request_bytes));
  }
  grpc::Slice bytes;
  if (!buffer.DumpToSingleSlice(&bytes).ok())
    return fail(Code::protocol, "the call has no request");
  return std::string(bytes.begin(), bytes.end());
}

/// What comes out of the completion queue.
using Tag = std::function<void(bool ok)>;

/// One call, from the wait for it to its end. It owns itself until gRPC has said that the call is
/// over, and neither gRPC nor a handler has anything more to do with it.
class ServedCall final : public StreamWriter {
 public:
  static void await(CallSource& source) {
    const auto call = std::make_shared<ServedCall>(source);
    call->self_ = call;
    Rpc& rpc = *call->rpc_;
    ++source.live_calls;
    rpc.context.AsyncNotifyWhenDone(&call->ended_);
    source.service.RequestCall(&rpc.context, &rpc.stream, source.queue.get(), source.queue.get(),
                               &call->arrived_);
  }
  explicit ServedCall(CallSource& source) : source_(source) {}

  bool send(std::string message) override {
    const std::lock_guard lock(mutex_);
    if (over_) return false;
    if (lost_ > 0 || unsent_.size() >= max_queued_messages) {
      ++lost_;
    } else {
      unsent_.push_back(std::move(message));
    }
    if (!busy_) write_next();
    return true;
  }

 private:
  struct Rpc {
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter stream{&context};
    grpc::ByteBuffer request;
  };

  void begin(bool arrived) {
    // The server is shutting down, and `ended_` will not come.
    if (!arrived) return advance([&] { busy_ = false, over_ = true; });
    await(source_);
    const auto found = source_.methods.find(rpc_->context.method());
    if (found == source_.methods.end())
      return rpc_->stream.Finish({grpc::UNIMPLEMENTED, ""}, &idle_);
    method_ = &found->second;
    rpc_->stream.Read(&rpc_->request, &read_);
  }

  void serve(bool has_request) {
    if (!has_request && method_->repeats) return rpc_->stream.Finish(grpc::Status::OK, &idle_);
    if (!has_request) return respond(fail(Code::protocol, "the call has no request"));
    const auto request = from_buffer(rpc_->request);
    rpc_->request.Clear();
    if (!request) return respond(request);
    state::Credentials caller = source_.caller;
    caller.set_anonymous(!rpc_->context.client_metadata().contains("user-agent"));
    if (method_->unary) {
      return method_->unary(caller, *request,
                            [this](const Result<std::string>& reply) { respond(reply); });
    }
    method_->streaming(caller, self_);
    advance([&] { busy_ = false; });
  }

  void respond(const Result<std::string>& reply) {
    const std::lock_guard lock(mutex_);
    auto& stream = rpc_->stream;
    if (reply && method_->repeats) return stream.Write(to_buffer(*reply), &answered_);
    if (reply) return stream.WriteAndFinish(to_buffer(*reply), {}, grpc::Status::OK, &idle_);
    const auto& [code, message] = reply.error();
    rpc_->context.AddTrailingMetadata("tensorheap-code", concat(static_cast<std::uint32_t>(code)));
    const bool fits = message.size() <= max_error_bytes;
    stream.Finish({status_of(code), fits ? message : printable(message.substr(0, max_error_bytes))},
                  &idle_);
  }

  void write_next() {
    if (unsent_.empty() && lost_ > 0) unsent_.push_back(method_->gap(std::exchange(lost_, 0)));
    if (unsent_.empty()) return;
    busy_ = true;
    rpc_->stream.Write(to_buffer(unsent_.front()), &idle_);
    unsent_.pop_front();
  }

  template <typename Change>
  void advance(Change change) {
    std::shared_ptr<ServedCall> last;
    const std::lock_guard lock(mutex_);
    change();
    if (busy_) return;
    if (!over_) return write_next();
    // A handler may keep this writer for longer than the server lives.
    rpc_.reset();
    --source_.live_calls;
    last = std::move(self_);
  }

  CallSource& source_;
  const Method* method_ = nullptr;
  std::unique_ptr<Rpc> rpc_ = std::make_unique<Rpc>();
  std::shared_ptr<ServedCall> self_;
  std::mutex mutex_;
  std::deque<std::string> unsent_;
  std::uint64_t lost_ = 0;
  /// A handler has yet to respond, or the queue has a tag of ours other than `ended_`.
  bool busy_ = true;
  bool over_ = false;
  Tag arrived_ = [this](bool ok) { begin(ok); };
  Tag read_ = [this](bool ok) { serve(ok); };
  Tag answered_ = [this](bool ok) {
    ok ? rpc_->stream.Read(&rpc_->request, &read_) : serve(false);
  };
  Tag idle_ = [this](bool /*ok*/) { advance([&] { busy_ = false; }); };
  Tag ended_ = [this](bool /*ok*/) { advance([&] { over_ = true; }); };
};

}  // namespace

void serve_calls(CallSource& source) {
  ServedCall::await(source);
  void* tag = nullptr;
  bool ok = false;
  while (source.live_calls > 0 && source.queue->Next(&tag, &ok)) {
    // A copy, because the call that owns the tag may delete itself.
    const Tag handler = *static_cast<Tag*>(tag);
    handler(ok);
  }
}

}  // namespace tensorheap::daemon
