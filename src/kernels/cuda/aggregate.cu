#include "kernels/common/aggregate.h"
#include "kernels/cuda/steps.cuh"

namespace stoker::layers {
namespace {

// A thread sums a few columns of one output row, so that it has several loads in flight for each
// source id that it reads. They lie `lanes` apart, so that a warp reads consecutive values.
constexpr int kColumns = 4;

template <class T>
struct SumColumns {
  Aggregation op;
  int64_t lanes;

  STOKER_HOST_DEVICE void operator()(int64_t index) const {
    const int64_t slice = index / lanes, lane = index - slice * lanes;
    const int64_t target = slice / op.out.heads, first_head = slice - target * op.out.heads;
    const int64_t last_head = op.out.heads == 1 ? op.heads : first_head + 1;
    const int64_t begin = op.edges.begin(target), end = op.edges.end(target);
    float sums[kColumns] = {};
    for (int64_t edge = begin; edge < end; ++edge) {
      const int64_t source = op.edges.sources[edge];
      if (!in_range(source, op.x.count)) continue;
      for (int64_t head = first_head; head < last_head; ++head) {
        const T* const row = static_cast<const T*>(op.x.data) + op.x.start(source, head);
        const float weight = op.weight(edge, head);
        for (int i = 0; i < kColumns; ++i) {
          if (lane + i * lanes < op.x.width) sums[i] += weight * float(row[lane + i * lanes]);
        }
      }
    }
    const int64_t start = op.out.start(target, first_head) + lane;
    const float scale = op.scale(end - begin);
    for (int i = 0; i < kColumns; ++i) {
      if (lane + i * lanes < op.x.width) {
        store(op.out.dtype, op.out.data, start + i * lanes, sums[i] * scale);
      }
    }
  }
};

template <class T>
struct MultiplyEnds {
  EdgeProducts op;

  STOKER_HOST_DEVICE void operator()(int64_t index) const {
    op.compute<T>(index / op.heads, index % op.heads);
  }
};

}  // namespace

void aggregate(const Stream& stream, const Aggregation& op) {
  const Launch launch(stream, "stoker::aggregate");
  const int64_t lanes = ceil_div(op.x.width, kColumns);
  dispatch(op.x.dtype, [&](auto value) {
    for_each(stream, op.edges.num_targets * op.out.heads * lanes,
             SumColumns<decltype(value)>{op, lanes});
  });
}

void edge_products(const Stream& stream, const EdgeProducts& op) {
  const Launch launch(stream, "stoker::edge_products");
  dispatch(op.x.dtype, [&](auto value) {
    for_each(stream, op.num_edges * op.heads, MultiplyEnds<decltype(value)>{op});
  });
}

}  // namespace stoker::layers
