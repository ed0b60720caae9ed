#include "stoker/edges.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <numeric>
#include <vector>

#include "core/random.h"
#include "core/threads.h"
#include "stoker/error.h"

namespace stoker {
namespace {

constexpr double kHeaviest = 1 << 30;

// Calls `body(node, begin, end)` for each destination. Each range of them has its own copy of it.
template <class Body>
void for_each_node(const CscView& csc, int threads, const Body& original) {
  parallel_ranges(csc.num_destinations, 1 << 14, threads, [&](int64_t first, int64_t last) {
    Body body = original;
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

bool mark_repeats(const CscView& csc, std::span<uint32_t> repeats, int threads) {
  STOKER_ASSERT(std::ssize(repeats) == ceil_div(csc.num_edges, 32));
  csc.neighbors.visit([&]<class Id>(const Id* neighbors) {
    const auto mark = [&](int64_t e) {  // Two threads' nodes may share a word.
      std::atomic_ref(repeats[e / 32]).fetch_or(1U << (e % 32), std::memory_order_relaxed);
    };
    // A hash set of edges, by source. A slot that holds an earlier node's edge is free.
    auto body = [&, slots = std::vector<int64_t>()](int64_t node, int64_t begin,
                                                    int64_t end) mutable {
      if (end - begin > UINT32_MAX) {
        throw InputError(concat("node ", node, " has ", end - begin,
                                " edges, but the limit with labor is ", UINT32_MAX));
      }
      if (std::is_sorted(neighbors + begin, neighbors + end)) {
        for (int64_t e = begin + 1; e < end; ++e) {
          if (neighbors[e] == neighbors[e - 1]) mark(e);
        }
        return;
      }
      const uint64_t size = std::bit_ceil(static_cast<uint64_t>(4 * (end - begin)));
      if (slots.size() < size) slots.resize(size, -1);
      for (int64_t e = begin; e < end; ++e) {
        uint64_t at = mix(neighbors[e]) & (size - 1);
        while (slots[at] >= begin && neighbors[slots[at]] != neighbors[e])
          at = (at + 1) & (size - 1);
        if (slots[at] >= begin) mark(e);
        slots[at] = e;
      }
    };
    for_each_node(csc, threads, body);
  });
  return std::ranges::any_of(repeats, [](uint32_t word) { return word != 0; });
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
