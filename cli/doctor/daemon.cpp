#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "doctor/checks.hpp"
#include "error/fail.hpp"
#include "leaks/finding.hpp"
#include "link/abi.hpp"
#include "memory/memory.hpp"
#include "os/runtime_dir.hpp"
#include "support/client.hpp"
#include "support/entries.hpp"
#include "support/format.hpp"
#include "support/kernel_files.hpp"

namespace tensorheap::cli {
namespace {

Check silent_daemon(const std::string& dir, const Error& error) {
  pid_t pid = 0;
  std::ifstream(concat(dir, '/', pid_file_name)) >> pid;
  if (to_lower(KernelFields(concat("/proc/", pid, "/status")).text("State")).starts_with('t')) {
    return {Verdict::error, "daemon", concat("pid ", pid, " is stopped"),
            concat("Run `kill -CONT ", pid, "`, or detach the debugger")};
  }
  return {Verdict::error, "daemon",
          error.code == Code::no_daemon ? "does not answer" : error.message,
          "Read its log (`journalctl -u tensorheapd`), and restart it"};
}

Check check_version(const v1::Status& status) {
  const std::string detail = concat("daemon ", status.version(), " (ABI ", status.abi_version(),
                                    "), CLI " TENSORHEAP_VERSION " (ABI ", abi::version, ')');
  if (status.abi_version() == abi::version && status.version() == TENSORHEAP_VERSION) {
    return {Verdict::ok, "version", detail};
  }
  return {status.abi_version() == abi::version ? Verdict::warning : Verdict::error, "version",
          detail, "Install one version of both, then restart the daemon"};
}

Check check_restart(const v1::Status& status) {
  if (status.fd_store() == "none") {
    return {Verdict::warning, "restart", "nothing keeps the state, so a crash would lose it",
            "Use the unit that comes with tensorheap: it sets FileDescriptorStoreMax"};
  }
  return {Verdict::ok, "restart",
          concat("the state is kept by ",
                 status.fd_store() == "parent" ? "a parent process" : status.fd_store(), "; ",
                 counted(status.restarts(), "restart"), " so far")};
}

Check check_configuration(const v1::Status& status) {
  if (!status.config_error().empty()) {
    return {
        Verdict::error, "configuration", "the last reload was refused: " + status.config_error(),
        concat("Mend the file, then run `kill -HUP ", status.pid(), "`. The old settings hold")};
  }
  return {Verdict::ok, "configuration",
          status.config_file().empty() ? "no file; the defaults hold" : status.config_file()};
}

Check check_permission(const v1::Status& status) {
  return {Verdict::ok, "permission",
          concat("user ", user_name(geteuid()),
                 status.sees_all() ? " sees every user's buffers"
                                   : " sees only their own buffers; root and operators see all")};
}

Check check_daemon_fds(const v1::Status& status) {
  const std::string detail =
      concat("the daemon uses ", status.fds_used(), " of ", status.fds_limit());
  if (status.fds_used() < status.fds_limit() / 5 * 4) return {Verdict::ok, "limit on fds", detail};
  return {Verdict::warning, "limit on fds", detail,
          "Raise LimitNOFILE and FileDescriptorStoreMax in its unit (or `ulimit -Hn`), or see "
          "`tensorheap clients` for who has the buffers"};
}

Check check_own_fds() {
  constexpr rlim_t usual = 1024;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const std::string detail = concat("a program started here can open ", limit.rlim_cur);
  if (limit.rlim_cur >= usual) return {Verdict::ok, "your limit on fds", detail};
  return {Verdict::warning, "your limit on fds", detail + ", and each buffer takes one",
          "Raise it with `ulimit -n`"};
}

/// Allocates a page, writes to it and reads it back.
Result<> try_memory(Client& client, AllocateOptions options) {
  constexpr std::byte pattern{0xA5};
  options.name = "doctor";
  TH_ASSIGN(Buffer buffer, client.allocate(page_size(), options));
  // A device may ask for memory that the CPU cannot touch.
  if (options.heap.empty()) return {};
  {
    TH_ASSIGN(const WriteView view, buffer.write());
    std::ranges::fill(view.bytes(), pattern);
  }
  TH_ASSIGN(const ReadView view, buffer.read());
  if (view.bytes().back() == pattern) return {};
  return fail(Code::system, "what was written to a buffer could not be read back");
}

/// The daemon lists these two even where they do not exist, which is no fault.
bool machine_lacks(const std::string& heap) {
  if (heap == "udmabuf") return access("/dev/udmabuf", F_OK) != 0;
  return heap.starts_with("vulkan:") || (heap == "ahwb" && std::getenv("ANDROID_ROOT") == nullptr);
}

Check check_heap(const v1::HeapEntry& heap, const std::vector<Finding>& full,
                 Result<Client>& client) {
  const std::string subject = "heap " + heap.name();
  const std::string section = concat("[heaps.", quote(heap.name()), "] in the configuration");
  if (!heap.unusable().empty() && machine_lacks(heap.name())) {
    return {Verdict::ok, subject, "not on this machine: " + heap.unusable()};
  }
  if (!heap.unusable().empty()) {
    return {Verdict::warning, subject, heap.unusable(),
            "Do as that says and restart the daemon, or set `enabled = false` under " + section};
  }
  if (const auto found = std::ranges::find(full, heap.name(), &Finding::heap);
      found != full.end()) {
    return {Verdict::warning, subject, concat(describe(found->process), ' ', found->message),
            "See `tensorheap leaks`, or raise `limit` under " + section};
  }
  if (!heap.permitted()) {
    return {Verdict::warning, subject, "you may not allocate from it",
            "Add your user to `users` under " + section};
  }
  if (is_on_gpu(heap)) {
    return {Verdict::ok, subject, "not tried, since its driver is loaded only when it is named"};
  }
  if (const auto tried = client ? try_memory(*client, {.heap = heap.name()}) : Result<>(); !tried) {
    return {Verdict::error, subject, tried.error().message,
            "See `tensorheap leaks`, the daemon's log and `dmesg`"};
  }
  const std::uint64_t memory = KernelFields("/proc/meminfo").number("MemTotal") * 1024;
  if (memory != 0 && heap.limit() > memory && heap.name() != "imported") {
    return {Verdict::warning, subject,
            concat("its limit is above the machine's ", human_size(memory),
                   ", so the OOM killer may come before a refusal"),
            "Lower `limit` under " + section};
  }
  const std::string use =
      concat(human_size(heap.used()), " of ", human_size(heap.limit()), " in use");
  if (heap.failures() == 0) return {Verdict::ok, subject, use};
  return {Verdict::warning, subject,
          concat(use, "; it has refused ", counted(heap.failures(), "allocation")),
          "`tensorheap watch --kind refused` shows the next one, with its reason"};
}

Check check_kernel_heaps(const std::vector<v1::HeapEntry>& heaps) {
  std::error_code absent;
  std::vector<std::string> unknown;
  for (const auto& node : std::filesystem::directory_iterator("/dev/dma_heap", absent)) {
    const std::string name = "dma:" + node.path().filename().string();
    if (std::ranges::count(heaps, name, &v1::HeapEntry::name) == 0) unknown.push_back(node.path());
  }
  if (absent) {
    return {Verdict::ok, "dma-heaps", "none here; they need CONFIG_DMABUF_HEAPS and /dev/dma_heap"};
  }
  if (unknown.empty()) return {Verdict::ok, "dma-heaps", "the daemon knows all of /dev/dma_heap"};
  return {Verdict::warning, "dma-heaps", "the daemon does not offer " + join(unknown),
          "Unless the configuration turns that off, restart the daemon: it looks at start-up"};
}

void check_cma(Checks& checks) {
  const KernelFields memory("/proc/meminfo");
  const std::uint64_t total = memory.number("CmaTotal") * 1024;
  const std::uint64_t free = memory.number("CmaFree") * 1024;
  if (total == 0) return;
  Check& check = checks.emplace_back(
      Check{Verdict::ok, "CMA", concat(human_size(free), " of ", human_size(total), " is free")});
  if (free >= total / 10) return;
  check.verdict = Verdict::warning;
  check.fix =
      "`sudo tensorheap leaks` lists other users of dma-bufs; cma= on the kernel's command "
      "line sets the size. The kernel also lends CMA to the page cache, and takes that back";
}

void check_refused_clients(const Records& records, Checks& checks) {
  for (const v1::ClientEntry& client : records.clients) {
    if (client.refusals() == 0) continue;
    checks.push_back(
        {Verdict::warning, "limit on a client",
         concat(describe(client.process()), " was refused ", counted(client.refusals(), "time"),
                ", and holds ", human_size(client.bytes())),
         concat("`tensorheap watch --pid ", client.process().pid(),
                "` names the limit; quotas are under [quotas] in the configuration")});
  }
}

Check check_device(const std::string& device, Client& client) {
  const auto tried = try_memory(client, {.devices = {device}});
  if (tried) return {Verdict::ok, "device " + device, "a heap meets its needs"};
  return {
      Verdict::warning, "device " + device, tried.error().message,
      concat("Provide such a heap, or change [devices.", quote(device), "] in the configuration")};
}

}  // namespace

void check_daemon(const std::string& dir, Checks& checks) {
  const auto records = Inspector::connect({dir}).and_then([](Inspector inspector) {
    inspector.set_call_timeout(std::chrono::seconds(3));
    return read_records(inspector);
  });
  if (!records) {
    checks.push_back(silent_daemon(dir, records.error()));
    return;
  }
  const v1::Status& status = records->status;
  checks.insert(checks.end(), {{Verdict::ok, "daemon",
                                concat("pid ", status.pid(), ", user ", user_name(status.uid()),
                                       ", up ", human_age(status.uptime_ns()))},
                               check_version(status),
                               check_restart(status),
                               check_configuration(status),
                               check_permission(status),
                               check_daemon_fds(status),
                               check_own_fds()});
  check_refused_clients(*records, checks);
  check_flows(records->flows, checks);

  Result<Client> client = connect_client({dir}, "doctor");
  if (!client) {
    checks.push_back({Verdict::error, "connection", client.error().message,
                      "No program of this user can connect until that is put right"});
  }
  const std::vector<Finding> full = full_heaps(*records);
  for (const v1::HeapEntry& heap : records->heaps) {
    checks.push_back(check_heap(heap, full, client));
    check_drm_master(heap, status, checks);
  }
  checks.push_back(check_kernel_heaps(records->heaps));
  check_cma(checks);
  for (const std::string& device : status.devices()) {
    if (client) checks.push_back(check_device(device, *client));
  }
}

}  // namespace tensorheap::cli
