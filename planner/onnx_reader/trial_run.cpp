#include "trial_run.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "error/fail.hpp"

namespace tensorheap::planner {
namespace {

[[noreturn]] void run_child(const std::function<void(CurrentNode&)>& work,
                            CurrentNode& current_node) {
  constexpr rlimit no_core{0, 0};
  constexpr rlimit cpu_seconds{20, 20};
  setrlimit(RLIMIT_CORE, &no_core);
  setrlimit(RLIMIT_CPU, &cpu_seconds);
  close(STDERR_FILENO);
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) std::signal(signal, SIG_DFL);
  try {
    work(current_node);
  } catch (const std::bad_alloc&) {
    // No fault of the model's. The real run will meet it too, and say so.
    current_node[0] = '\0';
  } catch (...) {
    _exit(1);
  }
  _exit(0);
}

}  // namespace

Result<> try_in_child(const std::function<void(CurrentNode&)>& work) {
  void* shared =
      mmap(nullptr, sizeof(CurrentNode), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return fail_errno("cannot map memory for shape inference");
  auto& current_node = *new (shared) CurrentNode{};

  const pid_t child = fork();
  if (child == 0) run_child(work, current_node);
  Result<> result;
  if (child < 0) result = fail_errno("cannot start a process for shape inference");
  while (child > 0 && waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  if (current_node[0] != '\0') {
    result = fail(Code::bad_file, "the ONNX model is malformed: shape inference broke down at ",
                  printable(current_node.data()), ". Check its attributes and its inputs' ranks");
  }
  munmap(shared, sizeof(CurrentNode));
  return result;
}

}  // namespace tensorheap::planner
