#include <algorithm>

#include "completion_scripts.hpp"
#include "error/fail.hpp"
#include "proto/convert.hpp"
#include "support/command_line.hpp"
#include "support/entries.hpp"
#include "support/format.hpp"
#include "support/inspector.hpp"
#include "support/terminal.hpp"

namespace tensorheap::cli {
namespace {

/// The answer to a shell's script.
class Candidates {
 public:
  explicit Candidates(std::string prefix) : prefix_(std::move(prefix)) {}

  void offer(const std::string& word, const std::string& description) {
    if (!word.starts_with(prefix_) || printable(word) != word) return;
    lines_ += concat(word, '\t', printable(description), '\n');
  }
  /// Leaves it to the shell: "files", "directories" or "programs".
  void delegate(std::string kind) { kind_ = std::move(kind); }

  [[nodiscard]] const std::string& prefix() const { return prefix_; }
  [[nodiscard]] std::string text() const { return concat(kind_, '\n', lines_); }

 private:
  std::string prefix_;
  std::string kind_ = "words";
  std::string lines_;
};

void offer_commands(Candidates& candidates) {
  for (const CommandInfo& info : commands()) candidates.offer(info.name, info.summary);
}

/// Empty for a flag.
std::string kind_of(const CLI::Option& option) {
  const std::string name = option.get_items_expected_max() == 0 ? "" : option.get_type_name();
  return name.substr(0, name.find(':'));
}

Result<> offer_live_names(const CLI::Option& option, const Context& context,
                          Candidates& candidates) {
  const std::string kind = kind_of(option);
  const bool heaps = option.check_name("--heap");
  const bool streams = option.check_name("--stream") || kind == "SOURCE" || kind == "STREAM";
  const bool ids = kind == "BUFFER" || kind == "SOURCE";
  const bool kept = ids || kind == "KEPT";
  const bool services = option.check_name("--service");
  if (!heaps && !streams && !services && !kept && kind != "PID") return {};
  TH_ASSIGN(Inspector inspector, Inspector::connect(context));
  inspector.set_call_timeout(std::chrono::seconds(1));
  if (heaps) {
    TH_ASSIGN(const auto entries, inspector.heaps());
    for (const auto& heap : entries) candidates.offer(heap.name(), describe(heap.traits()));
  }
  if (streams) {
    TH_ASSIGN(const auto entries, inspector.streams());
    for (const auto& stream : entries) candidates.offer(stream.name(), describe(stream.layout()));
  }
  if (services) {
    TH_ASSIGN(const auto entries, inspector.services());
    for (const auto& one : entries) candidates.offer(one.name(), describe(one.reply_layout()));
  }
  if (kept) {
    TH_ASSIGN(const auto entries, inspector.buffers());
    for (const auto& entry : *entries) {
      if (ids) candidates.offer(entry.buffer().id(), entry.buffer().name());
      if (entry.kept()) candidates.offer(entry.buffer().name(), describe(entry.buffer().layout()));
    }
  }
  if (kind == "PID") {
    TH_ASSIGN(const auto entries, inspector.clients());
    for (const auto& one : entries)
      candidates.offer(concat(one.process().pid()), one.process().name());
  }
  return {};
}

/// Those of the record that `source` names: a stream or a buffer.
Result<> offer_fields(const std::string& source, const Context& context, Candidates& candidates) {
  TH_ASSIGN(Inspector inspector, Inspector::connect(context));
  inspector.set_call_timeout(std::chrono::seconds(1));
  TH_ASSIGN(const auto streams, inspector.streams());
  Layout layout;
  if (const auto found = std::ranges::find(streams, source, &v1::StreamEntry::name);
      found != streams.end()) {
    layout = from_proto(found->layout());
  } else {
    TH_ASSIGN(const v1::BufferDetail detail, inspector.buffer(source));
    layout = from_proto(detail.entry().buffer().layout());
  }
  for (const Field& field : fields_of(layout))
    candidates.offer(field.name, to_string(field.layout));
  return {};
}

void offer_values(const CLI::Option& option, const Context& context, Candidates& candidates) {
  const std::string kind = kind_of(option);
  const std::string type = option.get_type_name();
  if (const std::size_t brace = type.find('{'); brace != std::string::npos) {
    for (const std::string& choice : split(type.substr(brace + 1, type.size() - brace - 2), ',')) {
      candidates.offer(choice, "");
    }
  }
  if (kind == "DIR") candidates.delegate("directories");
  if (kind == "TOPIC") offer_commands(candidates);
  if (kind == "FILE" || (option.get_positional() && kind == "TEXT")) {
    candidates.delegate("files");
  }
  // Without a daemon there is just nothing to offer.
  std::ignore = offer_live_names(option, context, candidates);
}

/// `typed` is what stands between the command's name and the word to complete.
void offer_arguments(const CLI::App& app, const std::vector<std::string>& typed,
                     const Context& context, Candidates& candidates) {
  const auto positionals =
      app.get_options([](const CLI::Option* one) { return one->get_positional(); });
  const CLI::Option* awaits_value = nullptr;
  std::size_t given = 0;
  std::string first_given;
  for (const std::string& word : typed) {
    if (std::exchange(awaits_value, nullptr) != nullptr) continue;
    const CLI::Option* option = word.starts_with('-') ? app.get_option_no_throw(word) : nullptr;
    if (option != nullptr && !kind_of(*option).empty()) awaits_value = option;
    if (!word.starts_with('-') && ++given == 1) first_given = word;
  }
  const bool more = !positionals.empty() && (given < positionals.size() ||
                                             positionals.back()->get_items_expected_max() > 1);
  const CLI::Option* next = more ? positionals[std::min(given, positionals.size() - 1)] : nullptr;

  if (next != nullptr && app.get_positionals_at_end() && given != 0) {
    candidates.delegate("files");
  } else if (awaits_value != nullptr && kind_of(*awaits_value) == "FIELD") {
    std::ignore = offer_fields(first_given, context, candidates);
  } else if (awaits_value != nullptr) {
    offer_values(*awaits_value, context, candidates);
  } else if (next == nullptr || candidates.prefix().starts_with('-')) {
    for (const CLI::Option* option : app.get_options()) {
      if (option->nonpositional()) candidates.offer(option->get_name(), option->get_description());
    }
  } else if (app.get_positionals_at_end()) {
    candidates.delegate("programs");
  } else {
    offer_values(*next, context, candidates);
  }
}

std::string complete_words(std::vector<std::string> words, Context context) {
  if (words.empty()) words.emplace_back();
  Candidates candidates(words.back());
  words.pop_back();
  if (const auto dir = std::ranges::find(words, "--dir"); words.end() - dir >= 2) {
    context.dir = dir[1];
    words.erase(dir, dir + 2);
  }
  if (words.empty() && candidates.prefix().starts_with('-')) {
    for (const char* option : {"--dir", "--help", "--version"}) candidates.offer(option, "");
  } else if (words.empty()) {
    offer_commands(candidates);
  } else if (words[0] == "--dir") {
    candidates.delegate("directories");
  } else if (const auto info = find_command(words[0])) {
    offer_arguments(Invocation(**info).app, {words.begin() + 1, words.end()}, context, candidates);
  }
  return candidates.text();
}

class Completion : public Command {
 public:
  void declare(CLI::App& app) override {
    app.add_option("SHELL", shell_, "Whose script to print")
        ->transform(one_of({"bash", "zsh", "words"}))
        ->required();
    app.add_option("WORD", words_, "For \"words\": a command line, up to the word to complete")
        ->type_name("WORD");
  }

  Result<int> run(const Context& context) override {
    if (shell_ == "words") {
      print(complete_words(words_, context));
    } else {
      print(shell_ == "bash" ? bash_script : zsh_script);
    }
    return exit_ok;
  }

 private:
  std::string shell_;
  std::vector<std::string> words_;
};

const Registration<Completion> completion_command({
    .name = "completion",
    .summary = "Print the completion script for bash or zsh",
    .description =
        "The packages install both scripts. They complete commands, options, and the live "
        "ids and names of buffers, streams, services, fields and heaps, by asking `tensorheap "
        "completion words`.",
    .examples = {{"source <(tensorheap completion bash)", "Turn it on in this shell."}},
});

}  // namespace
}  // namespace tensorheap::cli
