// Negative examples for link prediction. They are a function of the plan and a batch's key.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "stoker/csc.h"

namespace stoker {

// The nodes that one end of a negative is drawn from.
struct Candidates {
  int64_t count = 0;
  Ids nodes;  // Empty for 0 to count - 1.
  // From `weigh_edges`, for draws in proportion to weight; null for uniform ones.
  const uint64_t* cumulative_weights = nullptr;
  // Null, or the nodes' times, in ascending order. A negative then has a node that is no later than
  // itself, or else the oldest.
  const int64_t* times = nullptr;
};

// It owns no memory, and any number of threads may draw from it at once.
struct NegativePlan {
  Candidates sources;
  Candidates destinations;
  // A pair that is an edge of one of these is drawn again. Each test reads the destination's edges.
  std::vector<CscView> rejected;
  // So is one of these (destination, source) pairs, which are flattened and in ascending order.
  std::span<const int64_t> rejected_pairs;
};

// Whether there is an edge between these nodes. It reads the destination's edges.
bool has_edge(const CscView& csc, int64_t source, int64_t destination);

// Both throw `InputError` if next to every pair is rejected. Where candidates have times, negative
// i has the time at i modulo their number.

// Draws both ends of each pair.
void draw_pairs(const NegativePlan& plan, uint64_t key, std::span<int64_t> sources,
                std::span<int64_t> destinations, std::span<const int64_t> times = {});

// Draws destination i for the source at i modulo their number.
void draw_destinations(const NegativePlan& plan, uint64_t key, std::span<const int64_t> sources,
                       std::span<int64_t> destinations, std::span<const int64_t> times = {});

}  // namespace stoker
