#include "loader/plan.h"

#include <algorithm>

#include "stoker/error.h"

namespace stoker {

void check_plan(const SamplingPlan& plan) {
  const int64_t node_sets = std::ssize(plan.num_nodes);
  for (const EdgeSet& set : plan.edge_sets) {
    if (!in_range(set.source, node_sets) || !in_range(set.destination, node_sets) ||
        set.csc.num_sources != plan.num_nodes[set.source] ||
        set.csc.num_destinations != plan.num_nodes[set.destination]) {
      throw InputError("an edge set does not match the sizes of the node sets that it joins");
    }
    if (plan.labor && (plan.replace || set.cumulative_weights != nullptr)) {
      throw InputError(
          "labor draws uniformly and without replacement; leave out replace and weights");
    }
    if (std::ssize(set.fanouts) != plan.hops) {
      throw InputError(concat("an edge set has ", set.fanouts.size(), " fanouts for ", plan.hops,
                              " hops; give one per hop"));
    }
    for (int hop = 0; hop < plan.hops; ++hop) {
      if (set.fanouts[hop] < kAllNeighbors || set.fanouts[hop] > kMostSampled) {
        throw InputError(concat("num_neighbors[", hop, "] is ", set.fanouts[hop],
                                ", but a fanout is 0 to ", kMostSampled,
                                ", or -1 for all neighbours"));
      }
    }
  }
}

void check_request(const SamplingPlan& plan, const Request& request) {
  if (request.seeds.size() != plan.num_nodes.size() ||
      (!request.excluded.empty() && request.excluded.size() != plan.edge_sets.size())) {
    throw InputError("a request needs seeds for each node set, and exclusions for each edge set");
  }
  int64_t seeds = 0;
  for (const auto& set : request.seeds) seeds += std::ssize(set);
  if (seeds > kMostSampled) throw_too_large();
  for (const int64_t num_nodes : plan.num_nodes) {
    if (plan.disjoint && num_nodes > INT64_MAX / std::max<int64_t>(seeds, 1)) throw_too_large();
  }
}

void throw_too_large() {
  throw InputError(concat("a batch would hold more than ", kMostSampled,
                          " nodes or edges; lower the batch size or the fanouts"));
}

Expansion expansion_of(const SamplingPlan& plan, const Request& request, int round,
                       size_t edge_set) {
  const EdgeSet& set = plan.edge_sets[edge_set];
  const bool inducing = round == plan.hops;
  Expansion expansion{
      .draw = {inducing ? kAllNeighbors : set.fanouts[round], plan.replace, set.cumulative_weights,
               plan.labor,
               // Edge sets from one node set share its tickets.
               Random(request.key).fork(round).bits(plan.edge_sets.size() + set.source),
               set.repeats},
      .random = Random(request.key).fork(round).fork(edge_set),
      .keys = {set.csc.num_sources, set.csc.num_destinations, plan.disjoint},
      .inducing = inducing};
  // A seed is expanded in the first hop only, unless another seed's subgraph reaches it.
  if (!request.excluded.empty() && (round == 0 || inducing || plan.disjoint)) {
    const auto pairs = request.excluded[edge_set];
    expansion.excluded = {pairs.data(), std::ssize(pairs) / 2};
  }
  return expansion;
}

}  // namespace stoker
