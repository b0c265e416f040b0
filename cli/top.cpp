#include <langinfo.h>

#include <algorithm>
#include <clocale>
#include <cmath>
#include <map>

#include "error/fail.hpp"
#include "support/delays.hpp"
#include "support/entries.hpp"
#include "support/flows.hpp"
#include "support/format.hpp"
#include "support/options.hpp"
#include "support/table.hpp"
#include "top/screen.hpp"

namespace tensorheap::cli {
namespace {

using Lines = std::vector<std::string>;

struct Overview {
  v1::Status status;
  std::vector<v1::HeapEntry> heaps;
  std::vector<v1::ClientEntry> clients;
  Flows flows;
};

Result<Overview> take_overview(Inspector& inspector) {
  Overview overview;
  TH_ASSIGN(overview.status, inspector.status());
  TH_ASSIGN(overview.heaps, inspector.heaps());
  TH_ASSIGN(overview.clients, inspector.clients());
  TH_ASSIGN(overview.flows, read_flows(inspector));
  std::erase_if(overview.heaps, [](const auto& heap) {
    return !heap.unusable().empty() || (is_on_gpu(heap) && heap.peak() == 0);
  });
  sort_largest_first(overview.clients);
  std::ranges::sort(overview.flows.streams, [](const auto& a, const auto& b) {
    return std::pair(b.pool_bytes(), a.name()) < std::pair(a.pool_bytes(), b.name());
  });
  std::ranges::sort(overview.flows.services, {}, &v1::ServiceEntry::name);
  return overview;
}

bool locale_is_utf8() {
  const locale_t user = newlocale(LC_CTYPE_MASK, "", nullptr);
  if (user == nullptr) return false;
  const bool utf8 = std::string_view(nl_langinfo_l(CODESET, user)) == "UTF-8";
  freelocale(user);
  return utf8;
}

std::string usage_bar(double fraction, std::size_t width, bool blocks) {
  const auto cells = static_cast<std::size_t>(std::ceil(fraction * static_cast<double>(width)));
  std::string filled;
  std::string rest;
  for (std::size_t cell = 0; cell < width; ++cell) {
    if (cell < cells) {
      filled += blocks ? "\u2588" : "#";
    } else {
      rest += blocks ? "\u00b7" : ".";
    }
  }
  const Style colour = fraction >= 0.9   ? Style::red
                       : fraction >= 0.7 ? Style::yellow
                                         : Style::green;
  return concat('[', styled(filled, colour), styled(rest, Style::dim), ']');
}

Lines heap_lines(const std::vector<v1::HeapEntry>& heaps, std::size_t width, bool blocks) {
  constexpr std::size_t narrowest_bar = 10;
  constexpr std::size_t widest_bar = 50;
  constexpr std::size_t gap_and_brackets = 4;
  Table table({"HEAP", ">USED", ">LIMIT", ">USE%", ">PEAK", ">FAILURES"});
  for (const v1::HeapEntry& heap : heaps) {
    table.add({heap.name(), human_size(heap.used()),
               has_limit(heap) ? human_size(heap.limit()) : "-", decimal(100 * fullness(heap)),
               human_size(heap.peak()), concat(heap.failures())});
  }
  if (width < 3 * narrowest_bar) return table.lines(width);
  const std::size_t room = width - narrowest_bar - gap_and_brackets;
  const std::size_t bar = std::min(widest_bar, width - table.width(room) - gap_and_brackets);
  Lines lines = table.lines(room);
  for (std::size_t i = 0; i < heaps.size(); ++i) {
    lines[i + 1] += "  " + usage_bar(fullness(heaps[i]), bar, blocks);
  }
  return lines;
}

Lines client_lines(const std::vector<v1::ClientEntry>& clients, std::size_t width) {
  Table table(
      {">PID", "CLIENT", ">SIZE", ">BUFFERS", "USER", ">PEAK", ">CACHED", ">REFUSED", ">AGE"});
  for (const v1::ClientEntry& client : clients) {
    table.add({concat(client.process().pid()), or_dash(client.process().name()),
               human_size(client.bytes()), concat(client.buffers()),
               user_name(client.process().uid()), human_size(client.peak_bytes()),
               human_size(client.cached_bytes()), concat(client.refusals()),
               human_age(client.age_ns())});
  }
  return table.lines(width);
}

Lines stream_lines(const Flows& flows, std::size_t width) {
  Table table({"STREAM", ">POOL", ">FPS", ">PUBS", ">SUBS", ">LAG", ">DROPPED", ">HELD FOR", ">AGE",
               ">IDLE", ">BLOCKED", "LAYOUT"});
  for (const v1::StreamEntry& stream : flows.streams) {
    std::uint64_t lag = 0;
    std::uint64_t dropped = stream.lost();
    std::uint64_t held_ns = 0;
    bool full = false;
    v1::Quantiles age;
    for (const v1::SubscriberEntry& subscriber : stream.subscribers()) {
      lag = std::max(lag, subscriber.lag());
      dropped += subscriber.dropped();
      held_ns = std::max(held_ns, subscriber.oldest_held_ns());
      if (subscriber.times().age().p50_ns() > age.p50_ns()) age = subscriber.times().age();
      full = full || subscriber.lag() >= subscriber.depth();
    }
    double blocked = 0;
    for (const auto& one : stream.publishers()) blocked = std::max(blocked, one.times().blocked());
    const auto idle_ns = idle_ns_of(stream);
    table.add({stream.name(), human_size(stream.pool_bytes()), decimal(stream.rate()),
               concat(stream.publishers_size()), concat(stream.subscribers_size()), concat(lag),
               concat(dropped), held_ns == 0 ? "-" : human_age(held_ns), median_text(age),
               idle_ns ? human_delay(*idle_ns) : "-", percent(blocked), describe(stream.layout())},
              full ? Style::yellow : Style::plain);
  }
  // Any other pattern counts among the subscribers of its streams.
  std::map<std::string, int> unmatched;
  for (const v1::PatternEntry& entry : flows.patterns) {
    if (entry.streams().empty()) ++unmatched[entry.subscriber().pattern()];
  }
  for (const auto& [pattern, count] : unmatched) {
    table.add({pattern, "-", "-", "0", concat(count), "-", "-", "-", "-", "-", "-", "no match"},
              Style::dim);
  }
  return table.lines(width);
}

Lines service_lines(const std::vector<v1::ServiceEntry>& services, std::size_t width) {
  Table table(
      {"SERVICE", ">POOL", ">CALLS/S", ">WORKERS", ">CALLERS", ">IN FLIGHT", ">HELD FOR", "REPLY"});
  for (const v1::ServiceEntry& service : services) {
    const ServiceTotals totals = totals_of(service);
    table.add(
        {service.name(), human_size(totals.pool_bytes), decimal(totals.rate),
         concat(service.workers_size()), concat(service.callers_size()), concat(totals.in_flight),
         totals.oldest_held_ns == 0 ? "-" : human_age(totals.oldest_held_ns),
         describe(service.reply_layout())},
        lacks_worker(service) ? Style::yellow : Style::plain);
  }
  return table.lines(width);
}

/// Takes rows from the longest table until all fit, and says in each how many are missing.
void shorten_tables(std::vector<Lines>& tables, Screen::Size size) {
  constexpr std::size_t heading_row_and_note = 3;
  std::vector<std::size_t> kept(tables.size());
  std::size_t total = 1;
  for (std::size_t i = 0; i < tables.size(); ++i) total += 1 + (kept[i] = tables[i].size());
  for (; total > size.rows; --total) {
    std::size_t& longest = *std::ranges::max_element(kept);
    if (longest <= heading_row_and_note) break;
    --longest;
  }
  for (std::size_t i = 0; i < tables.size(); ++i) {
    if (kept[i] == tables[i].size()) continue;
    const std::string note = concat("... and ", tables[i].size() - kept[i] + 1, " more");
    tables[i].resize(kept[i]);
    tables[i].back() = styled(clipped(note, size.columns), Style::dim);
  }
}

Lines overview_page(const Result<Overview>& overview, const Screen& screen) {
  const Screen::Size size = screen.size();
  if (!overview) return {clipped(printable(overview.error().message), size.columns)};
  const v1::Status& status = overview->status;
  const Flows& flows = overview->flows;
  std::uint64_t buffers = 0;
  for (const v1::HeapEntry& heap : overview->heaps) buffers += heap.buffers();
  const std::string title =
      concat("tensorheap ", printable(status.version()), ", up ", human_age(status.uptime_ns()),
             ": ", counted(buffers, "buffer"), ", ", counted(overview->clients.size(), "client"),
             ", ", counted(flows.streams.size(), "stream"),
             flows.services.empty() ? "" : ", " + counted(flows.services.size(), "service"),
             status.sees_all() ? "" : " of yours", screen.interactive() ? "  (q quits)" : "");

  std::vector<Lines> tables = {
      heap_lines(overview->heaps, size.columns, screen.interactive() && locale_is_utf8()),
      client_lines(overview->clients, size.columns), stream_lines(flows, size.columns)};
  if (!flows.services.empty()) tables.push_back(service_lines(flows.services, size.columns));
  if (const std::vector<Delay> delays = find_delays(flows); !delays.empty()) {
    const std::string line = printable(concat("Bottleneck: ", delays.front().sentence()));
    tables.push_back({styled(clipped(line, size.columns), Style::yellow)});
  }
  shorten_tables(tables, size);
  Lines page = {clipped(title, size.columns)};
  for (const Lines& table : tables) {
    page.emplace_back();
    page.insert(page.end(), table.begin(), table.end());
  }
  page.resize(std::min(page.size(), size.rows));
  return page;
}

class Top : public Command {
 public:
  void declare(CLI::App& app) override {
    add_time(app, "-d,--interval", interval_, "The time between updates (1s)");
    add_number(app, "-n,--count", count_, "End after N updates");
    app.add_flag("--plain", plain_, "Print page after page, as on a dumb terminal");
  }

  Result<int> run(const Context& context) override {
    if (interval_ < std::chrono::milliseconds(10)) {
      return fail(Code::invalid_argument, "--interval must be at least 10ms");
    }
    TH_ASSIGN(Inspector inspector, Inspector::connect(context));
    // Keys are not read during a call.
    inspector.set_call_timeout(std::chrono::seconds(2));
    // A single page must stay on the terminal afterwards.
    Screen screen(plain_ || count_ == 1U);
    for (std::uint64_t update = 1; !count_ || update <= *count_; ++update) {
      const Deadline next_update(interval_);
      const auto overview = take_overview(inspector);
      if (!overview && count_ == update) return Failure(overview.error());
      auto wakeup = Screen::Wakeup::redraw;
      while (wakeup == Screen::Wakeup::redraw) {
        screen.draw(overview_page(overview, screen));
        wakeup = count_ == update ? Screen::Wakeup::quit : screen.wait(next_update);
      }
      if (wakeup == Screen::Wakeup::quit) break;
    }
    return exit_ok;
  }

 private:
  Timeout interval_ = std::chrono::seconds(1);
  std::optional<std::uint64_t> count_;
  bool plain_ = false;
};

const Registration<Top> top_command({
    .name = "top",
    .summary = "Watch heaps, clients, streams and services live, the largest first",
    .description =
        "Press q to quit, and space to update now. For a stream, LAG, HELD FOR and AGE are "
        "those of its worst subscriber, and DROPPED is the sum over all, with what its groups "
        "have lost.\n"
        "If TERM is dumb or unset, or the output is not a terminal, pages are printed one "
        "after another in plain ASCII.",
    .examples = {{"tensorheap top", "Who is using the memory."},
                 {"tensorheap top -n 1 > report.txt", "One page, for a bug report."}},
});

}  // namespace
}  // namespace tensorheap::cli
