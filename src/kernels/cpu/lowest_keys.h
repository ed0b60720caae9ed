// LABOR's draw on the CPU. It must look at all of a node's edges, so it is written for SIMD.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/common/draws.h"

namespace stoker {

// Scratch memory for one thread, which grows with the largest degree that it meets.
class LowestKeys {
 public:
  // Writes the CSC positions of the `fanout` edges with the lowest keys, in the order of those.
  void pick(const Labor& policy, Ids sources, Neighborhood around, Random random,
            int64_t* positions);

 private:
  std::vector<uint32_t> tickets_;
  std::vector<uint64_t> keys_;
};

}  // namespace stoker
