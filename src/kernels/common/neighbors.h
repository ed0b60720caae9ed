// Where a hop finds its frontier's edges. Each source is a CSC, and the row of it that a node of
// the sample has; a sampler's loops are compiled for each.
#pragma once

#include <cstdint>

#include "stoker/csc.h"

namespace stoker {

// A node's edges in a CSC.
struct Neighborhood {
  int64_t begin;
  int64_t degree;  // Negative if the offsets are damaged.
};

STOKER_HOST_DEVICE inline Neighborhood edges_in_row(const CscView& csc, int64_t row) {
  const int64_t begin = csc.offsets[row];
  const int64_t end = csc.offsets[row + 1];
  return {begin, 0 <= begin && begin <= end && end <= csc.num_edges ? end - begin : -1};
}

// The whole edge set, where the sampler can read it.
struct ResidentNeighbors {
  CscView csc;

  STOKER_HOST_DEVICE static int64_t row(int64_t node, int64_t /*local*/) { return node; }
};

// What a `NeighborSource` has fetched for one frontier.
struct FetchedNeighbors {
  CscView csc;
  int64_t first_local;

  STOKER_HOST_DEVICE int64_t row(int64_t /*node*/, int64_t local) const {
    return local - first_local;
  }
};

}  // namespace stoker
