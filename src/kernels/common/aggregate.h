// Sums of neighbours' rows, and the products along edges that are their gradient.
#pragma once

#include "kernels/common/layer_views.h"
#include "stoker/stream.h"

namespace stoker::layers {

// What each of a target's edges counts for.
STOKER_HOST_DEVICE inline float share(bool mean, int64_t degree) {
  return mean && degree > 0 ? 1.0F / static_cast<float>(degree) : 1.0F;
}

// The results of some targets, which were computed before. Only the CPU's kernels take them.
struct KnownRows {
  const float* data = nullptr;  // [count, width]
  int64_t count = 0;
  RowIds ids = {};  // By target: negative for one that is to be computed.

  Rows rows(int64_t width) const { return {data, Dtype::kFloat32, count, 1, width, width}; }

  const float* row_of(int64_t target, int64_t width) const {
    const int64_t row = ids.of(target);
    return in_range(row, count) ? data + row * width : nullptr;
  }
};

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

  KnownRows known = {};  // With a single head.

  STOKER_HOST_DEVICE float weight(int64_t edge, int64_t head) const {
    return weights == nullptr ? 1.0F : weights[edge * heads + head];
  }

  STOKER_HOST_DEVICE float scale(int64_t degree) const { return share(mean, degree); }
};

void aggregate(const Aggregation& op);
void aggregate(const Stream& stream, const Aggregation& op);

// The gradient of an aggregation's `x`, from its own edges. The CPU's sums are repeatable; a GPU
// adds with atomics, in no fixed order.
struct Scatter {
  Rows grad;  // Laid out as the aggregation's `out`, roots included.
  SortedEdges edges;
  const float* weights;
  int64_t heads;
  bool mean;
  bool with_roots;
  MutableRows out;  // Contiguous, and on a GPU float32. All of it is written.
};

void scatter(const Scatter& op);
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
