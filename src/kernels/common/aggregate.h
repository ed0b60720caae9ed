// Sums of neighbours' rows, and the products along edges that are their gradient.
#pragma once

#include "kernels/common/layer_views.h"
#include "stoker/stream.h"

namespace stoker::layers {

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

  STOKER_HOST_DEVICE float weight(int64_t edge, int64_t head) const {
    return weights == nullptr ? 1.0F : weights[edge * heads + head];
  }

  STOKER_HOST_DEVICE float scale(int64_t degree) const {
    return mean && degree > 0 ? 1.0F / static_cast<float>(degree) : 1.0F;
  }
};

void aggregate(const Aggregation& op);
void aggregate(const Stream& stream, const Aggregation& op);

// out[edge, head] = x[source, head] · y[target, head], where x and y have one type.
struct EdgeProducts {
  Rows x;
  Rows y;
  const int64_t* sources;
  const int64_t* targets;
  int64_t num_edges;
  int64_t heads;
  float* out;

  template <class T>
  STOKER_HOST_DEVICE void compute(int64_t edge, int64_t head) const {
    float sum = 0;
    if (in_range(sources[edge], x.count) && in_range(targets[edge], y.count)) {
      const T* const left = static_cast<const T*>(x.data) + x.start(sources[edge], head);
      const T* const right = static_cast<const T*>(y.data) + y.start(targets[edge], head);
#if defined(_OPENMP) && !defined(__CUDACC__)
#pragma omp simd reduction(+ : sum)
#endif
      for (int64_t i = 0; i < x.width; ++i) sum += float(left[i]) * float(right[i]);
    }
    out[edge * heads + head] = sum;
  }
};

void edge_products(const EdgeProducts& op);
void edge_products(const Stream& stream, const EdgeProducts& op);

}  // namespace stoker::layers
