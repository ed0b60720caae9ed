#include "kernels/common/aggregate.h"

#include <vector>

#include "kernels/cpu/simd.h"

namespace stoker::layers {
namespace {

// Neighbours' rows lie anywhere in memory, so each is asked for some edges before its turn.
template <class T>
class Prefetcher {
 public:
  Prefetcher(const Rows& x, const int64_t* sources, int64_t num_edges)
      : x_(x),
        sources_(sources),
        num_edges_(num_edges),
        bytes_(std::clamp<int64_t>(x.heads * x.width * sizeof(T), 1, kMostOfRow)),
        distance_(std::min(kMostEdges, kBytesAhead / bytes_)) {}

  void ahead_of(int64_t edge) const {
    if (edge + distance_ >= num_edges_) return;
    const int64_t source = sources_[edge + distance_];
    if (!in_range(source, x_.count)) return;
    const auto* const row = static_cast<const char*>(x_.data) + x_.start(source, 0) * sizeof(T);
    for (int64_t at = 0; at < bytes_; at += kLine) __builtin_prefetch(row + at);
    __builtin_prefetch(row + bytes_ - 1);
    asm volatile("");  // GCC drops calls to a function that does nothing but prefetch.
  }

 private:
  static constexpr int64_t kLine = 64;
  static constexpr int64_t kMostOfRow = 1024;  // The hardware follows a longer row by itself.
  static constexpr int64_t kBytesAhead = 4096;
  static constexpr int64_t kMostEdges = 32;

  Rows x_;
  const int64_t* sources_;
  int64_t num_edges_;
  int64_t bytes_;
  int64_t distance_;
};

template <class T>
void add_scaled(float* __restrict sum, const T* __restrict row, float weight, int64_t width) {
  for (int64_t i = 0; i < width; ++i) sum[i] += weight * float(row[i]);
}

// Also clears the sums for the next target.
template <class T>
void move_scaled(T* __restrict row, float* __restrict sum, float scale, int64_t width) {
  for (int64_t i = 0; i < width; ++i) {
    row[i] = T(sum[i] * scale);
    sum[i] = 0;
  }
}

template <class T>
void aggregate_targets(const Aggregation op, int64_t first, int64_t last) {
  const Prefetcher<T> prefetcher(op.x, op.edges.sources, op.edges.num_edges);
  const T* const x = static_cast<const T*>(op.x.data);
  std::vector<float> sums(op.out.heads * op.out.width);
  for (int64_t target = first; target < last; ++target) {
    const int64_t begin = op.edges.begin(target), end = op.edges.end(target);
    for (int64_t edge = begin; edge < end; ++edge) {
      prefetcher.ahead_of(edge);
      const int64_t source = op.edges.sources[edge];
      if (!in_range(source, op.x.count)) continue;
      for (int64_t head = 0; head < op.heads; ++head) {
        add_scaled(sums.data() + op.out.start(0, head), x + op.x.start(source, head),
                   op.weight(edge, head), op.x.width);
      }
    }
    dispatch(op.out.dtype, [&]<class Out>(Out) {
      move_scaled(static_cast<Out*>(op.out.data) + op.out.start(target, 0), sums.data(),
                  op.scale(end - begin), std::ssize(sums));
    });
  }
}

}  // namespace

void aggregate(const Aggregation& op) {
  const int64_t values = (op.edges.num_edges + op.edges.num_targets) * op.heads * op.x.width;
  dispatch(op.x.dtype, [&]<class T>(T) {
    for_ranges(op.edges.num_targets, values,
               [&](int64_t first, int64_t last) { aggregate_targets<T>(op, first, last); });
  });
}

void edge_products(const EdgeProducts& op) {
  dispatch(op.x.dtype, [&]<class T>(T) {
    const Prefetcher<T> prefetcher(op.x, op.sources, op.num_edges);
    for_ranges(op.num_edges, op.num_edges * op.heads * op.x.width, [&](int64_t begin, int64_t end) {
      for (int64_t edge = begin; edge < end; ++edge) {
        prefetcher.ahead_of(edge);
        for (int64_t head = 0; head < op.heads; ++head) op.compute<T>(edge, head);
      }
    });
  });
}

}  // namespace stoker::layers
