// Where a node's edges are in a CSC.
#pragma once

#include <cstdint>

#include "stoker/csc.h"

namespace stoker {

struct Neighborhood {
  int64_t begin;
  int64_t degree;  // Negative if the offsets are damaged.
};

STOKER_HOST_DEVICE inline Neighborhood edges_in_row(const CscView& csc, int64_t row) {
  const int64_t begin = csc.offsets[row];
  const int64_t end = csc.offsets[row + 1];
  return {begin, 0 <= begin && begin <= end && end <= csc.num_edges ? end - begin : -1};
}

}  // namespace stoker
