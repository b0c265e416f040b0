#pragma once

#include "fuzz/input.hpp"

namespace tensorheap::testing {

/// Restores a real journal in which `input` has changed and added bytes. Whatever comes back must
/// hang together, and must survive being listed and ended. False if the journal was refused.
Result<bool> restore_damaged(FuzzInput input);

}  // namespace tensorheap::testing
