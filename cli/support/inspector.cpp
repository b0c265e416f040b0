#include "support/inspector.hpp"

#include "error/fail.hpp"
#include "os/runtime_dir.hpp"

namespace tensorheap::cli {
namespace {

std::string method_path(std::string_view method) {
  return concat("/tensorheap.v1.Inspector/", method);
}

Result<> decode_reply(const std::string& bytes, google::protobuf::MessageLite& message) {
  if (message.MergeFromString(bytes)) return {};
  return fail(Code::protocol, "the daemon's reply is malformed. See `tensorheap doctor`");
}

/// An older daemon does not know every list, and has nothing that would be in one.
Result<> unless_unknown(Result<> called) {
  return !called && called.error().code == Code::unsupported ? Result<>() : std::move(called);
}

/// An older daemon describes a stream's one publisher only in the stream's own fields.
void add_sole_publisher(v1::StreamEntry& stream) {
  if (!stream.has_publisher() || !stream.publishers().empty()) return;
  v1::PublisherEntry& entry = *stream.add_publishers();
  *entry.mutable_process() = stream.publisher();
  entry.set_pool_buffers(stream.pool_buffers());
  entry.set_pool_bytes(stream.pool_bytes());
  entry.set_sent(stream.sent());
  entry.set_rate(stream.rate());
}

}  // namespace

Result<Inspector> Inspector::connect(const Context& context) {
  const std::vector<std::string> dirs = runtime_dirs(context.dir);
  std::optional<Error> obstacle;
  for (const std::string& dir : dirs) {
    Inspector inspector(dir);
    const auto dialled = inspector.channel_.dial();
    if (dialled) return inspector;
    if (dialled.error().code != Code::no_daemon && !obstacle) obstacle = dialled.error();
  }
  if (obstacle) return Failure(*obstacle);
  return fail(Code::no_daemon, "no daemon is running in ", join(dirs, " or "),
              ". Start tensorheapd, set TENSORHEAP_DIR, or use `tensorheap run -- COMMAND`");
}

Result<> Inspector::call(std::string_view method, const google::protobuf::MessageLite& request,
                         google::protobuf::MessageLite& reply) {
  const Deadline deadline(call_timeout_);
  while (true) {
    const auto answer = channel_.call(method_path(method), request.SerializeAsString(), deadline);
    if (answer) return decode_reply(*answer, reply);
    const Error& error = answer.error();
    if (error.code == Code::timeout) {
      return fail(Code::no_daemon, "the daemon in ", dir_, " did not answer within ",
                  human_time(call_timeout_), ". See `tensorheap doctor`");
    }
    // While the daemon restarts its socket stays open, and these calls can safely be repeated.
    const bool restarting = error.code == Code::no_daemon &&
                            deadline.pause(std::chrono::milliseconds(10)) && channel_.dial();
    if (!restarting) return Failure(error);
  }
}

template <typename List>
Result<> Inspector::read_pages(std::string_view method, List& list) {
  v1::ListRequest request;
  do {
    list.clear_next_page_token();
    TH_TRY(call(method, request, list));
    request.set_page_token(list.next_page_token());
  } while (request.page_token() != 0);
  return {};
}

Result<v1::Status> Inspector::status() {
  v1::Status reply;
  TH_TRY(call("GetStatus", v1::Empty(), reply));
  return reply;
}

Result<std::vector<v1::HeapEntry>> Inspector::heaps() {
  v1::HeapList reply;
  TH_TRY(call("ListHeaps", v1::Empty(), reply));
  return std::vector(reply.heaps().begin(), reply.heaps().end());
}

Result<BufferEntries> Inspector::buffers() {
  google::protobuf::ArenaOptions options;
  options.max_block_size = 1 << 20;
  const auto arena = std::make_shared<google::protobuf::Arena>(options);
  auto* list = v1::BufferList::default_instance().New(arena.get());
  TH_TRY(read_pages("ListBuffers", *list));
  return BufferEntries(arena, &list->buffers());
}

Result<v1::BufferDetail> Inspector::buffer(const std::string& id) {
  if (!is_utf8(id)) return fail(Code::not_found, "there is no buffer ", quote(id));
  v1::GetBufferRequest request;
  request.set_id(id);
  v1::BufferDetail reply;
  TH_TRY(call("GetBuffer", request, reply));
  return reply;
}

Result<std::vector<v1::ClientEntry>> Inspector::clients() {
  v1::ClientList list;
  TH_TRY(read_pages("ListClients", list));
  return std::vector(list.clients().begin(), list.clients().end());
}

Result<std::vector<v1::StreamEntry>> Inspector::streams() {
  v1::StreamList list;
  TH_TRY(read_pages("ListStreams", list));
  for (v1::StreamEntry& stream : *list.mutable_streams()) add_sole_publisher(stream);
  return std::vector(list.streams().begin(), list.streams().end());
}

Result<std::vector<v1::PatternEntry>> Inspector::patterns() {
  v1::PatternList list;
  TH_TRY(unless_unknown(read_pages("ListPatterns", list)));
  return std::vector(list.patterns().begin(), list.patterns().end());
}

Result<std::vector<v1::ServiceEntry>> Inspector::services() {
  v1::ServiceList list;
  TH_TRY(unless_unknown(read_pages("ListServices", list)));
  return std::vector(list.services().begin(), list.services().end());
}

Result<v1::TrackList> Inspector::tracks(std::uint64_t since_ns) {
  v1::TrackList list;
  v1::TrackRequest request;
  request.set_since_ns(since_ns);
  do {
    const std::uint64_t begun_ns = list.now_ns();
    list.clear_next_page_token();
    TH_TRY(call("ListTracks", request, list));
    if (begun_ns != 0) list.set_now_ns(begun_ns);
    request.mutable_page()->set_page_token(list.next_page_token());
  } while (list.next_page_token() != 0);
  return list;
}

Result<> Inspector::watch(const Deadline& deadline,
                          const std::function<bool(const v1::Event&)>& on_event) {
  Result<> decoded;
  TH_TRY(channel_.stream(method_path("Watch"), "", deadline, [&](std::string_view bytes) {
    v1::Event event;
    decoded = decode_reply(std::string(bytes), event);
    return decoded && on_event(event);
  }));
  return decoded;
}

}  // namespace tensorheap::cli
