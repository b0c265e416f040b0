// See deadline.hpp.
#pragma once

#include <sstream>
#include <string>

namespace tensorheap::testing {

std::string concat(const auto&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

}  // namespace tensorheap::testing
