#include "graph/partition/contraction.h"

#include <algorithm>
#include <atomic>
#include <limits>
#include <utility>

#include "stoker/error.h"

namespace stoker::partition {
namespace {

constexpr size_t kBatch = 256;
constexpr int64_t kListsPerTask = 64;

// Calls `put(place, edge)` for each edge of the clusters from `first` on, with the value that its
// cluster's counter had before it was raised.
template <class Put>
void claim_places(const Window& window, const Contraction& contraction, Node first,
                  std::span<int64_t> counters, int threads, Put&& put) {
  const std::span<const Node> clusters = contraction.clusters;
  const uint32_t divisor = contraction.divisor;
  const Random random = contraction.random;
  STOKER_ASSERT(divisor > 0 && (clusters.empty() || std::ssize(clusters) == window.num_nodes()));
  struct Claim {
    int64_t at;  // A counter, and then a place.
    Edge edge;
  };
  window.in_parallel(threads, [&](Node begin, Node end) {
    // An atomic addition waits for its cache line and for every store before it. In batches, the
    // lines have come by then, and no store lies between two additions.
    std::vector<Claim> claims;
    const auto flush = [&] {
      for (Claim& claim : claims) {
        claim.at = std::atomic_ref(counters[claim.at]).fetch_add(1, std::memory_order_relaxed);
      }
      for (const Claim& claim : claims) put(claim.at, claim.edge);
      claims.clear();
    };
    for (Node node = begin; node < end; ++node) {
      const Node own = clusters.empty() ? node : clusters[node];
      window.for_each_edge(node, [&](Node neighbor, uint64_t weight) {
        if (divisor > 1) {
          const uint64_t low = std::min(node, neighbor), high = std::max(node, neighbor);
          weight += random.below(divisor, high << 32 | low);
          if (weight < divisor) return;
          weight /= divisor;
        }
        const Node other = clusters.empty() ? neighbor : clusters[neighbor];
        if (other == own || !in_range(other - first, std::ssize(counters))) return;
        __builtin_prefetch(&counters[other - first], 1);
        claims.push_back({other - first, {own, static_cast<uint32_t>(weight)}});
        if (claims.size() == kBatch) flush();
      });
    }
    flush();
  });
}

// Returns how many edges are left.
int64_t merge_list(std::span<Edge> list) {
  std::ranges::sort(list, {}, &Edge::neighbor);
  int64_t length = 0;
  for (const Edge edge : list) {
    if (length > 0 && list[length - 1].neighbor == edge.neighbor) {
      uint32_t& weight = list[length - 1].weight;
      weight += std::min(edge.weight, std::numeric_limits<uint32_t>::max() - weight);
    } else {
      list[length++] = edge;
    }
  }
  return length;
}

}  // namespace

void count_edges(const Window& window, const Contraction& contraction, std::span<int64_t> lengths,
                 int threads) {
  claim_places(window, contraction, 0, lengths, threads, [](int64_t /*place*/, Edge /*edge*/) {});
}

void deal_edges(const Window& window, const Contraction& contraction, Node first,
                std::span<int64_t> cursors, std::span<Edge> edges, int threads) {
  claim_places(window, contraction, first, cursors, threads, [&](int64_t place, Edge edge) {
    if (!in_range(place, std::ssize(edges))) {
      throw InputError("the graph has changed while it was being partitioned; start again");
    }
    edges[place] = edge;
  });
}

void merge_edges(std::span<int64_t> offsets, std::span<Edge> edges, int threads) {
  STOKER_ASSERT(!offsets.empty() && std::ranges::is_sorted(offsets) &&
                offsets.back() - offsets.front() == std::ssize(edges));
  const int64_t base = offsets.front();
  std::vector<Node> lengths(offsets.size() - 1);
  parallel_ranges(std::ssize(lengths), kListsPerTask, threads, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      lengths[i] = static_cast<Node>(
          merge_list(edges.subspan(offsets[i] - base, offsets[i + 1] - offsets[i])));
    }
  });
  int64_t kept = 0;
  for (size_t i = 0; i < lengths.size(); ++i) {
    const int64_t start = std::exchange(offsets[i], base + kept) - base;
    for (int64_t j = 0; j < lengths[i]; ++j) edges[kept++] = edges[start + j];
  }
  offsets.back() = base + kept;
}

}  // namespace stoker::partition
