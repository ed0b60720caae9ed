// One hop of neighbour sampling, in expectation.
#pragma once

#include "graph/partition/window.h"

namespace stoker::partition {

// Adds to `arrivals` how often each node is drawn by the window's nodes, given the chance that each
// is in the frontier. Both have an entry per node. A negative fanout takes every edge.
//
// Amounts under `quantum` are rounded at random to it or to nothing, which keeps every expectation,
// and makes the cost follow the sum of the amounts and not the edges.
void spread_visits(const Window& window, std::span<const float> frontier, int64_t fanout,
                   double quantum, std::span<float> arrivals, Random random);

}  // namespace stoker::partition
