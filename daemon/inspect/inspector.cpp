#include "inspect/inspector.hpp"

#include "inspect/times.hpp"
#include "os/deadline.hpp"
#include "policy/access.hpp"
#include "service/log.hpp"

namespace tensorheap::daemon {
namespace {

std::string marker_event(v1::Event::Kind kind, std::uint64_t lost) {
  v1::Event event;
  event.set_kind(kind);
  event.set_time_ns(read_clock(CLOCK_REALTIME));
  event.set_lost(lost);
  return event.SerializeAsString();
}

template <typename Request, typename Reply, typename Handler>
Method inspector_method(Service& service, const char* name, Handler handler) {
  const auto unary = [&service, handler](const state::Credentials& who, const std::string& bytes,
                                         const Respond& respond) {
    const auto reply = parse_request<Request>(bytes).and_then([&](const Request& request) {
      const Service::Turn turn(service);
      return Result<Reply>(handler(Viewer{service.ledger(), who}, request));
    });
    respond(reply.map([](const Reply& message) { return message.SerializeAsString(); }));
  };
  return {.path = concat("/tensorheap.v1.Inspector/", name), .unary = unary};
}

template <typename List>
List whole_list(const Viewer& viewer, List (*list_page)(const Viewer&, const v1::ListRequest&)) {
  List whole;
  v1::ListRequest request;
  do {
    const List page = list_page(viewer, request);
    whole.MergeFrom(page);
    request.set_page_token(page.next_page_token());
  } while (request.page_token() != 0);
  return whole;
}

}  // namespace

Inspector::Inspector(Service& service, std::string config_file)
    : service_(service), config_file_(std::move(config_file)), started_ns_(monotonic_ns()) {
  service_.on_event = [this](const v1::Event& event) { tell_watchers(event); };
}

std::vector<Method> Inspector::methods() {
  using v1::ListRequest;
  return {
      inspector_method<v1::Empty, v1::Status>(
          service_, "GetStatus", [this](const Viewer& viewer, auto&) { return status(viewer); }),
      inspector_method<v1::Empty, v1::HeapList>(
          service_, "ListHeaps", [](const Viewer& viewer, auto&) { return list_heaps(viewer); }),
      inspector_method<ListRequest, v1::BufferList>(service_, "ListBuffers", list_buffers),
      inspector_method<v1::GetBufferRequest, v1::BufferDetail>(service_, "GetBuffer", get_buffer),
      inspector_method<ListRequest, v1::ClientList>(service_, "ListClients", list_clients),
      inspector_method<ListRequest, v1::StreamList>(service_, "ListStreams", list_streams),
      inspector_method<ListRequest, v1::PatternList>(service_, "ListPatterns", list_patterns),
      inspector_method<ListRequest, v1::ServiceList>(service_, "ListServices", list_services),
      inspector_method<v1::TrackRequest, v1::TrackList>(service_, "ListTracks", list_tracks),
      {.path = "/tensorheap.v1.Inspector/Watch",
       .streaming = [this](auto& who, const auto& writer) { add_watcher(who, writer); },
       .gap = [](std::uint64_t lost) { return marker_event(v1::Event::LOST, lost); }}};
}

v1::Status Inspector::status(const Viewer& viewer) const {
  const Ledger& ledger = viewer.ledger;
  v1::Status status;
  status.set_version(TENSORHEAP_VERSION);
  status.set_abi_version(abi::version);
  status.set_pid(getpid());
  status.set_uid(getuid());
  status.set_uptime_ns(monotonic_ns() - started_ns_);
  status.set_restarts(ledger.totals.restarts());
  status.set_fd_store(service_.archive().store().kind());
  status.set_fds_used(ledger.accounts().of_all().total.fds);
  status.set_fds_limit(ledger.fd_limit);
  status.set_config_file(printable(config_file_));
  status.set_config_error(printable(config_error_));
  status.set_sees_all(may_inspect_all(ledger.config, viewer.who));
  for (const auto& device : ledger.config.devices) status.add_devices(device.first);
  status.set_tag(ledger.tag);
  return status;
}

void Inspector::serve_metrics(const std::string& address) {
  if (exporter_ && address == metrics_address_) return;
  exporter_.reset();
  metrics_address_ = address;
  if (address.empty()) return;
  auto exporter = metrics::serve(address, [this] { return snapshot(); });
  if (!exporter) return log(Level::error, exporter.error().message);
  exporter_ = std::move(*exporter);
  log(Level::info, concat("serving metrics on ", printable(address)));
}

metrics::Snapshot Inspector::snapshot() {
  const Service::Turn turn(service_);
  state::Credentials root;
  root.set_uid(0);
  const Viewer viewer{service_.ledger(), root};
  return {status(viewer),
          list_heaps(viewer),
          whole_list(viewer, list_clients),
          whole_list(viewer, list_streams),
          whole_list(viewer, list_patterns),
          whole_list(viewer, list_services)};
}

void Inspector::add_watcher(const state::Credentials& who,
                            const std::shared_ptr<StreamWriter>& writer) {
  const Service::Turn turn(service_);
  std::erase_if(watchers_, [](const Watcher& watcher) { return watcher.writer.expired(); });
  watchers_.push_back({who, writer});
  service_.ledger().watched = true;
  writer->send(marker_event(v1::Event::WATCHING, 0));
}

void Inspector::tell_watchers(const v1::Event& event) {
  Ledger& ledger = service_.ledger();
  const std::string bytes = event.SerializeAsString();
  std::erase_if(watchers_, [&](const Watcher& watcher) {
    const std::shared_ptr<StreamWriter> writer = watcher.writer.lock();
    return !writer ||
           (may_inspect(ledger.config, watcher.who, event.process().uid()) && !writer->send(bytes));
  });
  ledger.watched = !watchers_.empty() || logs(Level::debug);
}

}  // namespace tensorheap::daemon
