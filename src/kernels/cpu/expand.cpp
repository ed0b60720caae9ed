#include "kernels/cpu/expand.h"

#include <algorithm>
#include <numeric>

#include "core/prefetch.h"
#include "stoker/error.h"

namespace stoker {
namespace {

constexpr int64_t kNodesAhead = 32;
constexpr int64_t kNodesAheadForWeights = 4;
constexpr int64_t kEdgesPerTile = 1024;
// Up to this fanout, comparing with the earlier draws is faster than keeping a bit per edge.
constexpr int64_t kFewDraws = 10;

template <class... Parts>
[[noreturn]] void throw_damaged(const Parts&... parts) {
  throw InputError(
      concat("the graph is damaged: ", parts..., "; check its store with `stoker info --verify`"));
}

// Writes `table[positions[i]]` to `values[i]`, which may be the same array, and returns the largest
// value taken as unsigned.
uint64_t look_up(Ids table, std::span<const int64_t> positions, int64_t* values) {
  return table.visit([&](const auto* entries) {
    const int64_t count = std::ssize(positions);
    uint64_t largest = 0;
    for (int64_t i = 0; i < count; ++i) {
      values[i] = entries[positions[i]];
      largest = std::max(largest, static_cast<uint64_t>(values[i]));
    }
    return largest;
  });
}

void pick_few(FloydSteps steps, int64_t fanout, int64_t begin, int64_t* positions) {
  for (int64_t j = 0; j < fanout; ++j) {
    const int64_t proposal = begin + steps.proposal(j);
    int64_t taken = 0;
    for (int64_t i = 0; i < j; ++i) taken |= static_cast<int64_t>(positions[i] == proposal);
    positions[j] = proposal + ((begin + steps.spare(j) - proposal) & -taken);
  }
}

// A search among a node's weights is a chain of cache misses, so this asks for its first links, or
// for all of them at a low degree.
void prefetch_weights(const Expansion& expansion, int64_t key) {
  constexpr int64_t kMostLines = 32;
  constexpr int64_t kWeightsPerLine = 8;
  const Neighborhood edges = expansion.neighborhood(expansion.destination_of(key));
  if (edges.degree < 0 || expansion.takes_all(edges.degree)) return;
  const int64_t lines = std::min(kMostLines, ceil_div(edges.degree, kWeightsPerLine));
  for (int64_t i = 0; i <= lines; ++i) {
    __builtin_prefetch(expansion.cumulative_weights + edges.begin + edges.degree * i / lines);
  }
  asm volatile("");  // GCC drops calls to a function that only prefetches.
}

void fetch(const CscView& csc, int64_t first, EdgeList& edges) {
  const auto positions = edges.ids.from(first);
  if (positions.empty()) return;
  const auto source =
      static_cast<int64_t>(look_up(csc.neighbors, positions, &edges.sources[first]));
  if (!in_range(source, csc.num_sources)) {
    throw_damaged("an edge comes from node ", source, " of ", csc.num_sources);
  }
  if (csc.edge_ids) look_up(csc.edge_ids, positions, positions.data());
}

}  // namespace

int64_t Expander::tile_size(const Expansion& expansion) {
  constexpr int64_t kTypicalDegree = 32;
  return ceil_div(kEdgesPerTile, expansion.fanout > 0 ? expansion.fanout : kTypicalDegree);
}

bool Expander::expand(const Expansion& expansion, std::span<const int64_t> keys, int64_t first,
                      int64_t last, EdgeList& edges) {
  const int64_t first_edge = edges.size();
  if (!pick(expansion, keys, first, last, edges)) return false;
  fetch(expansion.csc, first_edge, edges);
  if (expansion.num_excluded > 0) {
    edges.filter(first_edge, [&](int64_t e) {
      const int64_t destination = expansion.destination_of(keys[edges.destinations[e]]);
      return !expansion.excludes(destination, edges.sources[e]);
    });
  }
  if (expansion.disjoint) {
    for (int64_t e = first_edge; e < edges.size(); ++e) {
      edges.sources[e] = expansion.source_key(edges.sources[e], keys[edges.destinations[e]]);
    }
  }
  return true;
}

bool Expander::pick(const Expansion& shared, std::span<const int64_t> keys, int64_t first,
                    int64_t last, EdgeList& edges) {
  const Expansion expansion = shared;  // A copy cannot alias the output, so it stays in registers.
  for (int64_t local = first; local < last; ++local) {
    if (local + kNodesAhead < std::ssize(keys)) {
      __builtin_prefetch(expansion.csc.offsets +
                         expansion.destination_of(keys[local + kNodesAhead]));
    }
    if (expansion.cumulative_weights != nullptr &&
        local + kNodesAheadForWeights < std::ssize(keys)) {
      prefetch_weights(expansion, keys[local + kNodesAheadForWeights]);
    }
    const int64_t node = expansion.destination_of(keys[local]);
    const Neighborhood around = expansion.neighborhood(node);
    if (around.degree < 0) throw_damaged("the offsets of node ", node, " are out of order");
    const int64_t count = expansion.count(around.degree);
    if (count > kMostSampled - edges.size()) return false;

    int64_t* const positions = edges.ids.extend(count);
    std::fill_n(edges.destinations.extend(count), count, static_cast<int32_t>(local));
    const Random random = expansion.random.fork(local);
    if (expansion.takes_all(around.degree)) {
      std::iota(positions, positions + count, around.begin);
    } else if (expansion.cumulative_weights != nullptr) {
      pick_by_weight(expansion, around, random, positions);
    } else if (expansion.replace) {
      for (int64_t j = 0; j < count; ++j)
        positions[j] = around.begin + random.below(around.degree, j);
    } else if (count <= kFewDraws) {
      pick_few({random, around.degree - count}, count, around.begin, positions);
    } else {
      pick_many({random, around.degree - count}, count, around.begin, positions);
    }
    for (int64_t j = 0; j < count; ++j) {
      prefetch_to_l2(expansion.csc.neighbors.address(positions[j]));
      if (expansion.csc.edge_ids) prefetch_to_l2(expansion.csc.edge_ids.address(positions[j]));
    }
  }
  edges.sources.resize(edges.size());
  return true;
}

void Expander::pick_many(FloydSteps steps, int64_t fanout, int64_t begin, int64_t* positions) {
  const int64_t bytes = (steps.spare(fanout) / 64 + 1) * 8;
  // Fresh pages are zero and cost nothing until touched, so a huge degree is no burden.
  if (bytes > taken_.size()) taken_ = Buffer(2 * bytes);
  uint64_t* const taken = taken_.as<uint64_t>().data();
  for (int64_t j = 0; j < fanout; ++j) {
    const int64_t proposal = steps.proposal(j);
    const int64_t chosen =
        (taken[proposal >> 6] >> (proposal & 63) & 1) != 0 ? steps.spare(j) : proposal;
    taken[chosen >> 6] |= uint64_t{1} << (chosen & 63);
    positions[j] = begin + chosen;
  }
  for (int64_t j = 0; j < fanout; ++j) taken[(positions[j] - begin) >> 6] = 0;
}

}  // namespace stoker
