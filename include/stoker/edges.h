// Whole-graph passes over an edge set. They throw `InputError` for damaged offsets.
#pragma once

#include <cstdint>
#include <span>

#include "stoker/csc.h"

namespace stoker {

// Turns positive, finite weights, in CSC order, into the running sum of integers that weighted
// sampling reads (one more entry than edges). A node's heaviest edge becomes 2^30, and none less
// than 1.
void weigh_edges(const CscView& csc, std::span<const double> weights,
                 std::span<uint64_t> cumulative, int threads);

// Sets the bit, in CSC order, of each edge that joins the same two nodes as an earlier one, and
// returns whether there is any. `repeats` has a bit for each edge, all clear.
bool mark_repeats(const CscView& csc, std::span<uint32_t> repeats, int threads);

// Counts, for each destination, its edges from other nodes and its edges from itself.
void count_degrees(const CscView& csc, std::span<float> others, std::span<float> loops,
                   int threads);

}  // namespace stoker
