// Two threads under Relacy, which runs them in many orders and lets each load see any value that
// the C++ memory model allows. Relacy's headers redefine `new` and much else, so only model.cpp has
// them.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <source_location>
#include <span>
#include <string>

namespace tensorheap::model {

using Where = std::source_location;

class Scenario {
 public:
  virtual ~Scenario() = default;
  /// `thread` is 0 or 1. All shared words and cells start as zero.
  virtual void run(unsigned thread) = 0;
  /// After both threads have ended.
  virtual void finish() {}
};

enum class Access { load, store, update };

/// Gives every such access to some words this order, whatever the code asks for.
struct Weakening {
  bool (*covers)(const void* word) = nullptr;
  Access access = Access::load;
  std::memory_order order = std::memory_order_relaxed;
};

struct Search {
  /// So many random runs, the same ones each time.
  unsigned runs = 0;
  /// If there are no `runs`: every run in which threads are preempted at most this often.
  unsigned preemptions = 0;
  Weakening weakening;
};

enum class Fault { none, failed_check, data_race, deadlock, other };

struct Outcome {
  Fault fault = Fault::none;
  std::uint64_t runs = 0;
  /// The steps that led to the fault, each with its line of source.
  std::string report;
};

[[nodiscard]] Outcome explore(const std::function<std::unique_ptr<Scenario>()>& make,
                              const Search& search);

// The rest is for a running scenario.

void check(bool truth, const char* claim, Where where = Where::current());
/// In a loop that spins: lets the other thread run, and stale values pass.
void yield();

// Atomic words, known by their addresses.
enum class Update { exchange, add, bit_or };
std::uint64_t load(const void* word, std::memory_order order, Where where);
void store(const void* word, std::uint64_t value, std::memory_order order, Where where);
std::uint64_t update(const void* word, Update how, std::uint64_t operand, std::memory_order order,
                     Where where);
bool compare_exchange(const void* word, std::uint64_t& expected, std::uint64_t value,
                      std::memory_order order, Where where);
void fence(std::memory_order order, Where where);

// Plain memory. Two accesses of which neither happens before the other are a data race.
inline constexpr std::size_t cell_count = 16;
void write_cell(std::size_t cell, std::uint64_t value, Where where = Where::current());
std::uint64_t read_cell(std::size_t cell, Where where = Where::current());

// The kernel. No wait has a timeout, so a lost wake-up is a deadlock.
struct Awaited {
  const void* word = nullptr;
  std::uint64_t value = 0;
};
/// Only one thread may use it.
void futex_wait(std::span<const Awaited> words);
void futex_wake(const void* word);
void send_packet_to(unsigned thread);
void await_packet(unsigned thread);

}  // namespace tensorheap::model
