#include "kernels/cpu/expand.h"

#include <algorithm>
#include <numeric>

#include "core/prefetch.h"
#include "core/search.h"
#include "kernels/cpu/damage.h"
#include "kernels/cpu/time_cuts.h"

namespace stoker {
namespace {

constexpr int64_t kNodesAhead = 32;
constexpr int64_t kNodesAheadForDraws = 4;
constexpr int64_t kEdgesPerTile = 2048;
constexpr int64_t kFewestIdsPerLine = 8;
// Up to this fanout, comparing with the earlier draws is faster than keeping a bit per edge.
constexpr int64_t kFewDraws = 10;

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

void pick_many(FloydSteps steps, int64_t fanout, int64_t begin, int64_t* positions, Buffer& bits) {
  const int64_t bytes = (steps.spare(fanout) / 64 + 1) * 8;
  // Fresh pages are zero and cost nothing until touched, so a huge degree is no burden.
  if (bytes > bits.size()) bits = Buffer(2 * bytes);
  uint64_t* const taken = bits.as<uint64_t>().data();
  for (int64_t j = 0; j < fanout; ++j) {
    const int64_t proposal = steps.proposal(j);
    const int64_t chosen =
        (taken[proposal >> 6] >> (proposal & 63) & 1) != 0 ? steps.spare(j) : proposal;
    taken[chosen >> 6] |= uint64_t{1} << (chosen & 63);
    positions[j] = begin + chosen;
  }
  for (int64_t j = 0; j < fanout; ++j) taken[(positions[j] - begin) >> 6] = 0;
}

template <class Policy>
void pick_edges(const Policy& policy, Ids sources, Neighborhood around, Random random,
                int64_t* positions, DrawScratch& scratch) {
  if constexpr (DrawsByKey<Policy>) {
    scratch.lowest.pick(policy, sources, around, random, positions);
  } else if constexpr (DrawsEdgeByEdge<Policy>) {
    const int64_t count = policy.count(around);
    for (int64_t j = 0; j < count; ++j) positions[j] = policy.edge(around, random, j);
  } else {
    policy.edges(around, random, positions);
  }
}

// One thread finds the same edges sooner by taking Floyd's steps in order.
void pick_edges(const WithoutReplacement& policy, Ids /*sources*/, Neighborhood around,
                Random random, int64_t* positions, DrawScratch& scratch) {
  const FloydSteps steps = policy.steps(around, random);
  if (policy.fanout <= kFewDraws) return pick_few(steps, policy.fanout, around.begin, positions);
  pick_many(steps, policy.fanout, around.begin, positions, scratch.taken);
}

// A search among a node's weights is a chain of cache misses, so this asks for its first links, or
// for all of them at a low degree.
void prefetch_for(const ByWeight& policy, Ids /*sources*/, Neighborhood around) {
  constexpr int64_t kMostLines = 32;
  constexpr int64_t kWeightsPerLine = 8;
  if (around.degree < 0 || policy.takes_all(around)) return;
  const int64_t lines = std::min(kMostLines, ceil_div(around.degree, kWeightsPerLine));
  for (int64_t i = 0; i <= lines; ++i) {
    __builtin_prefetch(policy.cumulative_weights + around.begin + around.degree * i / lines);
  }
  asm volatile("");  // GCC drops calls to a function that only prefetches.
}

// The start of a node's neighbours. The hardware follows a longer list by itself.
void prefetch_for(const Labor& policy, Ids sources, Neighborhood around) {
  constexpr int64_t kMostEdges = 256;
  constexpr int64_t kEdgesPerLine = 16;
  for (int64_t j = 0; j < std::min(around.degree + kEdgesPerLine - 1, kMostEdges);
       j += kEdgesPerLine) {
    prefetch_to_l2(sources.address(around.begin + j));
  }
  if (policy.repeats != nullptr) prefetch_to_l2(policy.repeats + around.begin / 32);
  asm volatile("");
}

// The nodes of a sample, by local id.
struct SampledNodes {
  NodeKeys form;
  std::span<const int64_t> keys;
  const int64_t* seed_times;

  int64_t size() const { return std::ssize(keys); }
  int64_t row(int64_t i) const { return form.node_of(keys[i]); }
  int64_t time(int64_t i) const { return seed_times[form.group_of(keys[i])]; }
  static int64_t local(int64_t i) { return i; }
};

struct FrontierNodes : Frontier {
  int64_t row(int64_t i) const { return nodes[i]; }
  int64_t time(int64_t i) const { return times[i]; }
  int64_t local(int64_t i) const { return locals[i]; }
};

// The neighbourhoods of some nodes, as their rows of a CSC give them.
template <class Nodes>
struct WholeRows {
  CscView csc;
  Nodes nodes;

  int64_t end() const { return nodes.size(); }
  Neighborhood peek(int64_t i) const { return edges_in_row(csc, nodes.row(i)); }

  // For one node after another.
  Neighborhood read(int64_t i) const {
    if (i + kNodesAhead < end()) {
      const int64_t* const ends = csc.offsets + nodes.row(i + kNodesAhead);
      __builtin_prefetch(ends);
      __builtin_prefetch(ends + 1);  // One time in eight, that is the next line.
    }
    const Neighborhood around = peek(i);
    if (around.degree < 0) throw_damaged("the offsets of node ", nodes.row(i), " are out of order");
    return around;
  }
};

// Those of a tile, as time has left them.
template <class Nodes>
struct CutRows {
  Nodes nodes;
  std::span<const Neighborhood> neighborhoods;
  int64_t first;

  int64_t end() const { return first + std::ssize(neighborhoods); }
  Neighborhood peek(int64_t i) const { return neighborhoods[i - first]; }
  Neighborhood read(int64_t i) const { return peek(i); }
};

[[gnu::always_inline]] inline void prefetch_edge(const CscView& csc, int64_t position) {
  prefetch_to_l2(csc.neighbors.address(position));
  if (csc.edge_ids) prefetch_to_l2(csc.edge_ids.address(position));
}

// Its copies of the rules cannot alias the output, so they stay in registers.
template <class Policy, class Rows>
bool pick(const Policy policy, const Random random, const CscView csc, const Rows rows,
          int64_t first, int64_t last, EdgeList& edges, DrawScratch& scratch) {
  for (int64_t i = first; i < last; ++i) {
    if constexpr (requires { prefetch_for(policy, Ids{}, Neighborhood{}); }) {
      if (i + kNodesAheadForDraws < rows.end()) {
        prefetch_for(policy, csc.neighbors, rows.peek(i + kNodesAheadForDraws));
      }
    }
    const Neighborhood around = rows.read(i);
    const int64_t count = policy.count(around);
    if (count > kMostSampled - edges.size()) return false;

    int64_t* const positions = edges.ids.extend(count);
    std::fill_n(edges.destinations.extend(count), count, static_cast<int32_t>(i));
    if (policy.takes_all(around)) {
      std::iota(positions, positions + count, around.begin);
      for (int64_t j = 0; j < count; j += kFewestIdsPerLine) prefetch_edge(csc, around.begin + j);
      if (count > 0) prefetch_edge(csc, around.begin + count - 1);
    } else {
      pick_edges(policy, csc.neighbors, around, random.fork(rows.nodes.local(i)), positions,
                 scratch);
      for (int64_t j = 0; j < count; ++j) prefetch_edge(csc, positions[j]);
    }
  }
  edges.sources.resize(edges.size());
  return true;
}

void fetch(const CscView& csc, int64_t num_edge_ids, int64_t first, EdgeList& edges) {
  const auto positions = edges.ids.from(first);
  if (positions.empty()) return;
  const auto source =
      static_cast<int64_t>(look_up(csc.neighbors, positions, &edges.sources[first]));
  if (!in_range(source, csc.num_sources)) {
    throw_damaged("an edge comes from node ", source, " of ", csc.num_sources);
  }
  if (!csc.edge_ids) return;
  const auto id = static_cast<int64_t>(look_up(csc.edge_ids, positions, positions.data()));
  if (!in_range(id, num_edge_ids)) throw_damaged("an edge has the id ", id);
}

// Those of the pairs that have this destination. For most nodes there is none.
Exclusions into(const Exclusions& all, int64_t destination) {
  struct Destinations {
    const int64_t* pairs;
    int64_t operator[](int64_t pair) const { return pairs[2 * pair]; }
  };
  const Destinations destinations{all.pairs};
  const int64_t last =
      std::min(all.count, last_not_above(destinations, all.count, destination) + 1);
  int64_t first = last;
  while (first > 0 && destinations[first - 1] == destination) --first;
  return {all.pairs + 2 * first, last - first};
}

}  // namespace

void pick_uniformly(const Draw& draw, Neighborhood around, Random random, int64_t* positions,
                    DrawScratch& scratch) {
  if (draw.replace)
    return pick_edges(WithReplacement{draw}, {}, around, random, positions, scratch);
  pick_edges(WithoutReplacement{draw}, {}, around, random, positions, scratch);
}

int64_t Expander::tile_size(const Draw& draw) {
  constexpr int64_t kTypicalDegree = 32;
  return ceil_div(kEdgesPerTile,
                  draw.fanout > 0 ? std::min(draw.fanout, kTypicalDegree) : kTypicalDegree);
}

template <class Rows>
bool Expander::draw_rows(const Expansion& expansion, const Rows& rows, int64_t first, int64_t last,
                         EdgeList& edges) {
  const int64_t first_edge = edges.size();
  const auto pick_from = [&](const auto& from) {
    return with_policy(expansion.draw, [&](const auto& policy) {
      return pick(policy, expansion.random, rows.csc, from, first, last, edges, scratch_);
    });
  };
  if (Horizon horizon = expansion.horizon; horizon.times != nullptr) {
    tile_.resize(last - first);
    tile_times_.resize(last - first);
    for (int64_t i = first; i < last; ++i) {
      tile_[i - first] = rows.read(i);
      tile_times_[i - first] = rows.nodes.time(i);
    }
    horizon.seed_times = tile_times_.data();
    cut_by_time(horizon, tile_);
    if (!pick_from(CutRows<decltype(rows.nodes)>{rows.nodes, tile_, first})) return false;
  } else if (!pick_from(rows)) {
    return false;
  }
  fetch(rows.csc, expansion.num_edge_ids, first_edge, edges);
  return true;
}

bool Expander::draw(const Expansion& expansion, const CscView& csc, std::span<const int64_t> keys,
                    int64_t first, int64_t last, EdgeList& edges) {
  const WholeRows<SampledNodes> rows{csc, {expansion.keys, keys, expansion.horizon.seed_times}};
  return draw_rows(expansion, rows, first, last, edges);
}

bool Expander::draw(const Expansion& expansion, const CscView& csc, const Frontier& frontier,
                    int64_t first, int64_t last, EdgeList& edges) {
  return draw_rows(expansion, WholeRows<FrontierNodes>{csc, {frontier}}, first, last, edges);
}

void admit(const Expansion& expansion, std::span<const int64_t> keys, int64_t first_edge,
           EdgeList& edges) {
  if (expansion.excluded.count > 0) {
    int64_t last = -1;
    Exclusions its_own;
    edges.filter(first_edge, [&](int64_t e) {
      const int64_t destination = expansion.keys.node_of(keys[edges.destinations[e]]);
      if (destination != last) its_own = into(expansion.excluded, last = destination);
      return !its_own.contain(destination, edges.sources[e]);
    });
  }
  if (const NodeKeys form = expansion.keys; form.disjoint()) {
    const int32_t* destination = edges.destinations.from(first_edge).data();
    for (int64_t& source : edges.sources.from(first_edge)) {
      source = form.of_source(source, keys[*destination++]);
    }
  }
}

}  // namespace stoker
