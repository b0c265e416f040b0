#include "plan/arguments.hpp"
#include "support/program.hpp"

namespace tensorheap::cli {
namespace {

class PlanLauncher : public Command {
 public:
  void declare(CLI::App& app) override { arguments_.declare(app); }

  Result<int> run(const Context& context) override {
    if (const auto program = find_program("tensorheap-plan")) {
      return become_program(*program, context.arguments);
    }
    return fail(Code::unsupported,
                "plan needs the program tensorheap-plan, which is neither beside tensorheap nor on "
                "$PATH. Install the package tensorheap-plan, or build with -DTENSORHEAP_PLAN=ON");
  }

 private:
  PlanArguments arguments_;
};

const Registration<PlanLauncher> plan_command(plan_info());

}  // namespace
}  // namespace tensorheap::cli
