// The rules of one hop over one edge set, shared by the CPU and the GPU so that they draw alike.
#pragma once

#include <cstdint>

#include "core/random.h"
#include "stoker/csc.h"
#include "stoker/sampling.h"

namespace stoker {

// A node's edges in the CSC.
struct Neighborhood {
  int64_t begin;
  int64_t degree;
};

// Nodes of a sample are told apart by key: the node's id, plus, where seeds are kept disjoint, the
// index of its seed times the size of its node set.
struct Expansion {
  CscView csc;
  const uint64_t* cumulative_weights = nullptr;
  int64_t fanout = 0;
  bool replace = false;
  bool disjoint = false;
  bool inducing = false;  // Keeps only edges from nodes already in the sample.
  Random random{0};       // Forked by the local id of the expanded node.
  const int64_t* excluded = nullptr;
  int64_t num_excluded = 0;  // Pairs.

  STOKER_HOST_DEVICE int64_t destination_of(int64_t key) const {
    return disjoint ? key % csc.num_destinations : key;
  }

  STOKER_HOST_DEVICE int64_t source_key(int64_t source, int64_t destination_key) const {
    return disjoint ? destination_key / csc.num_destinations * csc.num_sources + source : source;
  }

  // The degree is negative if the offsets are damaged.
  STOKER_HOST_DEVICE Neighborhood neighborhood(int64_t node) const {
    const int64_t begin = csc.offsets[node];
    const int64_t end = csc.offsets[node + 1];
    return {begin, 0 <= begin && begin <= end && end <= csc.num_edges ? end - begin : -1};
  }

  STOKER_HOST_DEVICE bool takes_all(int64_t degree) const {
    return fanout == kAllNeighbors || degree == 0 || (!replace && degree <= fanout);
  }

  STOKER_HOST_DEVICE int64_t count(int64_t degree) const {
    return takes_all(degree) ? degree : fanout;
  }

  STOKER_HOST_DEVICE bool excludes(int64_t destination, int64_t source) const {
    int64_t low = 0;
    for (int64_t high = num_excluded; low < high;) {
      const int64_t middle = (low + high) / 2;
      const int64_t* const pair = excluded + 2 * middle;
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

// Floyd's algorithm takes `fanout` of `degree` edges uniformly in `fanout` steps. Step j proposes
// an edge up to and including its spare one, and takes the spare if the proposal is taken already.
struct FloydSteps {
  Random random;
  int64_t first_spare;  // degree - fanout

  STOKER_HOST_DEVICE int64_t spare(int64_t j) const { return first_spare + j; }
  STOKER_HOST_DEVICE int64_t proposal(int64_t j) const { return random.below(spare(j) + 1, j); }

  // What step j takes, found without the results of the others, so that steps can run in parallel.
  // A proposal is taken already if it was made before, or is the spare of a step that needed it.
  STOKER_HOST_DEVICE int64_t result(int64_t j) const {
    for (int64_t step = j;;) {
      const int64_t wanted = proposal(step);
      for (int64_t i = 0; i < step; ++i) {
        if (proposal(i) == wanted) return spare(j);
      }
      const int64_t owner = wanted - first_spare;
      if (owner < 0 || owner == step) return proposal(j);
      step = owner;
    }
  }
};

// The last index in [0, count) whose value is at most `target`. `values[0]` must be.
template <class T>
STOKER_HOST_DEVICE int64_t last_not_above(const T* values, int64_t count, T target) {
  int64_t low = 0;
  while (count > 1) {
    const int64_t half = count / 2;
    low += values[low + half] <= target ? half : 0;
    count -= half;
  }
  return low;
}

// Writes the CSC positions of `fanout` edges drawn in proportion to weight. Without replacement
// each draw is among the edges that remain, and the positions ascend.
STOKER_HOST_DEVICE inline void pick_by_weight(const Expansion& expansion, Neighborhood edges,
                                              Random random, int64_t* positions) {
  const uint64_t* const starts = expansion.cumulative_weights;
  uint64_t remaining = starts[edges.begin + edges.degree] - starts[edges.begin];
  for (int64_t j = 0; j < expansion.fanout; ++j) {
    uint64_t point = starts[edges.begin] + multiply_high(random.bits(j), remaining);
    int64_t place = expansion.replace ? j : 0;
    for (; place < j && starts[positions[place]] <= point; ++place) {  // Steps over those taken.
      point += starts[positions[place] + 1] - starts[positions[place]];
    }
    const int64_t chosen = edges.begin + last_not_above(starts + edges.begin, edges.degree, point);
    for (int64_t i = j; i > place; --i) positions[i] = positions[i - 1];
    positions[place] = chosen;
    if (!expansion.replace) remaining -= starts[chosen + 1] - starts[chosen];
  }
}

}  // namespace stoker
