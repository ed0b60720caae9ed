#include "stoker/edges.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <numeric>
#include <utility>
#include <vector>

#include "core/random.h"
#include "core/threads.h"
#include "stoker/error.h"

namespace stoker {
namespace {

[[noreturn]] void throw_damaged(int64_t node) {
  throw InputError(concat("the graph is damaged: the edges of node ", node,
                          " are out of range; check its store with `stoker info --verify`"));
}

int64_t time_of(const CscView& csc, Times times, int64_t node, int64_t edge) {
  int64_t time = INT64_MIN;
  if (times.of_edges != nullptr) time = times.of_edges[csc.edge_ids ? csc.edge_ids[edge] : edge];
  if (times.of_sources == nullptr) return time;
  if (!in_range(csc.neighbors[edge], csc.num_sources)) throw_damaged(node);
  return std::max(time, times.of_sources[csc.neighbors[edge]]);
}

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

bool weigh_edges(const CscView& csc, std::span<const double> weights,
                 std::span<uint64_t> cumulative, int threads) {
  STOKER_ASSERT(std::ssize(weights) == csc.num_edges && cumulative.size() == weights.size() + 1);
  cumulative[0] = 0;
  std::atomic<bool> distinct = true;
  for_each_node(csc, threads, [&](int64_t /*node*/, int64_t begin, int64_t end) {
    if (begin == end) return;
    const double heaviest = *std::max_element(&weights[begin], weights.data() + end);
    const double scale = 0x1p62 / static_cast<double>(end - begin);
    double lightest = 0;
    for (int64_t e = begin; e < end; ++e) {
      cumulative[e + 1] = static_cast<uint64_t>(std::max(1.0, weights[e] / heaviest * scale));
      if (cumulative[e + 1] > 1) continue;
      if (lightest != 0 && lightest != weights[e]) distinct = false;
      lightest = weights[e];
    }
  });
  std::partial_sum(cumulative.begin(), cumulative.end(), cumulative.begin());
  return distinct;
}

bool is_in_time_order(const CscView& csc, Times times, int threads) {
  std::atomic<bool> ordered = true;
  for_each_node(csc, threads, [&](int64_t node, int64_t begin, int64_t end) {
    int64_t previous = INT64_MIN;
    for (int64_t e = begin; e < end && ordered.load(std::memory_order_relaxed); ++e) {
      const int64_t time = time_of(csc, times, node, e);
      if (time < std::exchange(previous, time)) ordered = false;
    }
  });
  return ordered;
}

void order_by_time(const CscView& csc, Times times, std::span<int64_t> sorted_times,
                   std::span<int64_t> positions, int threads) {
  STOKER_ASSERT(sorted_times.size() == positions.size());
  const int64_t first = csc.offsets[0];
  auto body = [&, edges = std::vector<std::pair<int64_t, int64_t>>()](int64_t node, int64_t begin,
                                                                      int64_t end) mutable {
    if (first < 0 || begin < first || end - first > std::ssize(positions)) throw_damaged(node);
    edges.clear();
    for (int64_t e = begin; e < end; ++e) edges.emplace_back(time_of(csc, times, node, e), e);
    if (!std::ranges::is_sorted(edges)) std::ranges::sort(edges);
    for (int64_t at = begin - first; const auto& [time, position] : edges) {
      sorted_times[at] = time;
      positions[at++] = position;
    }
  };
  for_each_node(csc, threads, body);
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

void count_degrees(const CscView& csc, std::span<float> others, std::span<float> loops, int threads,
                   int64_t first_node) {
  STOKER_ASSERT(std::ssize(others) == csc.num_destinations && loops.size() == others.size());
  csc.neighbors.visit([&]<class Id>(const Id* neighbors) {
    for_each_node(csc, threads, [&](int64_t node, int64_t begin, int64_t end) {
      const int64_t own =
          std::count(neighbors + begin, neighbors + end, static_cast<Id>(first_node + node));
      others[node] = static_cast<float>(end - begin - own);
      loops[node] = static_cast<float>(own);
    });
  });
}

}  // namespace stoker
