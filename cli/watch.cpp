#include <algorithm>
#include <array>
#include <ctime>

#include "error/fail.hpp"
#include "support/entries.hpp"
#include "support/format.hpp"
#include "support/inspector.hpp"
#include "support/options.hpp"
#include "support/terminal.hpp"

namespace tensorheap::cli {
namespace {

std::string event_kind(v1::Event::Kind kind) {
  return v1::Event::Kind_IsValid(kind) ? to_lower(v1::Event::Kind_Name(kind)) : "unknown";
}

/// These events are about the watch itself, and pass every filter.
bool is_notice(const v1::Event& event) {
  return event.kind() == v1::Event::WATCHING || event.kind() == v1::Event::LOST;
}

std::vector<std::string> filterable_kinds() {
  std::vector<std::string> names;
  for (int kind = v1::Event::CONNECTED; kind <= v1::Event::Kind_MAX; ++kind) {
    names.push_back(event_kind(static_cast<v1::Event::Kind>(kind)));
  }
  return names;
}

std::string time_of_day(std::uint64_t time_ns) {
  const auto seconds = static_cast<std::time_t>(time_ns / 1'000'000'000);
  std::tm local{};
  std::array<char, 16> text{};
  std::strftime(text.data(), text.size(), "%T", localtime_r(&seconds, &local));
  return concat(text.data(), '.', concat(1000 + time_ns / 1'000'000 % 1000).substr(1));
}

bool is_of_service(const v1::Event& event) {
  return event.kind() >= v1::Event::WORKER_JOINED && event.kind() <= v1::Event::CALLER_LEFT;
}

std::string endpoint_details(const v1::Event& event) {
  if (is_of_service(event)) return "service " + quote(event.name());
  return concat(event.pattern() ? "pattern " : "stream ", quote(event.name()),
                event.group().empty() ? "" : ", group " + quote(event.group()),
                event.shared() ? ", shared" : "",
                event.retain() == 0 ? "" : concat(", retains ", event.retain()));
}

std::string event_details(const v1::Event& event) {
  const std::string who = describe(event.process());
  switch (event.kind()) {
    case v1::Event::WATCHING:
      return "every event from here on is shown, or counted as lost";
    case v1::Event::LOST:
      return event.lost() == 0 ? "the daemon restarted; events may be missing here"
                               : counted(event.lost(), "event") + ", because this watcher was slow";
    case v1::Event::CONNECTED:
      return concat(who, ", user ", user_name(event.process().uid()));
    case v1::Event::DISCONNECTED:
      return event.size() == 0 ? who : concat(who, ", still holding ", human_size(event.size()));
    case v1::Event::ALLOCATED:
    case v1::Event::RELEASED:
      return concat(who, ": buffer ", event.buffer_id(), ' ', quote(event.name()), ", ",
                    human_size(event.size()), " of ", event.heap());
    case v1::Event::REFUSED:
      return concat(who, ": ", event.error().message());
    default:
      return concat(who, ": ", endpoint_details(event));
  }
}

std::string event_line(const v1::Event& event) {
  constexpr std::size_t kind_width = 14;
  const bool trouble = event.kind() == v1::Event::REFUSED || event.kind() == v1::Event::LOST;
  std::string kind = event_kind(event.kind());
  kind.resize(kind_width, ' ');
  return concat(time_of_day(event.time_ns()), "  ",
                styled(kind, trouble ? Style::red : Style::bold), printable(event_details(event)),
                '\n');
}

std::string event_json(const v1::Event& event) {
  Json json;
  json.begin_object().field("kind", event_kind(event.kind())).field("time_ns", event.time_ns());
  if (event.kind() == v1::Event::LOST) {
    event.lost() == 0 ? json.key("lost").null() : json.field("lost", event.lost());
  }
  if (is_notice(event)) return json.end_object().text();
  write_process(json.key("process"), event.process());
  json.field("id", event.buffer_id()).field("name", event.name()).field("heap", event.heap());
  json.field("size", event.size());
  if (!event.group().empty()) json.field("group", event.group());
  if (event.pattern()) json.field("pattern", true);
  if (event.shared()) json.field("shared", true);
  if (event.retain() != 0) json.field("retain", event.retain());
  if (event.has_error()) {
    json.key("error").begin_object();
    json.field("code", to_string(static_cast<Code>(event.error().code())));
    json.field("message", event.error().message()).end_object();
  }
  return json.end_object().text();
}

class Watch : public Command {
 public:
  void declare(CLI::App& app) override {
    app.add_option("-k,--kind", kinds_, "Only such events; may be repeated")
        ->type_name("KIND")
        ->transform(one_of(filterable_kinds()));
    add_number(app, "--pid", pid_, "Only the events of this process")->type_name("PID");
    add_number(app, "-n,--count", count_, "End after N events");
    add_time(app, "--duration", duration_, "End after this time");
    app.add_flag("--json", json_, "Print JSON, one object a line");
  }

  Result<int> run(const Context& context) override {
    TH_ASSIGN(Inspector inspector, Inspector::connect(context));
    const Deadline deadline(duration_);
    while (true) {
      const auto ended = inspector.watch(deadline, [&](auto& event) { return show(event); });
      if (shown_ == count_ || deadline.passed()) return exit_ok;
      if (!ended && ended.error().code != Code::no_daemon) return Failure(ended.error());
      // This waits for a daemon that is restarting, and fails if it is gone.
      if (!inspector.status()) return fail(Code::no_daemon, "the daemon has ended");
      v1::Event gap;
      gap.set_kind(v1::Event::LOST);
      gap.set_time_ns(read_clock(CLOCK_REALTIME));
      show(gap);
    }
  }

 private:
  [[nodiscard]] bool wanted(const v1::Event& event) const {
    return (kinds_.empty() || std::ranges::count(kinds_, event_kind(event.kind())) != 0) &&
           (!pid_ || std::cmp_equal(*pid_, event.process().pid()));
  }

  /// False once enough has been shown.
  bool show(const v1::Event& event) {
    if (is_notice(event) || wanted(event)) {
      print(json_ ? event_json(event) : event_line(event));
      shown_ += is_notice(event) ? 0 : 1;
    }
    return shown_ != count_;
  }

  std::vector<std::string> kinds_;
  std::optional<std::uint64_t> pid_;
  std::optional<std::uint64_t> count_;
  Timeout duration_ = forever;
  bool json_ = false;
  std::uint64_t shown_ = 0;
};

const Registration<Watch> watch_command({
    .name = "watch",
    .summary = "Print allocations, releases, refusals and deaths as they happen",
    .description =
        "The daemon never waits for a watcher: a slow one loses events, and is told how "
        "many. Frames and a client's reuse cache do not pass through the daemon, so they "
        "raise no events.",
    .examples = {{"tensorheap watch --kind refused --kind disconnected", "Only the trouble."},
                 {"tensorheap watch --json --duration 1m > events.jsonl", "Record a minute."}},
});

}  // namespace
}  // namespace tensorheap::cli
