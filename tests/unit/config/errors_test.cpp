// Every error is reported at once and only once, and a hint leads to a file that works.
#include <gmock/gmock.h>

#include "config/config.hpp"
#include "config/file.hpp"
#include "text/text.hpp"

namespace tensorheap::daemon {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

std::vector<std::string> errors_in(const std::string& text) { return config_errors(text, "f"); }

auto at(int line, const std::string& words) {
  return AllOf(::testing::StartsWith(concat("f:", line, ": ")), HasSubstr(words));
}

TEST(ConfigErrors, AllAreReportedFromTheTopOfTheFile) {
  const std::string text = R"(log_level = "loud"
    [quotas.users.nobody-at-all]
    bytes = "lots"
    [heaps.cma]
    cost = -1
    [heaps.host]
    limit = "1M"
    guarantees = { 0 = "2M" }
    users = ["no such user",
             "@no such group"]
    enabled = True
    colour = 1
    [devices.npu]
    address_alignment = 48
    heaps = ["host", "ram"]
    stride_alignment = 64
    [[names]]
    publish = 1.5)";
  EXPECT_THAT(errors_in(text),
              ElementsAre(at(1, "loud"), at(2, "no user"), at(3, "not a size"),
                          at(4, "cannot name"), at(5, "negative"), at(6, "guarantees add up"),
                          at(9, "no user"), at(10, "no group"), at(11, "not TOML"),
                          at(12, "unknown key"), at(14, "address_alignment"), at(15, "cannot name"),
                          at(17, "needs a pattern"), at(18, "a fraction")));
  EXPECT_THAT(parse_config(text, "f").error().message,
              AllOf(at(1, "loud"), EndsWith("`tensorheapd --check f` lists all 14 errors")));
}

TEST(ConfigErrors, OneMistakeIsOneError) {
  for (const char* text : {
           "heaps.'dma:a'.reserves = [{ size = 'big', count = 2 }]",
           "heaps.'dma:a'.reserves = [5]",
           "heaps.cma.reserves = [{ size = 1 }]",
           "heaps.host = { limit = 'x', guarantees.0 = 5 }",
           "[[names]]\npattern = 5",
           "[[names]]\npattern = 'open\npublish = '*'",
           "[access]\n[heaps.'host]\nlimit = 1\ncost = 2",
           "[heaps.host]\nlimit = 1\n[access]\n[heaps.host]\nlimit = 1",
           "[access]\ninspect = [\n'root' 'x',\n'root',\n]\n[heaps.host]\nlimit = 1",
           "[access]\ninspect = ['root'\n\n[heaps.host]\nlimit = 1\n[quotas]\n",
           "log_level = '''info\n[heaps.host]\nlimit = 1",
       }) {
    EXPECT_EQ(errors_in(text).size(), 1) << text << '\n' << join(errors_in(text), "\n");
  }
}

TEST(ConfigErrors, CheckingGoesOnAfterALineThatCannotBeMended) {
  EXPECT_THAT(
      errors_in("[heaps.host]\r\nlimit = 'open\r\ncost = 1,000\r\ncached = 1\r\ncached = true"),
      ElementsAre(at(2, "not TOML"), AllOf(at(3, "not TOML"), Not(HasSubstr("Write"))),
                  at(4, "true or false"), at(5, "redefine")));
}

TEST(ConfigErrors, WhereCheckingStopsItSaysSo) {
  EXPECT_THAT(errors_in("colour = 1\naccess.inspect = [\n'a' 'b',\n]\nshape = 2\n"),
              ElementsAre(at(1, "unknown key"), at(3, "lines after it were not checked")));
  const auto errors = errors_in(join(std::vector<std::string>(60'000, "=?"), "\n"));
  ASSERT_EQ(errors.size(), 50);
  EXPECT_THAT(errors.back(), at(50, "lines after it were not checked"));
}

TEST(ConfigErrors, TheHintForALineIsOneThatWorks) {
  struct Case {
    std::string above;
    std::string written;
    std::string hint;
    std::string below;
  };
  for (const auto& [above, written, hint, below] : std::vector<Case>{
           {"[devices.a]", "contiguous=True", "contiguous=true"},
           {"[devices.a]", "contiguous = no  # Why", "contiguous = false  # Why"},
           {"[devices.a]", "contiguous = \"True\"", "contiguous = true"},
           {"[devices.a]", "\tcpu:\x20read", "cpu = \"read\""},
           {"[devices.a]", "heaps = dma:linux,cma", "heaps = \"dma:linux,cma\""},
           {"", "[heaps.dma:linux,cma]", "[heaps.\"dma:linux,cma\"]", "limit = 1"},
           {"", "[heaps.drm:card0.per_user] # x", "[heaps.\"drm:card0\".per_user] # x"},
           {"", "[[heaps.dma:a.reserves]]", "[[heaps.\"dma:a\".reserves]]", "size = 1"},
           {"", "heaps.dma:system.limit = 5%", R"(heaps."dma:system".limit = "5%")"},
           {"", "[heaps.host", "[heaps.host]"},
           {"", "metrics_address = 127.0.0.1:9464", "metrics_address = \"127.0.0.1:9464\""},
           {"", "; A comment", "# A comment"},
           {"[heaps.host]", "limit = 64 MiB // All", "limit = \"64 MiB\" # All"},
           {"[heaps.host]", "limit = 64\u00a0MiB", "limit = \"64 MiB\""},
           {"[heaps.host]", "limit\u00a0= \u201c64M\u201d", "limit = \"64M\""},
           {"[heaps.host]", "users = [root, @root, 7]", R"(users = ["root", "@root", 7])"},
           {"[heaps.'dma:a']", "reserves = [{size = 3M, count = 0x10}]",
            "reserves = [{size = \"3M\", count = 0x10}]"},
           {"[heaps.'dma:a']\nreserves = [", "  { size = 3M },", "{ size = \"3M\" },", "]"},
           {"[[names]]", "pattern = camera/*", "pattern = \"camera/*\""},
       }) {
    EXPECT_THAT(errors_in(join({above, written, below}, "\n")),
                ElementsAre(EndsWith(concat("Write `", hint, '`'))));
    EXPECT_THAT(errors_in(join({above, hint, below}, "\n")), IsEmpty());
  }
}

TEST(ConfigErrors, AMendedLineIsNeverActedOn) {
  EXPECT_FALSE(parse_config("heaps.host.enabled = False", "f"));
}

TEST(ConfigErrors, ATopLevelKeyUnderATableIsSentToTheTop) {
  for (const char* table : {"[heaps.host]", "[heaps]", "[devices.a]", "[devices]", "[access]",
                            "[quotas.users]", "[[names]]\npattern = '*'"}) {
    EXPECT_THAT(errors_in(concat(table, "\nlog_level = 'debug'")),
                ElementsAre(HasSubstr("Move log_level to the top of the file")));
  }
}

TEST(ConfigErrors, AKeyThatIsLikeNoOtherGetsNoGuess) {
  EXPECT_THAT(errors_in("limit = 1"), ElementsAre(at(1, "unknown key. The choices are")));
  EXPECT_THAT(errors_in("log_level = ''"), ElementsAre(Not(HasSubstr("Did you mean"))));
}

TEST(ConfigErrors, AnotherEncodingIsNamedWithItsLine) {
  EXPECT_THAT(errors_in("log_level = 'info'\n\n# Cam\xE9ra"), ElementsAre(at(3, "not UTF-8")));
  EXPECT_THAT(errors_in("[heaps.host]\rlimit = 1\r"), ElementsAre(at(1, "CR alone")));
}

}  // namespace
}  // namespace tensorheap::daemon
