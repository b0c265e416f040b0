// Buffers on the rig, as clients that declare how they leave them would use them.
#pragma once

#include <sys/stat.h>

#include "ledger/reuse.hpp"
#include "ledger/sharing.hpp"
#include "unit/ledger/scene.hpp"

namespace tensorheap::testing {

/// What a call gave.
struct Got {
  v1::BufferReply reply;
  UniqueFd fd;

  [[nodiscard]] const std::string& id() const { return reply.buffer().id(); }
  [[nodiscard]] Id number() const { return std::stoull(id()); }
};

[[nodiscard]] inline bool has_pages(const UniqueFd& fd) {
  struct stat status{};
  return fstat(fd.get(), &status) == 0 && status.st_blocks > 0;
}

class ReuseScene : public Scene {
 protected:
  RigClient& connect_with_cache(uid_t uid = alice, std::uint64_t pages = 100) {
    RigClient& client = connect(uid);
    page(client).cache_room = pages * page_size() + 1;
    return client;
  }

  template <typename Request>
  Result<Got> get(RigClient& client, const char* method, const Request& request) {
    TH_ASSIGN(v1::BufferReply reply, rig->call<v1::BufferReply>(client, method, request));
    return Got{std::move(reply), std::move(Rig::read(client).back().fds.at(0))};
  }

  Result<Got> try_make(RigClient& client, std::uint64_t pages = 1, const v1::Needs& needs = {}) {
    v1::AllocateRequest request;
    request.mutable_layout()->mutable_blob()->set_size(pages * page_size());
    *request.mutable_requirements()->mutable_needs() = needs;
    last_slot_ = last_slot_ % abi::cache_slots + 1;
    request.set_cache_slot(last_slot_);
    TH_ASSIGN(Got got, get(client, "Allocate", request));
    if (got.reply.created()) {
      EXPECT_EQ(pwrite(got.fd.get(), "x", 1, 0), 1);
    }
    return got;
  }
  Got make(RigClient& client, std::uint64_t pages = 1) { return try_make(client, pages).value(); }

  std::string share(RigClient& client, const Got& buffer, bool keep = false) {
    v1::ShareRequest request;
    request.set_id(buffer.id());
    request.set_keep_ns(keep ? 3'600'000'000'000 : 0);
    return rig->call<v1::ShareReply>(client, "Share", request).value().token();
  }

  Result<Got> open(RigClient& client, const std::string& token) {
    v1::OpenRequest request;
    request.set_token(token);
    return get(client, "Open", request);
  }

  Result<Got> open_id(RigClient& client, const std::string& id) {
    v1::OpenRequest request;
    request.set_id(id);
    return get(client, "Open", request);
  }

  /// Declares and releases, in one note.
  void leave(const RigClient& client, Id buffer, abi::Notice how = abi::Notice::clean_mapped) {
    v1::Note note;
    note.add_notices(abi::pack_notice(how, buffer));
    note.add_notices(abi::pack_notice(abi::Notice::release, buffer));
    rig->note(client, note);
  }

 private:
  std::uint32_t last_slot_ = 0;
};

}  // namespace tensorheap::testing
