#include "os/fork_guard.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include "memory/memory.hpp"

namespace tensorheap::detail {
namespace {

using EpochWord = std::atomic<std::uint32_t>;

EpochWord& epoch_word() {
  static EpochWord* const word = [] {
    void* page =
        mmap(nullptr, page_size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) std::abort();
    // The first also covers a raw clone(). The second is for old kernels and emulators.
    madvise(page, page_size(), MADV_WIPEONFORK);
    pthread_atfork(nullptr, nullptr, [] { epoch_word() = 0; });
    return new (page) EpochWord(0);
  }();
  return *word;
}

}  // namespace

ForkGuard::ForkGuard() : word_(&epoch_word()), epoch_(word_->load()) {
  // Not wiped, so a child's epoch differs from every ancestor's.
  static EpochWord last_epoch;
  if (epoch_ == 0) epoch_word().compare_exchange_strong(epoch_, ++last_epoch);
  epoch_ = word_->load();
}

Failure fail_forked() {
  return fail(Code::forked,
              "this handle belongs to the parent process. Call connect() again in the child, and "
              "pass buffers to it by token");
}

void leak(std::shared_ptr<void> pointer) {
  struct Node {
    std::shared_ptr<void> pointer;
    Node* next = nullptr;
  };
  // Still reachable, so that a leak checker has nothing to report.
  static std::atomic<Node*> leaked;
  auto* node = new Node{std::move(pointer)};
  node->next = leaked.exchange(node);
}

}  // namespace tensorheap::detail
