// Sums of neighbours' rows, and the products along edges that are their gradient.
#pragma once

#include "kernels/common/layer_views.h"
#include "stoker/stream.h"

namespace stoker::layers {

// What each of a target's edges counts for.
STOKER_HOST_DEVICE inline float share(bool mean, int64_t degree) {
  return mean && degree > 0 ? 1.0F / static_cast<float>(degree) : 1.0F;
}

// out[target, head] = the sum over the target's edges of weights[edge, head] * x[source, head].
// One head in `x` is shared by all those of the weights, and one head in `out` is their sum, so the
// gradient of `x` is the same operation on the reversed edges.
struct Aggregation {
  Rows x;
  SortedEdges edges;
  const float* weights;  // [edges, heads], or null for ones.
  int64_t heads;
  bool mean;  // Divide by the number of edges.
  MutableRows out;
  RowIds ids = {};  // Into x.

  // Also copy each target's own row of x, which has one head, to just after `out`'s heads.
  bool with_roots = false;

  STOKER_HOST_DEVICE float weight(int64_t edge, int64_t head) const {
    return weights == nullptr ? 1.0F : weights[edge * heads + head];
  }

  STOKER_HOST_DEVICE float scale(int64_t degree) const { return share(mean, degree); }
};

void aggregate(const Aggregation& op);
void aggregate(const Stream& stream, const Aggregation& op);

// The gradient of an aggregation's `x`, from its own edges. It saves reversing them, but adds with
// atomics in no fixed order, so only a GPU has it.
struct Scatter {
  Rows grad;  // Laid out as the aggregation's `out`, roots included.
  SortedEdges edges;
  const float* weights;
  int64_t heads;
  bool mean;
  bool with_roots;
  MutableRows out;  // Contiguous float32. All of it is written.
};

void scatter(const Stream& stream, const Scatter& op);

// out[edge, head] = x[source, head] · y[target, head], where x and y have one type.
struct EdgeProducts {
  Rows x;
  Rows y;
  const int64_t* sources;
  const int64_t* targets;
  int64_t num_edges;
  int64_t heads;
  float* out;
  RowIds ids = {};  // Into x.
};

void edge_products(const EdgeProducts& op);
void edge_products(const Stream& stream, const EdgeProducts& op);

}  // namespace stoker::layers
