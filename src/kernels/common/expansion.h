// The rules of one hop over one edge set, shared by the CPU and the GPU.
#pragma once

#include <cstdint>

#include "core/random.h"
#include "kernels/common/draws.h"
#include "kernels/common/horizon.h"
#include "kernels/common/node_keys.h"

namespace stoker {

// Pairs of (destination, source), in ascending order, whose edges are dropped once drawn.
struct Exclusions {
  const int64_t* pairs = nullptr;
  int64_t count = 0;

  STOKER_HOST_DEVICE bool contain(int64_t destination, int64_t source) const {
    int64_t low = 0;
    for (int64_t high = count; low < high;) {
      const int64_t middle = (low + high) / 2;
      const int64_t* const pair = pairs + 2 * middle;
      if (pair[0] == destination && pair[1] == source) return true;
      if (pair[0] < destination || (pair[0] == destination && pair[1] < source)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return false;
  }
};

struct Expansion {
  Draw draw;
  Random random{0};  // Forked by the local id of the expanded node.
  NodeKeys keys;
  Horizon horizon;
  Exclusions excluded;
  int64_t num_edge_ids = INT64_MAX;
  bool inducing = false;  // Keeps only edges from nodes already in the sample.
};

}  // namespace stoker
