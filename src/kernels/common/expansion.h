// The rules of one hop over one edge set, shared by the CPU and the GPU.
#pragma once

#include <cstdint>

#include "core/random.h"
#include "kernels/common/draws.h"

namespace stoker {

// Nodes of a sample are told apart by key: the node's id, plus, where seeds are kept disjoint, the
// index of its seed times the size of its node set.
struct NodeKeys {
  int64_t num_sources = 0;
  int64_t num_destinations = 0;
  bool disjoint = false;

  STOKER_HOST_DEVICE int64_t destination_of(int64_t key) const {
    return disjoint ? key % num_destinations : key;
  }

  STOKER_HOST_DEVICE int64_t of_source(int64_t source, int64_t destination_key) const {
    return disjoint ? destination_key / num_destinations * num_sources + source : source;
  }
};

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
  Exclusions excluded;
  bool inducing = false;  // Keeps only edges from nodes already in the sample.
};

}  // namespace stoker
