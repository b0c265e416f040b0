#include "tensorheap/client.hpp"

namespace tensorheap {

std::string_view version() { return TENSORHEAP_VERSION; }

}  // namespace tensorheap
