// Sums of all of each node's neighbours' rows, over a graph whose rows may not fit in memory.
#pragma once

#include "kernels/common/layer_views.h"
#include "stoker/csc.h"

namespace stoker {

// Adds to some destinations the rows of some sources. A node's sources are added in ascending
// order, so the result is the same however the two are split into ranges, if those of sources
// ascend too.
struct NeighborSums {
  CscView csc;     // A row for each of those destinations.
  layers::Rows x;  // Float32, with one head.
  int64_t first_source;
  const float* scales;  // By source, for the whole graph; null for ones.
  bool one_loop;        // Gives each node one self loop, in place of those that it has.
  float* out;           // [destinations, width]
  int64_t first_destination;
};

// Throws `InputError` for damaged topology.
void add_neighbors(const NeighborSums& op, int threads);

}  // namespace stoker
