#include "kernels/common/pair_scores.h"

#include <vector>

#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/ranges.h"

namespace stoker::layers {
namespace {

template <class T>
const T* row_of(const Rows& rows, int64_t row) {
  return static_cast<const T*>(rows.data) + row * rows.stride;
}

// Some columns of the sum of an edge's ends, and what leaky ReLU multiplies them by.
template <class Part>
struct Sum {
  template <class T>
  Sum(const T* x, const T* y, float slope)
      : value(Part::load(x).lanes + Part::load(y).lanes),
        gain(Part{typename Part::Lanes{} + (1 - slope)}.without(Part{value}.not_positive()).lanes +
             slope) {}

  typename Part::Lanes value;
  typename Part::Lanes gain;
};

template <class T, class Vector>
void score(const PairScores op, int64_t begin, int64_t end) {
  const Pairs& pairs = op.pairs;
  const int64_t heads = pairs.x.heads, width = pairs.x.width;
  const RowPrefetcher<T> of_sources(pairs.x, {}, op.sources, op.num_edges);
  const RowPrefetcher<T> of_targets(pairs.y, {}, op.targets, op.num_edges);
  for (int64_t edge = begin; edge < end; ++edge) {
    of_sources.ahead_of(edge);
    of_targets.ahead_of_new(edge);
    if (!in_range(op.sources[edge], pairs.x.count) || !in_range(op.targets[edge], pairs.y.count)) {
      std::fill_n(op.out + edge * heads, heads, 0.0F);
      continue;
    }
    const T* const x = row_of<T>(pairs.x, op.sources[edge]);
    const T* const y = row_of<T>(pairs.y, op.targets[edge]);
    for (int64_t head = 0; head < heads; ++head) {
      Vector most{};
      float rest = 0;
      for_columns<Vector>(width, [&]<class Part>(std::type_identity<Part>, int64_t column) {
        const int64_t at = head * width + column;
        const Sum<Part> sum(x + at, y + at, pairs.slope);
        const Part terms{Part::load(pairs.att + at).lanes * sum.value * sum.gain};
        if constexpr (std::is_same_v<Part, Vector>) {
          most.lanes += terms.lanes;
        } else {
          rest += terms.total();
        }
      });
      op.out[edge * heads + head] = most.total() + rest;
    }
  }
}

template <class T, class Vector>
void differentiate(const PairGradient op, int64_t first, int64_t last) {
  const Pairs& pairs = op.pairs;
  const int64_t heads = pairs.y.heads, width = pairs.y.width, stride = pairs.y.stride;
  const RowPrefetcher<T> of_sources(pairs.x, {}, op.edges.sources, op.edges.num_edges);
  std::vector<float> gains(stride);
  for (int64_t target = first; target < last; ++target) {
    const T* const y = row_of<T>(pairs.y, target);
    float* const of_att = op.grad_att == nullptr ? nullptr : op.grad_att + target * stride;
    std::ranges::fill(gains, 0.0F);
    if (of_att != nullptr) std::fill_n(of_att, stride, 0.0F);
    for (int64_t edge = op.edges.begin(target), end = op.edges.end(target); edge < end; ++edge) {
      of_sources.ahead_of(edge);
      if (!in_range(op.edges.sources[edge], pairs.x.count)) continue;
      const T* const x = row_of<T>(pairs.x, op.edges.sources[edge]);
      for (int64_t head = 0; head < heads; ++head) {
        const float grad = op.grad[edge * heads + head];
        for_columns<Vector>(width, [&]<class Part>(std::type_identity<Part>, int64_t column) {
          const int64_t at = head * width + column;
          const Sum<Part> sum(x + at, y + at, pairs.slope);
          Part{Part::load(&gains[at]).lanes + grad * sum.gain}.store(&gains[at]);
          if (of_att == nullptr) return;
          Part{Part::load(of_att + at).lanes + grad * sum.gain * sum.value}.store(of_att + at);
        });
      }
    }
    T* const out = static_cast<T*>(op.grad_y) + target * stride;
    for_columns<Vector>(stride, [&]<class Part>(std::type_identity<Part>, int64_t at) {
      Part{Part::load(&gains[at]).lanes * Part::load(pairs.att + at).lanes}.store(out + at);
    });
  }
}

}  // namespace

void pair_scores(const PairScores& op) {
  const Rows& x = op.pairs.x;
  dispatch(x.dtype, [&]<class T>(T) {
    for_rows(op.num_edges, op.num_edges * x.stride, x.width,
             [&]<class Vector>(std::type_identity<Vector>, int64_t begin, int64_t end) {
               score<T, Vector>(op, begin, end);
             });
  });
}

void pair_scores_backward(const PairGradient& op) {
  const Rows& y = op.pairs.y;
  dispatch(y.dtype, [&]<class T>(T) {
    for_rows(y.count, (op.edges.num_edges + y.count) * y.stride, y.width,
             [&]<class Vector>(std::type_identity<Vector>, int64_t first, int64_t last) {
               differentiate<T, Vector>(op, first, last);
             });
  });
}

}  // namespace stoker::layers
