#include "kernels/common/aggregate.h"

#include <vector>

#include "kernels/cpu/row_loops.h"
#include "kernels/cpu/simd.h"

namespace stoker::layers {

void aggregate(const Aggregation& op) {
  const int64_t values = (op.edges.num_edges + op.edges.num_targets) * op.heads * op.x.width;
  dispatch(op.x.dtype, [&]<class T>(T) {
    for_ranges(op.edges.num_targets, values, [&](int64_t first, int64_t last) {
      const RowPrefetcher<T> prefetcher(op.x, op.edges.sources, op.edges.num_edges);
      std::vector<float> sums(op.out.heads * op.out.width);
      aggregate_targets<T>(op, first, last, sums, [&](int64_t edge) { prefetcher.ahead_of(edge); });
    });
  });
}

void edge_products(const EdgeProducts& op) {
  dispatch(op.x.dtype, [&]<class T>(T) {
    const RowPrefetcher<T> prefetcher(op.x, op.sources, op.num_edges);
    for_ranges(op.num_edges, op.num_edges * op.heads * op.x.width, [&](int64_t begin, int64_t end) {
      for (int64_t edge = begin; edge < end; ++edge) {
        prefetcher.ahead_of(edge);
        for (int64_t head = 0; head < op.heads; ++head) op.compute<T>(edge, head);
      }
    });
  });
}

}  // namespace stoker::layers
