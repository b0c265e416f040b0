// One program can use any of the adapters together.
#include <gtest/gtest.h>

#include "tensorheap/arena.hpp"
#include "tensorheap/arena_group.hpp"
#include "tensorheap/neuron.hpp"
#include "tensorheap/nnapi.hpp"
#include "tensorheap/pool.hpp"
#include "tensorheap/relocation.hpp"
#include "tensorheap/tensorheap.h"

namespace tensorheap {

TEST(Headers, EachPlacementKeepsItsOwnType) {
  EXPECT_TRUE((std::is_same_v<arena_names::Placement, ArenaPlacement>));
  EXPECT_TRUE((std::is_same_v<relocation_names::Placement, ArgumentPlacement>));
}

}  // namespace tensorheap
