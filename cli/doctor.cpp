#include <algorithm>
#include <array>

#include "doctor/checks.hpp"
#include "support/format.hpp"
#include "support/json.hpp"
#include "support/options.hpp"
#include "support/terminal.hpp"
#include "text/text.hpp"

namespace tensorheap::cli {
namespace {

std::string verdict_name(Verdict verdict) {
  return std::array{"ok", "warning", "error"}[static_cast<std::size_t>(verdict)];
}

void write_check(Json& json, const Check& check) {
  json.begin_object().field("status", verdict_name(check.verdict)).field("subject", check.subject);
  json.field("detail", check.detail).field_or_null("fix", check.fix).end_object();
}

std::string checks_text(const Checks& checks) {
  constexpr std::size_t verdict_width = 9;
  constexpr std::array colours = {Style::green, Style::yellow, Style::red};
  std::string text;
  for (const Check& check : checks) {
    std::string verdict = verdict_name(check.verdict);
    verdict.resize(verdict_width, ' ');
    text += concat(styled(verdict, colours[static_cast<std::size_t>(check.verdict)]),
                   printable(concat(check.subject, ": ", check.detail)), '\n');
    if (check.fix.empty()) continue;
    text += concat(std::string(verdict_width, ' '), "Fix: ", printable(check.fix), ".\n");
  }
  return concat(
      text, counted(std::ranges::count(checks, Verdict::error, &Check::verdict), "error"), ", ",
      counted(std::ranges::count(checks, Verdict::warning, &Check::verdict), "warning"), '\n');
}

class Doctor : public Command {
 public:
  void declare(CLI::App& app) override { add_json(app, json_); }

  Result<int> run(const Context& context) override {
    Checks checks = {check_kernel()};
    if (const auto dir = check_sockets(context, checks)) check_daemon(*dir, checks);
    print(json_ ? json_list("checks", checks, write_check) : checks_text(checks));
    return std::ranges::count(checks, Verdict::error, &Check::verdict) == 0 ? exit_ok
                                                                            : exit_findings;
  }

 private:
  bool json_ = false;
};

const Registration<Doctor> doctor_command({
    .name = "doctor",
    .summary = "Check the kernel, sockets, permissions, limits, heaps and services",
    .description =
        "Whatever is wrong comes with its fix. Run it as the user, and in the container, "
        "that has the trouble. It allocates one page from each heap and for each device, "
        "and frees it. The exit status is 6 if there is an error; warnings do not count.",
    .examples = {{"tensorheap doctor", "Why a program cannot connect or allocate."}},
});

}  // namespace
}  // namespace tensorheap::cli
