#include "error/fail.hpp"
#include "formats/csv_text.hpp"

namespace tensorheap::planner {
namespace {

Failure fail_left_out() {
  return fail(Code::unsupported,
              "reading CSV was left out of this build. Install libcsv, and build with "
              "-DTENSORHEAP_CSV=ON");
}

}  // namespace

Result<std::string> decode_text(std::string_view /*file*/) { return fail_left_out(); }

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): the real one is not.
Result<std::vector<std::string>> RowReader::next() { return fail_left_out(); }

}  // namespace tensorheap::planner
