#include "unit/ledger/damage.hpp"

#include "os/unix_socket.hpp"
#include "unit/ledger/walk.hpp"

namespace tensorheap::testing {
namespace {

/// Has some of everything, in a snapshot, where no later record can paper over the damage.
Rig& original() {
  static Walk walk;
  if (walk.successes().empty()) {
    const auto steps = seeded_bytes(1, 600);
    require(walk.run({steps.data(), steps.size()}) && walk.rig().restart(),
            "the original is sound");
  }
  return walk.rig();
}

}  // namespace

Result<bool> restore_damaged(FuzzInput input) {
  std::string journal = original().journal();
  for (int count = 1 + input.number() % 4; count > 0; --count) {
    const std::size_t at = input.number<std::uint16_t>() % journal.size();
    journal[at] = input.number<char>();
  }
  journal += input.rest();
  if (!daemon::parse_journal(journal)) return false;

  Walk walk;
  Rig& rig = walk.rig();
  rig.stored().clear();
  // New sockets, because ending a client shuts its socket down for every copy.
  std::vector<UniqueFd> peers;
  for (const auto& [name, fd] : original().stored()) {
    if (name.ends_with(daemon::FdKey::socket)) {
      TH_ASSIGN(std::tie(rig.stored()[name], peers.emplace_back()), packet_pair());
    } else {
      TH_ASSIGN(rig.stored()[name], duplicate(fd.get()));
    }
  }
  TH_TRY(rig.restart(journal));
  TH_TRY(check_structure(rig.ledger()));
  for (const char* list :
       {"ListHeaps", "ListBuffers", "ListClients", "ListStreams", "ListPatterns", "ListServices"}) {
    TH_TRY(rig.call({}, list, ""));
  }
  peers.clear();
  TH_TRY(walk.finish());
  return true;
}

}  // namespace tensorheap::testing
