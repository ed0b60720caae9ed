// Whole-graph passes over an edge set. They throw `InputError` for damaged offsets.
#pragma once

#include <cstdint>
#include <span>

#include "stoker/csc.h"

namespace stoker {

// Turns positive, finite weights, in CSC order, into the running sum of integers, modulo 2^64, that
// weighted sampling reads (one more entry than edges). A node's heaviest edge becomes about 2^62
// over its degree, and none less than 1. Returns false if that makes unequal weights of a node 1.
bool weigh_edges(const CscView& csc, std::span<const double> weights,
                 std::span<uint64_t> cumulative, int threads);

// When edges come to be: at their own time or at their source's, whichever is later. One of the two
// may be null, and no time is `INT64_MIN`.
struct Times {
  const int64_t* of_edges = nullptr;  // By edge id.
  const int64_t* of_sources = nullptr;
};

// Whether each destination's edges ascend by time.
bool is_in_time_order(const CscView& csc, Times times, int threads);

// Sorts each destination's edges stably by time, and writes their times and where they were. `csc`
// may have only some of the rows of an edge set: the outputs start at its first offset.
void order_by_time(const CscView& csc, Times times, std::span<int64_t> sorted_times,
                   std::span<int64_t> positions, int threads);

// Sets the bit, in CSC order, of each edge that joins the same two nodes as an earlier one, and
// returns whether there is any. `repeats` has a bit for each edge, all clear.
bool mark_repeats(const CscView& csc, std::span<uint32_t> repeats, int threads);

// Counts, for each destination, its edges from other nodes and its edges from itself. The rows of
// `csc` are those of the nodes from `first_node` on.
void count_degrees(const CscView& csc, std::span<float> others, std::span<float> loops, int threads,
                   int64_t first_node = 0);

}  // namespace stoker
