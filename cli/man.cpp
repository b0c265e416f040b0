#include <filesystem>
#include <fstream>

#include "error/fail.hpp"
#include "support/command_line.hpp"
#include "support/format.hpp"
#include "support/terminal.hpp"

namespace tensorheap::cli {
namespace {

/// Text that roff takes literally.
std::string roff(std::string_view text) {
  std::string escaped = text.starts_with('.') ? "\\&" : "";
  for (const char letter : text) {
    switch (letter) {
      case '\\':
        escaped += "\\e";
        break;
      case '-':
        escaped += "\\-";
        break;
      case '\'':
        escaped += "\\(aq";
        break;
      case '`':
        escaped += "\\(ga";
        break;
      default:
        escaped += letter;
    }
  }
  return escaped;
}

std::string roff_item(const std::string& term, const std::string& meaning) {
  return concat(".TP\n\\fB", roff(term), "\\fR\n", roff(meaning), '\n');
}

/// "-o, --output FILE", or "ID".
std::string signature(const CLI::Option& option) {
  if (option.get_positional()) {
    return option.get_name() + (option.get_items_expected_max() > 1 ? "..." : "");
  }
  std::string names = join(split(option.get_name(false, true), ','));
  if (option.get_items_expected_max() == 0) return names;
  return concat(names, ' ', option.get_type_name());
}

std::string synopsis(const CLI::App& app) {
  std::string text = app.get_positionals_at_end() ? "[OPTIONS] --" : "[OPTIONS]";
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_required()) {
      text += ' ' + signature(*option);
    } else if (option->get_positional()) {
      text += concat(" [", signature(*option), ']');
    }
  }
  return text;
}

std::string page_head(const std::string& title, const CommandInfo& info, const std::string& usage) {
  std::vector<std::string> paragraphs;
  for (const std::string& text : split(info.description, '\n')) paragraphs.push_back(roff(text));
  return concat(".TH ", title, " 1 \"\" \"tensorheap " TENSORHEAP_VERSION "\"\n.SH NAME\n",
                roff(title), " \\- ", roff(info.summary), "\n.SH SYNOPSIS\n\\fBtensorheap\\fR ",
                roff(usage), "\n.SH DESCRIPTION\n", join(paragraphs, "\n.PP\n"), '\n');
}

std::string page_examples(const CommandInfo& info) {
  std::string text = ".SH EXAMPLES\n";
  for (const auto& [line, purpose] : info.examples) text += roff_item(line, purpose);
  return text;
}

std::string command_page(const CommandInfo& info) {
  const Invocation invocation(info);
  std::string text =
      page_head("tensorheap-" + info.name, info, concat(info.name, ' ', synopsis(invocation.app)));
  text += ".SH OPTIONS\n";
  for (const CLI::Option* option : invocation.app.get_options()) {
    text += roff_item(signature(*option), option->get_description() + '.');
  }
  return concat(text, page_examples(info), ".SH SEE ALSO\n.BR tensorheap (1)\n");
}

std::string program_page() {
  const CommandInfo program = program_info();
  std::string text = page_head("tensorheap", program, "[--dir DIR] [--version] COMMAND [OPTIONS]") +
                     ".SH COMMANDS\n";
  for (const CommandInfo& info : commands()) {
    text += roff_item(info.name, concat(info.summary, ". See tensorheap-", info.name, "(1)."));
  }
  text += ".SH ENVIRONMENT\n" + roff_item("TENSORHEAP_DIR", "The daemon's runtime directory.") +
          roff_item("NO_COLOR", "If it is not empty, output has no colours.") + ".SH EXIT STATUS\n";
  for (const auto& [status, meaning] : exit_statuses) text += roff_item(concat(status), meaning);
  return concat(text, page_examples(program), ".SH SEE ALSO\n.BR tensorheapd (8)\n");
}

Result<> save_page(const std::filesystem::path& path, const std::string& text) {
  std::ofstream file(path);
  if (file << text << std::flush) return {};
  return fail_errno("cannot write ", quote(path.native()));
}

class Man : public Command {
 public:
  void declare(CLI::App& app) override {
    app.add_option("COMMAND", name_, "Whose page to print; without it, the program's")
        ->type_name("TOPIC");
    app.add_option("-o,--output", folder_, "Write every page into this directory")
        ->type_name("DIR");
  }

  Result<int> run(const Context& /*context*/) override {
    if (!folder_.empty()) {
      const std::filesystem::path folder = folder_;
      std::error_code ignored;
      std::filesystem::create_directories(folder, ignored);
      for (const CommandInfo& info : commands()) {
        TH_TRY(save_page(folder / concat("tensorheap-", info.name, ".1"), command_page(info)));
      }
      TH_TRY(save_page(folder / "tensorheap.1", program_page()));
    } else if (name_.empty()) {
      print(program_page());
    } else {
      TH_ASSIGN(const CommandInfo* info, find_command(name_));
      print(command_page(*info));
    }
    return exit_ok;
  }

 private:
  std::string name_;
  std::string folder_;
};

const Registration<Man> man_command({
    .name = "man",
    .summary = "Print a manual page, in roff",
    .description = "The packages install these pages. This is for where they were not installed.",
    .examples = {{"tensorheap man leaks | man -l -", "Read about one command."}},
});

}  // namespace
}  // namespace tensorheap::cli
