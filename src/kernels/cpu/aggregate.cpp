#include "kernels/common/aggregate.h"

#include <vector>

#include "kernels/cpu/row_loops.h"
#include "kernels/cpu/simd.h"

namespace stoker::layers {
namespace {

template <class T>
float product(const EdgeProducts& op, int64_t edge, int64_t head) {
  const int64_t source = op.ids.of(op.sources[edge]), target = op.targets[edge];
  if (!in_range(source, op.x.count) || !in_range(target, op.y.count)) return 0;
  const T* const left = static_cast<const T*>(op.x.data) + op.x.start(source, head);
  const T* const right = static_cast<const T*>(op.y.data) + op.y.start(target, head);
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < op.x.width; ++i) sum += float(left[i]) * float(right[i]);
  return sum;
}

}  // namespace

void aggregate(const Aggregation& op) {
  const int64_t values = (op.edges.num_edges + op.edges.num_targets) * op.heads * op.x.width;
  dispatch(op.x.dtype, [&]<class T>(T) {
    for_ranges(op.edges.num_targets, values, [&](int64_t first, int64_t last) {
      const RowPrefetcher<T> prefetcher(op.x, op.ids, op.edges.sources, op.edges.num_edges);
      std::vector<float> sums(op.out.heads * op.out.width);
      aggregate_targets<T>(op, first, last, sums, [&](int64_t edge) { prefetcher.ahead_of(edge); });
      copy_roots<T>(op, first, last, sums, [&](int64_t node) { prefetcher.ahead_of_root(node); });
    });
  });
}

void edge_products(const EdgeProducts& op) {
  dispatch(op.x.dtype, [&]<class T>(T) {
    const RowPrefetcher<T> prefetcher(op.x, op.ids, op.sources, op.num_edges);
    for_ranges(op.num_edges, op.num_edges * op.heads * op.x.width, [&](int64_t begin, int64_t end) {
      for (int64_t edge = begin; edge < end; ++edge) {
        prefetcher.ahead_of(edge);
        for (int64_t head = 0; head < op.heads; ++head) {
          op.out[edge * op.heads + head] = product<T>(op, edge, head);
        }
      }
    });
  });
}

}  // namespace stoker::layers
