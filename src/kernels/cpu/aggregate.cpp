#include "kernels/common/aggregate.h"

#include "kernels/cpu/dense.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/ranges.h"
#include "kernels/cpu/row_sums.h"

namespace stoker::layers {
namespace {

template <class Vector, class T>
float dot(const T* left, const T* right, int64_t width) {
  const int64_t last = width - Vector::kLanes;
  // The last vector may overlap the one before it.
  const int64_t overlap = round_up(last, Vector::kLanes) - last;
  Vector sums{};
  sums.add_products(Vector::load(left + last).from_lane(overlap),
                    Vector::load(right + last).from_lane(overlap));
  for (int64_t at = 0; at < last; at += Vector::kLanes) {
    sums.add_products(Vector::load(left + at), Vector::load(right + at));
  }
  return sums.total();
}

template <class T, class Vector>
void multiply(const EdgeProducts op, int64_t begin, int64_t end) {
  const RowPrefetcher<T> prefetcher(op.x, op.ids, op.sources, op.num_edges);
  const RowPrefetcher<T> of_targets(op.y, {}, op.targets, op.num_edges);
  for (int64_t edge = begin; edge < end; ++edge) {
    prefetcher.ahead_of(edge);
    of_targets.ahead_of_new(edge);
    const int64_t source = op.ids.of(op.sources[edge]), target = op.targets[edge];
    float* const out = op.out + edge * op.heads;
    if (!in_range(source, op.x.count) || !in_range(target, op.y.count) || op.x.width == 0) {
      std::fill_n(out, op.heads, 0.0F);
      continue;
    }
    for (int64_t head = 0; head < op.heads; ++head) {
      out[head] =
          dot<Vector>(static_cast<const T*>(op.x.data) + op.x.start(source, head),
                      static_cast<const T*>(op.y.data) + op.y.start(target, head), op.x.width);
    }
  }
}

#ifdef __x86_64__
// Reads each two bfloat16s as one word, which saves widening them.
void multiply_pairs(EdgeProducts op) {
  const int64_t values = op.num_edges * op.heads * op.x.width;
  for (Rows* const rows : {&op.x, &op.y}) {
    rows->width /= 2;
    rows->stride /= 2;
  }
  deal_ranges(op.num_edges, values, [&](int64_t begin, int64_t end) {
    simd::avx512_bf16(
        [&]<class Vector>(std::type_identity<Vector>) { multiply<float, Vector>(op, begin, end); });
  });
}
#endif

}  // namespace

void aggregate(const Aggregation& op) {
  const int64_t values = (op.edges.num_edges + op.edges.num_targets) * op.heads * op.x.width;
  dispatch(op.x.dtype, [&]<class T>(T) {
    const RowPrefetcher<T> rows(op.x, op.ids, op.edges.sources, op.edges.num_edges);
    const RowPrefetcher<float> known(op.known.rows(op.x.width), op.known.ids, nullptr, 0);
    for_rows(op.edges.num_targets, values, op.x.width,
             [&]<class Vector>(std::type_identity<Vector>, int64_t first, int64_t last) {
               RowSums<T, Vector>(op).aggregate(
                   first, last, [&](int64_t edge) { rows.ahead_of(edge); },
                   [&](int64_t target) {
                     if (op.with_roots) rows.ahead_of_root(target);
                     known.ahead_of_root(target);
                   });
             });
  });
}

void edge_products(const EdgeProducts& op) {
#ifdef __x86_64__
  if (op.x.dtype == Dtype::kBFloat16 && has_products(op.x.dtype) && op.x.width % 2 == 0 &&
      op.x.width >= 2 * simd::kMostLanes) {
    return multiply_pairs(op);
  }
#endif
  dispatch(op.x.dtype, [&]<class T>(T) {
    for_rows(op.num_edges, op.num_edges * op.heads * op.x.width, op.x.width,
             [&]<class Vector>(std::type_identity<Vector>, int64_t begin, int64_t end) {
               multiply<T, Vector>(op, begin, end);
             });
  });
}

}  // namespace stoker::layers
