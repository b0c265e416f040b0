#include "error/fail.hpp"
#include "support/client.hpp"
#include "support/options.hpp"
#include "support/terminal.hpp"

namespace tensorheap::cli {
namespace {

class Rm : public Command {
 public:
  void declare(CLI::App& app) override {
    app.add_option("NAME", names_, "A kept buffer's name, or a buffer's id")
        ->type_name("KEPT")
        ->required();
    app.add_flag("-f,--force", force_, "Say nothing of one that does not exist");
  }

  Result<int> run(const Context& context) override {
    TH_ASSIGN(Client client, connect_client(context, "rm"));
    int status = exit_ok;
    for (const std::string& name : names_) {
      const auto removed = client.remove(name);
      if (removed || (force_ && removed.error().code == Code::not_found)) continue;
      print_diagnostic(removed.error().message);
      if (status == exit_ok) status = exit_status(removed.error().code);
    }
    return status;
  }

 private:
  std::vector<std::string> names_;
  bool force_ = false;
};

const Registration<Rm> rm_command({
    .name = "rm",
    .summary = "Remove kept buffers, and those that only unread tokens keep",
    .description =
        "The name is free at once. Processes that hold the buffer are not disturbed, and "
        "its memory goes with the last of them. A failure does not stop the other "
        "removals; the exit status is that of the first.",
    .examples = {{"tensorheap ls --kept", "What there is to remove."},
                 {"tensorheap rm resnet18-weights", "Let the next process load the weights anew."}},
});

}  // namespace
}  // namespace tensorheap::cli
