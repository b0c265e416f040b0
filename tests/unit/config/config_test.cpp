#include "config/config.hpp"

#include <gmock/gmock.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "config/file.hpp"
#include "text/text.hpp"

namespace tensorheap::daemon {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

Config parsed(const std::string& text) {
  auto config = parse_config(text, "my.toml");
  if (!config) throw std::runtime_error(config.error().message);
  return *config;
}

std::string refusal(const std::string& text) {
  const auto config = parse_config(text, "my.toml");
  return !config && config.error().code == Code::bad_file ? config.error().message : "accepted";
}

TEST(Config, ReadsAHeap) {
  const HeapConfig heap = parsed(R"([heaps."dma:linux,cma"]
    limit = "64M"
    contiguous = true
    cached = false
    cost = 7
    users = ["root", 1000, "@root", "@44"]
    reserves = [{ size = "3 MiB", count = 8 }, { size = 4096 }]
    guarantees = { root = "1M", 1001 = 5 }
    per_client.bytes = "2M"
    per_user.buffers = 3)")
                              .heaps.at("dma:linux,cma");
  EXPECT_EQ(heap.limit, 64 << 20);
  EXPECT_EQ(
      heap.description,
      (heaps::Description{
          .contiguous = true, .cached = false, .cost = 7, .reserves = {{3 << 20, 8}, {4096, 1}}}));
  EXPECT_FALSE(heap.users.everyone);
  EXPECT_THAT(heap.users.users, ElementsAre(0, 1000));
  EXPECT_THAT(heap.users.groups, ElementsAre(0, 44));
  EXPECT_EQ(heap.guarantees, (std::map<uid_t, std::uint64_t>{{0, 1 << 20}, {1001, 5}}));
  EXPECT_EQ(heap.per_client.bytes, 2 << 20);
  EXPECT_EQ(heap.per_user.buffers, 3);
}

TEST(Config, ReadsEveryNeedOfADevice) {
  const Config config = parsed(R"([devices.npu]
    heaps = "dma:system"
    dma_buf = true
    contiguous = true
    below_4gib = true
    caching = "prefer_uncached"
    cpu = "read"
    packed_rows = true
    address_alignment = "4K"
    size_alignment = 2
    stride_alignment = 3
    width_alignment = 4
    height_alignment = 5
    [devices.gpu]
    ahwb_usage = 0x100)");
  EXPECT_EQ(config.devices.at("npu"), (Needs{{"dma:system"},
                                             true,
                                             true,
                                             true,
                                             Caching::prefer_uncached,
                                             CpuAccess::read,
                                             true,
                                             4096,
                                             2,
                                             3,
                                             4,
                                             5}));
  EXPECT_EQ(config.devices.at("gpu"), Needs{.ahwb_usage = 256});
}

TEST(Config, AUsersQuotaStartsFromThatOfEveryUser) {
  const Config config = parsed(R"([quotas]
    USERS.7 = { connections = 1, buffers = "unlimited" }
    per_user.bytes = "1G")");
  const Quota& quota = config.users.at(7);
  EXPECT_EQ(quota.bytes, 1 << 30);
  EXPECT_EQ(quota.connections, 1);
  EXPECT_EQ(quota.buffers, unlimited);
  EXPECT_EQ(quota.streams, default_config().per_user.streams);
}

TEST(Config, ReadsAccessAndKeepsNameRulesInOrder) {
  const Config config =
      parsed(R"(access = { operators = [5], inspect = "*", read_contents = ["@6"] }
    [[names]]
    pattern = "z*"
    publish = []
    [[names]]
    pattern = "a*"
    subscribe = "*")");
  EXPECT_THAT(config.operators.users, ElementsAre(5));
  EXPECT_TRUE(config.operators.groups.empty() && config.inspect.everyone);
  EXPECT_THAT(config.read_contents.groups, ElementsAre(6));
  ASSERT_EQ(config.names.size(), 2);
  EXPECT_TRUE(config.names[0].pattern == "z*" && config.names[0].publish);
  EXPECT_TRUE(!config.names[1].publish && config.names[1].subscribe.everyone);
}

TEST(Config, SizesReadAsPeopleWriteThem) {
  const auto limit = [](const std::string& size) {
    return parsed("heaps.host.limit = " + size).heaps.at("host").limit;
  };
  EXPECT_EQ(limit("\"64M\""), 64 << 20);
  EXPECT_EQ(limit("'64 MiB'"), 64 << 20);
  EXPECT_EQ(limit("\" 64m \""), 64 << 20);
  EXPECT_EQ(limit("\"1.5GB\""), 1'500'000'000);
  EXPECT_EQ(limit("4_096"), 4096);
  EXPECT_EQ(limit("'.5K'"), 512);
  EXPECT_EQ(limit("'0.1 GB'"), 100'000'000);
  EXPECT_EQ(limit("'9007199254740993'"), 9'007'199'254'740'993);
  for (const char* space : {"\u00a0", "\u202f", "\u2009"}) {
    EXPECT_EQ(limit(concat("'64", space, "MiB", space, "'")), 64 << 20);
  }
  for (const char* wrong : {"'.M'", "'1.2.3M'", "'1,5G'", "'1 024'", "'1e3'", "''"}) {
    EXPECT_THAT(refusal(concat("heaps.host.limit = ", wrong)), HasSubstr("is not a size"));
  }
  EXPECT_THAT(refusal(concat("heaps.host.limit = '", std::string(400, '9'), ".5K'")),
              HasSubstr("too large"));
}

TEST(Config, ALimitMayBeAPercentageOfRam) {
  struct sysinfo machine{};
  ASSERT_EQ(sysinfo(&machine), 0);
  const auto page = static_cast<std::uint64_t>(getpagesize());
  const std::uint64_t pages = std::uint64_t{machine.totalram} * machine.mem_unit / page;
  const Config config = parsed(
      "heaps.host = { limit = '100%', per_client.bytes = ' 12.5 % ', per_user.bytes = '0%' }\n"
      "quotas.per_client.bytes = '25\u00a0%'\n"
      "quotas.users.7.bytes = '50%'");
  EXPECT_EQ(config.heaps.at("host").limit, pages * page);
  EXPECT_EQ(config.heaps.at("host").per_client.bytes, pages / 8 * page);
  EXPECT_EQ(config.heaps.at("host").per_user.bytes, 0);
  EXPECT_EQ(config.per_client.bytes, pages / 4 * page);
  EXPECT_EQ(config.users.at(7).bytes, pages / 2 * page);

  for (const char* wrong :
       {"101%", "-1%", "%", "nan%", "inf%", "12,5%", "5%%", "5% of CMA", "1e1%"}) {
    EXPECT_THAT(refusal(concat("heaps.host.limit = '", wrong, "'")),
                HasSubstr("is not a percentage of RAM"));
  }
  EXPECT_THAT(refusal("heaps.host.guarantees.0 = '5%'"), HasSubstr("Only `limit`"));
}

TEST(Config, AFileSavedOnWindowsReadsTheSame) {
  const Config config = parsed(
      "\xEF\xBB\xBFLog-Level = \"DEBUG\"\r\n\r\n[Devices.Cam]\r\n\tDMA-Buf = true "
      "\r\nCPU='Read-Write'");
  EXPECT_EQ(config.log_level, "debug");
  EXPECT_EQ(config.devices.at("Cam"), (Needs{.dma_buf = true, .cpu = CpuAccess::read_write}));
}

TEST(Config, AnErrorNamesFileLineAndKey) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"\n[devices.npu]\ncontigous = true",
       R"(3: devices.npu.contigous: unknown key. Did you mean "contiguous"?)"},
      {"[devices.npu]\nstride = 1",
       R"(2: devices.npu.stride: unknown key. Did you mean "stride_al)"},
      {"[device.npu]", R"(1: device: unknown key. Did you mean "devices"?)"},
      {"log_level = 'warn'", R"(1: log_level: unknown value "warn". Did you mean "warning"?)"},
      {"[heaps.'dma:a']\nlimit = '64 Q'", R"(2: heaps."dma:a".limit: "64 Q" is not a size)"},
      {"[heaps.host]\nlimit = -1", "2: heaps.host.limit: -1 is negative"},
      {"[heaps.host]\nlimit = 1.5", "2: heaps.host.limit: expected a size"},
      {"[heaps.host]\nlimit = 64M", "2: `limit = 64M` is not TOML"},
      {"[heaps.host]\nenabled = 'no'", "2: heaps.host.enabled: expected true or false"},
      {"heaps.host.cost = '7'", "1: heaps.host.cost: expected a whole number, without quotes"},
      {"[heaps.cma]", R"(1: heaps.cma: "cma" cannot name a heap)"},
      {"[heaps.host]\nlimit = 1\nLimit = 2", "2: heaps.host.limit: limit is given twice"},
      {"[heaps.host]\nlimit = 1\nguarantees.0 = 2", "1: heaps.host: guarantees add up to 2 B"},
      {"[heaps.host]\nreserves = {size = 1}", "1: heaps.host: only dma: and drm: heaps"},
      {"[devices.a]\n\naddress_alignment = 48", "3: devices.a.address_alignment: address_alig"},
      {"[devices.a]\nwidth_alignment = 4294967296",
       "2: devices.a.width_alignment: 4294967296 is too"},
      {"access.inspect = [\n'no such user']", "2: access.inspect: there is no user"},
      {"access.inspect = \"root\\u0000x\"", "1: access.inspect: text cannot contain a NUL"},
      {"quotas.per_client.connections = 1", "1: quotas.per_client.connections: unknown key"},
      {"[[names]]\npublish = '*'", "1: names: a rule needs a pattern"},
      {"metrics_address = 'localhost:70000'", "1: metrics_address: \"localhost:70000\" is not"},
      {"\"\\u001b[2J\" = 1", R"(1: "\x1b[2J": unknown key)"},
      {"\xFF\xFEl", "1: the file is UTF-16"},
  };
  for (const auto& [text, message] : cases)
    EXPECT_THAT(refusal(text), StartsWith("my.toml:" + message));
}

TEST(Config, HugeAndDeepFilesAreRefused) {
  EXPECT_THAT(refusal(join(std::vector<std::string>(100'000, "a"), ".") + "=1"),
              HasSubstr("dotted"));
  EXPECT_THAT(refusal("a = " + std::string(100'000, '[')), HasSubstr("nested"));
  EXPECT_THAT(refusal(read_config_file("/dev/zero").value()), HasSubstr("at most 256.0 KiB"));
  EXPECT_THAT(read_config_file("/").error().message, HasSubstr("Is a directory"));
  EXPECT_EQ(read_config_file("/no/such.toml").error().code, Code::not_found);
}

}  // namespace
}  // namespace tensorheap::daemon
