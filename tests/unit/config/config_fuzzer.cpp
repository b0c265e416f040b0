// Any text is either a configuration with needs that can be met, or an error that is safe to print.
#include <cstdlib>

#include "config/config.hpp"
#include "config/file.hpp"
#include "layout/fit.hpp"
#include "text/text.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tensorheap;
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  const auto config = daemon::parse_config(text, "file");
  const auto errors = daemon::config_errors(text, "file");
  if (errors.empty() != config.has_value()) std::abort();
  for (const std::string& error : errors) {
    if (!error.starts_with("file:") || printable(error) != error) std::abort();
  }
  if (config) {
    for (const auto& [name, needs] : config->devices) {
      if (!check_needs(needs)) std::abort();
    }
    return 0;
  }
  const auto& [code, message] = config.error();
  if (code != Code::bad_file || !message.starts_with("file:") || printable(message) != message) {
    std::abort();
  }
  return 0;
}
