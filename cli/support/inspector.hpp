#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "session/channel.hpp"
#include "support/command.hpp"
#include "tensorheap/v1/inspector.pb.h"

namespace tensorheap::cli {

/// There can be tens of thousands, so they lie in one arena, which this owns.
using BufferEntries = std::shared_ptr<const google::protobuf::RepeatedPtrField<v1::BufferEntry>>;

/// The daemon's Inspector service. Lists are complete, and in order of id.
class Inspector {
 public:
  /// Finds the daemon. It does not wait for one to appear.
  [[nodiscard]] static Result<Inspector> connect(const Context& context);

  [[nodiscard]] const std::string& dir() const { return dir_; }
  /// How long a call waits for an answer.
  void set_call_timeout(Timeout timeout) { call_timeout_ = timeout; }

  [[nodiscard]] Result<v1::Status> status();
  [[nodiscard]] Result<std::vector<v1::HeapEntry>> heaps();
  [[nodiscard]] Result<BufferEntries> buffers();
  [[nodiscard]] Result<v1::BufferDetail> buffer(const std::string& id);
  [[nodiscard]] Result<std::vector<v1::ClientEntry>> clients();
  [[nodiscard]] Result<std::vector<v1::StreamEntry>> streams();
  [[nodiscard]] Result<std::vector<v1::PatternEntry>> patterns();
  [[nodiscard]] Result<std::vector<v1::ServiceEntry>> services();
  [[nodiscard]] Result<v1::TrackList> tracks(std::uint64_t since_ns);
  /// Until `on_event` returns false, the time is up or the daemon ends.
  Result<> watch(const Deadline& deadline, const std::function<bool(const v1::Event&)>& on_event);

 private:
  explicit Inspector(const std::string& dir) : dir_(dir), channel_(dir) {}

  /// Merges the answer into `reply`.
  Result<> call(std::string_view method, const google::protobuf::MessageLite& request,
                google::protobuf::MessageLite& reply);
  template <typename List>
  Result<> read_pages(std::string_view method, List& list);

  std::string dir_;
  rpc::Channel channel_;
  Timeout call_timeout_ = std::chrono::seconds(30);
};

}  // namespace tensorheap::cli
