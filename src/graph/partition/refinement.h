// Moves nodes between parts, a window at a time, to cut less and to even out several loads at once.
#pragma once

#include "graph/partition/window.h"

namespace stoker::partition {

// A load is measured in fair shares, so that each part should have 1 of every kind. Being further
// from 1 than the slack costs `price` times the square of the excess, in units of edges' weight.
// Unlike a hard limit, a price lets a part that is full of one kind trade it for another.
struct Balance {
  std::span<double> totals;       // [parts, kinds]
  std::span<const double> slack;  // [kinds]
  double price = 0;
  double heaviest = 0;  // A node with more than this of the first kind stays where it is.
};

struct Refined {
  int64_t gain = 0;  // About how much less weight is cut than before.
  int64_t cut = 0;   // About how much was. Both count an edge and its reverse as one.
};

// Makes each move that gains more than it costs, with the same result on any number of threads.
// `loads` is [window.size(), kinds]. The graph must have every edge's reverse.
Refined refine(const Window& window, std::span<const float> loads, std::span<Part> owners,
               const Balance& balance, Random random, int threads);

}  // namespace stoker::partition
