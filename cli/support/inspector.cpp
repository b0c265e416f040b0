#include "support/inspector.hpp"

#include "base/fail.hpp"
#include "base/runtime_dir.hpp"

namespace tensorheap::cli {
namespace {

std::string method_path(std::string_view method) {
  return concat("/tensorheap.v1.Inspector/", method);
}

Result<> decode_reply(std::string_view bytes, google::protobuf::MessageLite& message) {
  if (message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return {};
  return fail(Code::protocol, "the daemon's reply is malformed. See `tensorheap doctor`");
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
  const Deadline deadline(patience_);
  while (true) {
    const auto answer = channel_.call(method_path(method), request.SerializeAsString(), deadline);
    if (answer) return decode_reply(*answer, reply);
    const Error& error = answer.error();
    if (error.code == Code::timeout) {
      return fail(Code::no_daemon, "the daemon in ", dir_, " did not answer within ",
                  human_time(patience_), ". See `tensorheap doctor`");
    }
    // While the daemon restarts its socket stays open, and these calls can safely be repeated.
    const bool restarting = error.code == Code::no_daemon &&
                            deadline.pause(std::chrono::milliseconds(10)) && channel_.dial();
    if (!restarting) return Failure(error);
  }
}

template <typename List, typename Entry>
Result<std::vector<Entry>> Inspector::all_pages(
    std::string_view method, google::protobuf::RepeatedPtrField<Entry>* (List::*field)()) {
  std::vector<Entry> entries;
  v1::ListRequest request;
  do {
    List page;
    TH_TRY(call(method, request, page));
    for (Entry& entry : *(page.*field)()) entries.push_back(std::move(entry));
    request.set_page_token(page.next_page_token());
  } while (request.page_token() != 0);
  return entries;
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

Result<std::vector<v1::BufferEntry>> Inspector::buffers() {
  return all_pages("ListBuffers", &v1::BufferList::mutable_buffers);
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
  return all_pages("ListClients", &v1::ClientList::mutable_clients);
}

Result<std::vector<v1::StreamEntry>> Inspector::streams() {
  return all_pages("ListStreams", &v1::StreamList::mutable_streams);
}

Result<> Inspector::watch(const Deadline& deadline,
                          const std::function<bool(const v1::Event&)>& on_event) {
  Result<> decoded;
  TH_TRY(channel_.stream(method_path("Watch"), "", deadline, [&](std::string_view bytes) {
    v1::Event event;
    decoded = decode_reply(bytes, event);
    return decoded && on_event(event);
  }));
  return decoded;
}

}  // namespace tensorheap::cli
