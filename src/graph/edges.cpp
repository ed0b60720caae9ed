#include "stoker/edges.h"

#include <algorithm>
#include <numeric>

#include "core/threads.h"
#include "stoker/error.h"

namespace stoker {
namespace {

constexpr double kHeaviest = 1 << 30;

// Calls `body(node, begin, end)` for each destination.
template <class Body>
void for_each_node(const CscView& csc, int threads, Body body) {
  parallel_ranges(csc.num_destinations, 1 << 14, threads, [&](int64_t first, int64_t last) {
    for (int64_t node = first; node < last; ++node) {
      const int64_t begin = csc.offsets[node];
      const int64_t end = csc.offsets[node + 1];
      if (begin < 0 || begin > end || end > csc.num_edges) {
        throw InputError(concat("the graph is damaged: the offsets of node ", node,
                                " are out of order; check its store with `stoker info --verify`"));
      }
      body(node, begin, end);
    }
  });
}

}  // namespace

void weigh_edges(const CscView& csc, std::span<const double> weights,
                 std::span<uint64_t> cumulative, int threads) {
  STOKER_ASSERT(std::ssize(weights) == csc.num_edges && cumulative.size() == weights.size() + 1);
  cumulative[0] = 0;
  for_each_node(csc, threads, [&](int64_t /*node*/, int64_t begin, int64_t end) {
    if (begin == end) return;
    const double heaviest = *std::max_element(&weights[begin], weights.data() + end);
    for (int64_t e = begin; e < end; ++e) {
      cumulative[e + 1] = static_cast<uint64_t>(std::max(1.0, weights[e] / heaviest * kHeaviest));
    }
  });
  std::partial_sum(cumulative.begin(), cumulative.end(), cumulative.begin());
}

void count_degrees(const CscView& csc, std::span<float> others, std::span<float> loops,
                   int threads) {
  STOKER_ASSERT(std::ssize(others) == csc.num_destinations && loops.size() == others.size());
  csc.neighbors.visit([&]<class Id>(const Id* neighbors) {
    for_each_node(csc, threads, [&](int64_t node, int64_t begin, int64_t end) {
      const int64_t own = std::count(neighbors + begin, neighbors + end, static_cast<Id>(node));
      others[node] = static_cast<float>(end - begin - own);
      loops[node] = static_cast<float>(own);
    });
  });
}

}  // namespace stoker
