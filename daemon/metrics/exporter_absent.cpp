#include "error/fail.hpp"
#include "metrics/exporter.hpp"

namespace tensorheap::metrics {

Result<std::unique_ptr<Exporter>> serve(const std::string& address,
                                        const TakeSnapshot& /*take_snapshot*/) {
  return fail(Code::unsupported, "cannot serve metrics on ", printable(address),
              ": this daemon was built without prometheus-cpp");
}

}  // namespace tensorheap::metrics
