#include "support/client.hpp"

#include "error/fail.hpp"
#include "support/inspector.hpp"

namespace tensorheap::cli {

Result<Client> connect_client(const Context& context, std::string_view command) {
  TH_ASSIGN(const Inspector inspector, Inspector::connect(context));
  return connect(
      {.name = concat("tensorheap ", command), .dir = inspector.dir(), .cache_bytes = 0});
}

}  // namespace tensorheap::cli
