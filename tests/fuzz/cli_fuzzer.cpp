// What the CLI reads by itself: times, numbers, and the kernel's lists of other processes' memory.
#include <sstream>

#include "input.hpp"
#include "leaks/census.hpp"
#include "support/kernel_files.hpp"
#include "support/options.hpp"

using namespace tensorheap;
using namespace tensorheap::testing;

static void take_apart(const cli::Pin& pin) {
  for (const std::string& part : {pin.buffer_id(), pin.buffer_name(), pin.tag()}) {
    require(pin.name.find(part) != std::string::npos, "each part of a name is in it");
  }
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string text(FuzzInput(data, size).rest());

  if (const auto time = cli::parse_time(text)) {
    require(*time >= Timeout::zero() && *time <= std::chrono::days(365), "a time is within a year");
  } else {
    require_readable(time.error());
  }
  if (const auto number = cli::parse_whole_number(text)) {
    require(text.ends_with(concat(*number)), "a number reads back");
  } else {
    require_readable(number.error());
  }

  take_apart({.name = "th:" + text});
  cli::ExaminedProcess process;
  cli::read_mappings(std::istringstream(text), process);
  cli::read_mappings(std::istringstream(concat("0-9 r 0 0:1 7 /memfd:th:", text, " (deleted)")),
                     process);
  for (const auto& [identity, pin] : process.pins) take_apart(pin);
  for (const auto& [identity, pin] : cli::read_dma_bufs(std::istringstream(text))) take_apart(pin);

  const cli::KernelFields fields(std::istringstream("Uid:\t7\n" + text));
  require(fields.number("Uid") == 7, "a later line does not replace a field");
  return 0;
}
