#include "process/startup.hpp"

#include <sys/resource.h>

#include "config/file.hpp"
#include "error/fail.hpp"
#include "service/log.hpp"

namespace tensorheap::daemon {
namespace {

std::uint64_t fds_for_entities(const FdStore& store) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  // The rest are for gRPC, for callers that are not clients, and for copies on their way out.
  const std::uint64_t own = files.rlim_cur - std::min<std::uint64_t>(files.rlim_cur / 4 + 16, 1024);
  constexpr std::uint64_t journals_and_sockets = 8;
  return std::min(own, store.capacity() - std::min(store.capacity(), journals_and_sockets));
}

void fill_reserves(const Ledger& ledger) {
  for (const auto& heap : ledger.heaps) {
    std::vector<std::uint64_t> in_use;
    for (const auto& [id, buffer] : ledger.buffers()) {
      if (buffer.record.reserved() && buffer.record.heap() == heap->info().name) {
        in_use.push_back(buffer.record.capacity());
      }
    }
    if (const auto filled = heap->fill_reserve(in_use); !filled) {
      log(Level::warning, filled.error().message);
    }
  }
}

void log_heaps(const Ledger& ledger) {
  for (const auto& heap : ledger.heaps) {
    const heaps::HeapInfo& info = heap->info();
    if (!info.unusable.empty())
      log(Level::info, concat(info.name, " is unusable: ", info.unusable));
  }
  for (const auto& entry : ledger.config.heaps) {
    if (ledger.find_heap(entry.first) != nullptr) continue;
    log(Level::warning, concat("the configuration describes the heap ", quote(entry.first),
                               ", which this machine does not have"));
  }
}

}  // namespace

Result<Settings> read_settings(const std::string& file) {
  if (file.empty()) return Settings{default_config(), ""};
  TH_ASSIGN(const std::string text, read_config_file(file));
  TH_ASSIGN(Config config, parse_config(text, file));
  // Never empty, so that an empty file is told from none.
  return Settings{std::move(config), text.empty() ? "\n" : text};
}

Result<Started> start_up(const Options& options, NamedFds inherited) {
  FdStore store = FdStore::find(inherited);
  auto found = find_saved_state(inherited);
  if (!found && found.error().code == Code::unsupported) return Failure(found.error());
  if (!found) log(Level::error, found.error().message + "; starting afresh");
  std::optional<SavedState> saved = found ? std::move(*found) : std::nullopt;

  Started started;
  auto settings = read_settings(options.config_file);
  if (!settings && saved && !saved->config_text.empty()) {
    started.config_error = settings.error().message;
    log(Level::error, started.config_error + ". The previous configuration stays in force");
    TH_ASSIGN(Config previous, parse_config(saved->config_text, options.config_file));
    settings = Settings{std::move(previous), saved->config_text};
  }
  TH_TRY(settings);
  set_log_level(options.log_level.empty() ? settings->config.log_level : options.log_level);

  std::map<std::string, heaps::Description> descriptions;
  for (const auto& [name, heap] : settings->config.heaps) descriptions[name] = heap.description;
  started.ledger = std::make_unique<Ledger>(settings->config, heaps::discover(descriptions));
  Ledger& ledger = *started.ledger;
  ledger.fd_limit = fds_for_entities(store);
  ledger.own_uid = getuid();
  ledger.tag = concat(std::hash<std::string>()(options.dir) % 1'000'000);
  ledger.watched = logs(Level::debug);
  if (saved) {
    const std::size_t buffers = saved->buffers.size();
    restore(ledger, std::move(*saved), inherited);
    log(ledger.buffers().size() == buffers ? Level::info : Level::warning,
        concat("took back ", ledger.buffers().size(), " of ", buffers, " buffers, ",
               ledger.clients().size(), " clients and ", ledger.streams().size(), " streams"));
  } else {
    log_heaps(ledger);
  }
  started.archive = std::make_unique<Archive>(std::move(store));
  TH_TRY(started.archive->start(ledger, inherited, settings->text));
  inherited.clear();
  fill_reserves(ledger);
  return started;
}

}  // namespace tensorheap::daemon
