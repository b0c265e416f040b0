// Stands for capture.cpp in a build without it.
#include "support/command.hpp"

namespace tensorheap::cli {
namespace {

const LeftOut capture_left_out("capture", "TENSORHEAP_CAPTURE");

}  // namespace
}  // namespace tensorheap::cli
