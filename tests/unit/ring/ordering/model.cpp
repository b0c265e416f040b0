#include "model.hpp"

#include <algorithm>
#include <array>
#include <ostream>
#include <utility>
#include <vector>

#include <relacy/relacy.hpp>

// Relacy would have these stand for its own.
#undef memory_order_relaxed
#undef memory_order_consume
#undef memory_order_acquire
#undef memory_order_release
#undef memory_order_acq_rel
#undef memory_order_seq_cst

namespace tensorheap::model {
namespace {

using Word = rl::atomic<std::uint64_t>;

/// What lasts from run to run. Nothing in it may allocate during one, since Relacy owns the heap.
struct Exploration {
  const std::function<std::unique_ptr<Scenario>()>* make = nullptr;
  Weakening weakening;
  /// In order. Relacy must make a word before the threads start, so a run that meets a new one is
  /// given up, and the search starts again with it.
  std::vector<const void*> addresses;
  const void* new_address = nullptr;
};

Exploration exploration;

struct WaitQueue {
  rl::mutex mutex;
  rl::condition_variable changed;
};

struct Run;
Run* run = nullptr;

struct Run : rl::test_suite<Run, 2> {
  std::vector<Word> words = std::vector<Word>(exploration.addresses.size());
  std::array<rl::var<std::uint64_t>, cell_count> cells;
  WaitQueue futexes;
  std::span<const Awaited> asleep_on;
  std::array<WaitQueue, 2> sockets;
  std::array<unsigned, 2> packets{};
  std::unique_ptr<Scenario> scenario;

  void before() {
    run = this;
    for (Word& word : words) word.store(0, rl::mo_relaxed, RL_INFO);
    for (auto& cell : cells) cell(RL_INFO) = 0;
    scenario = (*exploration.make)();
  }
  void thread(unsigned index) const { scenario->run(index); }
  void after() const { scenario->finish(); }
};

rl::debug_info info(Where where) {
  return {where.function_name(), where.file_name(), where.line()};
}

Word& word_at(const void* address) {
  const auto found = std::ranges::lower_bound(exploration.addresses, address);
  if (found == exploration.addresses.end() || *found != address) {
    exploration.new_address = address;
    // It does not return.
    check(false, "the word is known");
  }
  return run->words[found - exploration.addresses.begin()];
}

rl::memory_order translated(std::memory_order order) {
  switch (order) {
    case std::memory_order_relaxed:
      return rl::mo_relaxed;
    case std::memory_order_consume:
    case std::memory_order_acquire:
      return rl::mo_acquire;
    case std::memory_order_release:
      return rl::mo_release;
    case std::memory_order_acq_rel:
      return rl::mo_acq_rel;
    default:
      return rl::mo_seq_cst;
  }
}

rl::memory_order order_of(const void* word, Access access, std::memory_order asked) {
  const Weakening& weak = exploration.weakening;
  const bool weakened = weak.covers != nullptr && weak.access == access && weak.covers(word);
  return translated(weakened ? weak.order : asked);
}

Fault fault_of(rl::test_result_e result) {
  switch (result) {
    case rl::test_result_success:
      return Fault::none;
    case rl::test_result_user_assert_failed:
      return Fault::failed_check;
    case rl::test_result_data_race:
      return Fault::data_race;
    case rl::test_result_deadlock:
      return Fault::deadlock;
    default:
      return Fault::other;
  }
}

}  // namespace

Outcome explore(const std::function<std::unique_ptr<Scenario>()>& make, const Search& search) {
  exploration = {.make = &make, .weakening = search.weakening};
  while (true) {
    // Unlike the standard one, it does not take its memory from `new`.
    rl::ostringstream report;
    std::ostream progress(nullptr);
    rl::test_params parameters;
    parameters.output_stream = &report;
    parameters.progress_stream = &progress;
    parameters.search_type = search.runs != 0 ? rl::sched_random : rl::sched_bound;
    parameters.iteration_count = search.runs;
    parameters.context_bound = search.preemptions;
    rl::simulate<Run>(parameters);
    const void* address = std::exchange(exploration.new_address, nullptr);
    if (address == nullptr) {
      return {fault_of(parameters.test_result), parameters.stop_iteration,
              std::string(report.str())};
    }
    exploration.addresses.insert(std::ranges::lower_bound(exploration.addresses, address), address);
  }
}

void check(bool truth, const char* claim, Where where) {
  if (!truth) rl::ctx().fail_test(claim, rl::test_result_user_assert_failed, info(where));
}

void yield() { rl::yield(1, RL_INFO); }

std::uint64_t load(const void* word, std::memory_order order, Where where) {
  return word_at(word).load(order_of(word, Access::load, order), info(where));
}

void store(const void* word, std::uint64_t value, std::memory_order order, Where where) {
  word_at(word).store(value, order_of(word, Access::store, order), info(where));
}

std::uint64_t update(const void* word, Update how, std::uint64_t operand, std::memory_order order,
                     Where where) {
  const rl::memory_order used = order_of(word, Access::update, order);
  if (how == Update::add) return word_at(word).fetch_add(operand, used, info(where));
  if (how == Update::bit_or) return word_at(word).fetch_or(operand, used, info(where));
  return word_at(word).exchange(operand, used, info(where));
}

bool compare_exchange(const void* word, std::uint64_t& expected, std::uint64_t value,
                      std::memory_order order, Where where) {
  return word_at(word).compare_exchange_strong(expected, value,
                                               order_of(word, Access::update, order), info(where));
}

void fence(std::memory_order order, Where where) {
  rl::atomic_thread_fence(translated(order), info(where));
}

void write_cell(std::size_t cell, std::uint64_t value, Where where) {
  run->cells.at(cell)(info(where)) = value;
}

std::uint64_t read_cell(std::size_t cell, Where where) { return run->cells.at(cell)(info(where)); }

void futex_wait(std::span<const Awaited> words) {
  WaitQueue& queue = run->futexes;
  queue.mutex.lock(RL_INFO);
  if (std::ranges::all_of(words, [](const Awaited& one) {
        return word_at(one.word).load(rl::mo_seq_cst, RL_INFO) == one.value;
      })) {
    run->asleep_on = words;
    while (!run->asleep_on.empty()) queue.changed.wait(queue.mutex, RL_INFO);
  }
  queue.mutex.unlock(RL_INFO);
}

void futex_wake(const void* word) {
  WaitQueue& queue = run->futexes;
  queue.mutex.lock(RL_INFO);
  if (std::ranges::count(run->asleep_on, word, &Awaited::word) != 0) {
    run->asleep_on = {};
    queue.changed.notify_all(RL_INFO);
  }
  queue.mutex.unlock(RL_INFO);
}

void send_packet_to(unsigned thread) {
  WaitQueue& queue = run->sockets.at(thread);
  queue.mutex.lock(RL_INFO);
  ++run->packets.at(thread);
  queue.changed.notify_all(RL_INFO);
  queue.mutex.unlock(RL_INFO);
}

void await_packet(unsigned thread) {
  WaitQueue& queue = run->sockets.at(thread);
  queue.mutex.lock(RL_INFO);
  while (run->packets.at(thread) == 0) queue.changed.wait(queue.mutex, RL_INFO);
  run->packets.at(thread) = 0;
  queue.mutex.unlock(RL_INFO);
}

}  // namespace tensorheap::model
