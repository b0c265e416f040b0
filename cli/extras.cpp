// record, replay and bridge. Their libraries are Python's, so the work is done by the Python
// package. It is given the options as NAME=VALUE, and they are declared only here.
#include <charconv>
#include <filesystem>

#include "support/inspector.hpp"
#include "support/options.hpp"
#include "support/program.hpp"

namespace tensorheap::cli {
namespace {

class ExtraCommand : public Command {
 public:
  Result<int> run(const Context& context) override {
    const auto program = find_program("tensorheap-extras");
    if (!program) {
      return fail(Code::unsupported, name_,
                  " needs the Python package, whose program tensorheap-extras is neither beside "
                  "tensorheap nor on $PATH. Run: pip install 'tensorheap[",
                  extra_, "]'");
    }
    TH_ASSIGN(const Inspector inspector, Inspector::connect(context));
    std::error_code unknown;
    std::vector<std::string> words = {
        name_, "dir=" + inspector.dir(),
        "cli=" + std::filesystem::read_symlink("/proc/self/exe", unknown).string()};
    for (const auto& [key, values] : lists_) {
      for (const std::string& value : values) words.push_back(concat(key, '=', value));
    }
    for (const auto& [key, value] : texts_) {
      if (!value.empty()) words.push_back(concat(key, '=', value));
    }
    for (const auto& [key, value] : numbers_) {
      if (value) words.push_back(concat(key, '=', *value));
    }
    for (const auto& [key, value] : flags_) {
      if (value) words.push_back(key + "=1");
    }
    if (duration_ != forever) words.push_back(concat("duration_ns=", duration_.count()));
    return become_program(*program, std::move(words));
  }

 protected:
  ExtraCommand(const char* name, const char* extra) : name_(name), extra_(extra) {}

  std::map<std::string, std::vector<std::string>> lists_;
  std::map<std::string, std::string> texts_;
  std::map<std::string, std::optional<std::uint64_t>> numbers_;
  std::map<std::string, bool> flags_;
  Timeout duration_ = forever;

 private:
  const char* name_;
  const char* extra_;
};

struct RecordCommand : ExtraCommand {
  RecordCommand() : ExtraCommand("record", "record") {}
  void declare(CLI::App& app) override {
    app.add_option("NAME", lists_["names"], "A stream, or a pattern")
        ->type_name("STREAM")
        ->required();
    app.add_option("-o,--output", texts_["output"], "The MCAP file to write")
        ->type_name("FILE")
        ->required();
    add_number(app, "--frames", numbers_["frames"], "End after N frames in all");
    add_time(app, "--duration", duration_, "End after this time");
    app.add_flag("--lossless", flags_["lossless"], "Make the publishers wait, and miss no frame");
    add_number(app, "--depth", numbers_["depth"],
               "Frames of a stream that may wait for the disk (16)");
    app.add_option("--compression", texts_["compression"], "Of the frames (none)")
        ->transform(one_of({"none", "lz4", "zstd"}));
  }
};

struct ReplayCommand : ExtraCommand {
  ReplayCommand() : ExtraCommand("replay", "record") {}
  void declare(CLI::App& app) override {
    const auto set_speed = [this](const std::string& text) -> Result<> {
      double speed = -1;
      const char* last = text.data() + text.size();
      texts_["speed"] = text;
      if (std::from_chars(text.data(), last, speed).ptr == last && speed >= 0 && speed <= 1e6)
        return {};
      return fail(Code::invalid_argument, quote(text), " is not a speed, such as 0.5 or 2");
    };
    app.add_option("FILE", texts_["file"], "What `record` wrote")->type_name("FILE")->required();
    add_parsed(app, "--speed", "X", set_speed,
               "Times the recorded pace; 0 for as fast as can be (1)");
    add_number(app, "--subscribers", numbers_["subscribers"], "Start once this many have joined");
    app.add_option("--stream", lists_["names"], "Only such streams; may be repeated")
        ->type_name("PATTERN");
  }
};

struct BridgeCommand : ExtraCommand {
  BridgeCommand() : ExtraCommand("bridge", "bridge") {}
  void declare(CLI::App& app) override {
    app.add_option("--listen", lists_["listen"], "Such as tcp/0.0.0.0:7447")->type_name("ENDPOINT");
    app.add_option("--connect", lists_["connect"], "Where another bridge listens")
        ->type_name("ENDPOINT");
    app.add_option("--export", lists_["exports"], "A stream, service or pattern to offer")
        ->type_name("STREAM");
    app.add_option("--import", lists_["imports"], "One to take from other machines")
        ->type_name("NAME");
    app.add_option("--config", texts_["config"], "Zenoh's configuration, as for TLS")
        ->type_name("FILE");
    app.add_flag("--scout", flags_["scout"], "Look for other bridges by multicast");
  }
};

const Registration<RecordCommand> record_command({
    .name = "record",
    .summary = "Write streams to an MCAP file",
    .description =
        "It keeps each frame's layout, metadata, origin and timing. It ends when the named streams "
        "have finished, or when it is interrupted. Unless it is lossless, it never stalls a "
        "stream, and says at the end how many frames it missed.",
    .examples = {{"tensorheap record 'cam/*' results -o run.mcap --duration 1m", "Keep a minute."}},
});

const Registration<ReplayCommand> replay_command({
    .name = "replay",
    .summary = "Publish the streams of a recording",
    .description =
        "Frames keep their origins, so results still match them, and timestamps are shifted to "
        "now. Lossless subscribers get every frame. A file that was cut short plays up to the cut.",
    .examples = {{"tensorheap replay run.mcap --stream 'cam/*' --speed 0 --subscribers 1",
                  "Feed the same pictures to a new model."}},
});

const Registration<BridgeCommand> bridge_command({
    .name = "bridge",
    .summary = "Carry streams and services to other machines, over Zenoh",
    .description =
        "Only what one side exports and the other imports can cross, and a stream only while it "
        "has a subscriber there. Options may be repeated. Whoever reaches the endpoint gets what "
        "is "
        "exported, unless Zenoh's configuration asks for TLS.",
    .examples = {{"tensorheap bridge --listen tcp/0.0.0.0:7447 --export 'cam/*'", "On the board."},
                 {"tensorheap bridge --connect tcp/board:7447 --import 'cam/*'", "On the laptop."}},
});

}  // namespace
}  // namespace tensorheap::cli
