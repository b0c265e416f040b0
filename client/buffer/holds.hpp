#pragma once

#include <list>
#include <map>
#include <set>

#include "buffer/held_buffer.hpp"
#include "buffer/kept_mappings.hpp"
#include "link/abi.hpp"

namespace tensorheap::detail {

/// What a session owes the daemon for each buffer: a release when its last handle goes, and if the
/// buffer is reusable, a declaration of how it was left when its last view goes too. It has no lock
/// and sends nothing.
///
/// Those notices do not wait for calls, so they can overtake or follow one that opens the same
/// buffer, and would then cancel the new hold. Hence they are put off while a call is known to be
/// opening that very buffer; and a call that learns only from its reply which buffer it opened is
/// repeated if that one was released meanwhile.
class Holds {
 public:
  struct Hold {
    /// Those in the ReuseCache included.
    std::set<HeldBuffer*> handles;
    /// How many handles have gone whose views are still alive.
    std::size_t viewed = 0;
    bool owes_release = false;
    bool owes_declaration = false;
    bool spoiled = false;
    /// This client made it, and does not want it back.
    bool unwanted = false;
  };

  /// A call in progress that may return a buffer which this client already holds.
  struct PendingOpen {
    /// The number of that buffer; 0 while it is not known.
    std::uint64_t buffer = 0;
    /// The buffers whose releases were sent during the call.
    std::vector<std::uint64_t> released;
  };
  using Opening = std::list<PendingOpen>::iterator;

  explicit Holds(std::uint64_t cache_bytes) : mappings(cache_bytes) {}

  KeptMappings mappings;

  /// The buffer's entry, to be changed. take_notices() will look at it.
  [[nodiscard]] Hold& edit(std::uint64_t number);
  [[nodiscard]] std::vector<HeldBuffer*> all_handles() const;
  /// As KeptMappings::evict(), and tells the daemon.
  void evict_mappings(bool all);

  [[nodiscard]] Opening begin_open(std::uint64_t expected);
  /// Notes that the call returned buffer `number`. False if a release may have ended that hold.
  [[nodiscard]] bool confirm_open(Opening opening, std::uint64_t number);
  void end_open(Opening opening) { pending_opens_.erase(opening); }

  /// What is due, as from abi::pack_notice(). With `closing`, nothing is put off.
  [[nodiscard]] std::vector<std::uint64_t> take_notices(bool closing = false);

 private:
  void settle(std::uint64_t number, Hold& hold);
  [[nodiscard]] abi::Notice declaration(std::uint64_t number, const Hold& hold) const;

  /// By buffer number.
  std::map<std::uint64_t, Hold> holds_;
  std::vector<std::uint64_t> edited_;
  std::vector<std::uint64_t> notices_;
  std::list<PendingOpen> pending_opens_;
};

}  // namespace tensorheap::detail
