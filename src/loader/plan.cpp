#include "loader/plan.h"

#include <algorithm>
#include <bit>

#include "stoker/error.h"

namespace stoker {

void check_plan(const SamplingPlan& plan) {
  if (plan.time && (!plan.disjoint || plan.time->window.value_or(0) < 0)) {
    throw InputError("a plan with time must be disjoint, and its window must not be negative");
  }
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
    if (set.times != nullptr && !plan.time) {
      throw InputError("an edge set has times, but the plan has no rules for time");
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
  if (plan.disjoint && seeds > INT64_MAX >> keys_of(plan).node_bits) throw_too_large();
  if (std::ssize(request.times) != (plan.time ? seeds : 0)) {
    throw InputError("a request needs a time for each seed if the plan has time, and else none");
  }
}

void check_hop(const SamplingPlan& plan, const Hop& hop) {
  if (hop.frontiers.size() != plan.edge_sets.size() || !in_range(hop.round, num_rounds(plan))) {
    throw InputError("a hop needs a round of its plan, and a frontier for each edge set");
  }
  for (size_t set = 0; set < hop.frontiers.size(); ++set) {
    const auto& [nodes, locals, times] = hop.frontiers[set];
    if (locals.size() != nodes.size() || times.size() != (plan.time ? nodes.size() : 0)) {
      throw InputError("a frontier needs each node's local id, and its time if the plan has time");
    }
    if (std::ssize(nodes) > kMostSampled) throw_too_large();
    const int64_t rows = plan.edge_sets[set].csc.num_destinations;
    for (const int64_t node : nodes) {
      if (!in_range(node, rows)) {
        throw InputError(concat("a frontier has row ", node, ", but the edges have ", rows));
      }
    }
  }
}

void throw_too_large() {
  throw InputError(concat("a batch would hold more than ", kMostSampled,
                          " nodes or edges; lower the batch size or the fanouts"));
}

NodeKeys keys_of(const SamplingPlan& plan) {
  if (!plan.disjoint) return {};
  uint64_t bits = 0;
  for (const int64_t count : plan.num_nodes) bits |= count;
  return {std::min<int>(std::bit_width(bits), NodeKeys::kNoGroups - 1)};
}

Expansion expansion_of(const SamplingPlan& plan, uint64_t key, int round, size_t edge_set) {
  const EdgeSet& set = plan.edge_sets[edge_set];
  const bool inducing = round == plan.hops;
  Expansion expansion{
      .draw = {inducing ? kAllNeighbors : set.fanouts[round], plan.replace, set.cumulative_weights,
               plan.labor,
               // Edge sets from one node set share its tickets.
               Random(key).fork(round).bits(plan.edge_sets.size() + set.source), set.repeats},
      .random = Random(key).fork(round).fork(edge_set),
      .keys = keys_of(plan),
      .num_edge_ids = set.num_edge_ids,
      .inducing = inducing};
  if (plan.time) {
    expansion.horizon = {set.times, nullptr, plan.time->strict,
                         plan.time->window.value_or(Horizon::kNoWindow),
                         plan.time->last ? expansion.draw.fanout : kAllNeighbors};
  }
  return expansion;
}

Expansion expansion_of(const SamplingPlan& plan, const Request& request, int round,
                       size_t edge_set) {
  Expansion expansion = expansion_of(plan, request.key, round, edge_set);
  expansion.horizon.seed_times = request.times.data();
  if (!request.excluded.empty()) {
    const auto pairs = request.excluded[edge_set];
    expansion.excluded = {pairs.data(), std::ssize(pairs) / 2};
  }
  return expansion;
}

}  // namespace stoker
