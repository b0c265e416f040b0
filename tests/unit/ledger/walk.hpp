#pragma once

#include <array>

#include "fuzz/input.hpp"
#include "unit/ledger/rig.hpp"

namespace tensorheap::testing {

/// Four clients of three users, who make whatever calls and notes some bytes stand for: mostly
/// plausible ones, on ids that exist, and sometimes plain bytes.
class Walk {
 public:
  /// A walk of `streams_only` stays on the paths that are seldom reached by chance. With `many`,
  /// those are of shared streams, patterns, groups, retained frames and services.
  explicit Walk(bool streams_only = false, bool many = false);

  [[nodiscard]] Rig& rig() { return rig_; }
  /// How often each method has succeeded.
  [[nodiscard]] const std::map<std::string, int>& successes() const { return successes_; }

  /// The rarer states of streams that it has been through.
  [[nodiscard]] const std::set<std::string>& states() const { return states_; }

  /// Takes steps until the input ends, and checks the invariants after each.
  Result<> run(FuzzInput input);
  /// Ends every client and all that outlives them. Nothing may be left.
  Result<> finish();

 private:
  Result<> step(FuzzInput& input);
  Result<> restart();
  void buffer_call(RigClient& client, FuzzInput& input);
  void stream_call(RigClient& client, FuzzInput& input);
  void likely_stream_call(RigClient& client, FuzzInput& input);
  // These four are in walk_many.cpp.
  void many_call(RigClient& client, FuzzInput& input);
  void publish_for_many(RigClient& client, const std::string& name, FuzzInput& input);
  void join_service(RigClient& client, const std::string& name, FuzzInput& input);
  void note_states_of_many();
  void import_memory(RigClient& client, FuzzInput& input);
  void leave_fences(const RigClient& client, std::uint8_t choice);
  void note(const RigClient& client, FuzzInput& input);
  void write_shared_memory(const RigClient& client, FuzzInput& input);
  void plain_bytes(const RigClient& client, FuzzInput& input);
  template <typename Reply = v1::Empty, typename Request>
  Reply call(RigClient& client, const char* method, const Request& request);
  /// Usually one of the client's own.
  std::string any_buffer(const RigClient& client, FuzzInput& input);
  Id any_endpoint(const RigClient& client, FuzzInput& input);
  std::uint64_t any_notice(const RigClient& client, FuzzInput& input);

  void note_states();

  bool streams_only_;
  bool many_;
  Rig rig_;
  std::array<RigClient, 4> clients_;
  std::vector<std::string> tokens_ = {""};
  std::map<std::string, int> successes_;
  std::set<std::string> states_;
};

template <typename Reply, typename Request>
Reply Walk::call(RigClient& client, const char* method, const Request& request) {
  const Result<Reply> reply = rig_.call<Reply>(client, method, request);
  if (reply) {
    ++successes_[method];
  } else {
    require_readable(reply.error());
  }
  return reply.value_or(Reply());
}

/// As many bytes as asked for, the same for the same seed.
[[nodiscard]] std::vector<std::uint8_t> seeded_bytes(unsigned seed, std::size_t count);

}  // namespace tensorheap::testing
