#include "error/fail.hpp"
#include "support/entries.hpp"
#include "support/format.hpp"
#include "support/inspector.hpp"
#include "support/options.hpp"
#include "support/table.hpp"

namespace tensorheap::cli {
namespace {

void write_client(Json& json, const v1::ClientEntry& client) {
  const v1::Process& process = client.process();
  json.begin_object().field("id", std::to_string(process.client_id()));
  json.field("pid", process.pid()).field("uid", process.uid()).field("name", process.name());
  json.field("age_ns", client.age_ns()).field("bytes", client.bytes());
  json.field("peak_bytes", client.peak_bytes()).field("cached_bytes", client.cached_bytes());
  json.field("buffers", client.buffers()).field("publishers", client.publishers());
  json.field("subscribers", client.subscribers()).field("allocations", client.allocations());
  json.field("releases", client.releases()).field("refusals", client.refusals());
  json.field("workers", client.workers()).field("callers", client.callers()).end_object();
}

std::string client_table(const std::vector<v1::ClientEntry>& clients) {
  Table table({">PID", "NAME", "USER", ">SIZE", ">PEAK", ">CACHED", ">BUFFERS", ">PUB", ">SUB",
               ">SERVES", ">CALLS", ">REFUSED", ">AGE"});
  for (const v1::ClientEntry& client : clients) {
    const v1::Process& process = client.process();
    table.add({concat(process.pid()), or_dash(process.name()), user_name(process.uid()),
               human_size(client.bytes()), human_size(client.peak_bytes()),
               human_size(client.cached_bytes()), concat(client.buffers()),
               concat(client.publishers()), concat(client.subscribers()), concat(client.workers()),
               concat(client.callers()), concat(client.refusals()), human_age(client.age_ns())});
  }
  return table.text();
}

class Clients : public Command {
 public:
  void declare(CLI::App& app) override { add_json(app, json_); }

  Result<int> run(const Context& context) override {
    TH_ASSIGN(Inspector inspector, Inspector::connect(context));
    TH_ASSIGN(auto clients, inspector.clients());
    sort_largest_first(clients);
    print(json_ ? json_list("clients", clients, write_client) : client_table(clients));
    return exit_ok;
  }

 private:
  bool json_ = false;
};

const Registration<Clients> clients_command({
    .name = "clients",
    .summary = "List clients, the largest first",
    .description =
        "A client is one connection of one process. Its size is what it is charged "
        "for: the buffers that it owns, its reuse cache, and its share of streams' pools.",
    .examples = {{"tensorheap clients", "Who is using the memory."}},
});

}  // namespace
}  // namespace tensorheap::cli
