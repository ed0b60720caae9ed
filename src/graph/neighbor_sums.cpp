#include "graph/neighbor_sums.h"

#include <algorithm>
#include <vector>

#include "core/threads.h"
#include "kernels/common/neighbors.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/simd.h"
#include "stoker/error.h"

namespace stoker {
namespace {

constexpr int64_t kNodesPerRange = 256;

[[noreturn]] void throw_damaged(int64_t node) {
  throw InputError(concat("the graph is damaged: the edges of node ", node,
                          " are out of range; check its store with `stoker info --verify`"));
}

// Appends the rows of x that a node adds.
void list_rows(const NeighborSums& op, int64_t destination, std::vector<int64_t>& rows) {
  const int64_t node = op.first_destination + destination;
  const Neighborhood around = edges_in_row(op.csc, destination);
  if (around.degree < 0) throw_damaged(node);
  const int64_t first = std::ssize(rows);
  const auto take = [&](int64_t source) {
    if (in_range(source - op.first_source, op.x.count)) rows.push_back(source - op.first_source);
  };
  for (int64_t j = 0; j < around.degree; ++j) {
    const int64_t source = op.csc.neighbors[around.begin + j];
    if (!in_range(source, op.csc.num_sources)) throw_damaged(node);
    if (!op.one_loop || source != node) take(source);
  }
  if (op.one_loop) take(node);
  if (!std::is_sorted(rows.begin() + first, rows.end()))
    std::sort(rows.begin() + first, rows.end());
}

void add_row(float* __restrict sum, const float* __restrict row, float scale, int64_t width) {
  for (int64_t i = 0; i < width; ++i) sum[i] += scale * row[i];
}

void add_range(const NeighborSums op, int64_t first, int64_t last) {
  std::vector<int64_t> rows;
  std::vector<int64_t> ends;
  for (int64_t i = first; i < last; ++i) {
    list_rows(op, i, rows);
    ends.push_back(std::ssize(rows));
  }
  const layers::RowPrefetcher<float> prefetcher(op.x, {}, rows.data(), std::ssize(rows));
  simd::widest([&](auto /*vector*/) {
    for (int64_t i = first, at = 0; i < last; ++i) {
      for (; at < ends[i - first]; ++at) {
        prefetcher.ahead_of(at);
        add_row(op.out + i * op.x.width,
                static_cast<const float*>(op.x.data) + op.x.start(rows[at], 0),
                op.scales == nullptr ? 1 : op.scales[op.first_source + rows[at]], op.x.width);
      }
    }
  });
}

}  // namespace

void add_neighbors(const NeighborSums& op, int threads) {
  parallel_ranges(op.csc.num_destinations, kNodesPerRange, threads,
                  [&](int64_t first, int64_t last) { add_range(op, first, last); });
}

}  // namespace stoker
