// Random graphs of several node and edge sets, for comparing samplers.
#pragma once

#include <algorithm>
#include <deque>
#include <random>
#include <vector>

#include "stoker/edges.h"
#include "stoker/sampler.h"

namespace stoker {

using Values = std::vector<int64_t>;

inline Values values_of(const Buffer& buffer) {
  return {buffer.as<int64_t>().begin(), buffer.as<int64_t>().end()};
}

// Everything in a sample, in a form that GoogleTest can compare and print.
inline std::vector<Values> contents_of(const Sample& sample) {
  std::vector<Values> all = sample.sizes.nodes;
  all.insert(all.end(), sample.sizes.edges.begin(), sample.sizes.edges.end());
  for (const auto& nodes : sample.nodes)
    all.insert(all.end(), {values_of(nodes.ids), values_of(nodes.groups)});
  for (const auto& edges : sample.edges)
    all.insert(all.end(), {values_of(edges.index), values_of(edges.ids), values_of(edges.offsets)});
  return all;
}

class RandomGraph {
 public:
  explicit RandomGraph(uint64_t seed) : random_(seed) {
    plan.hops = static_cast<int>(below(4));
    plan.replace = below(3) == 0;
    plan.disjoint = below(5) == 0;
    if (below(3) == 0) {
      plan.disjoint = true;
      plan.time = {below(2) == 0, below(2) == 0,
                   below(2) == 0 ? std::optional(below(20)) : std::nullopt};
    }
    plan.induced = below(5) == 0;
    plan.labor = !plan.replace && below(3) == 0;
    plan.num_nodes.resize(1 + below(3));
    for (int64_t& count : plan.num_nodes) count = 1 + below(120);
    for (int64_t sets = 1 + below(3); sets > 0; --sets) add_edge_set();
  }

  // Valid for as long as the graph.
  Request request() {
    Request request{.key = random_()};
    for (const int64_t count : plan.num_nodes) {
      Values& seeds = arrays_.emplace_back(below(9));
      for (int64_t& seed : seeds) seed = skewed(count);
      request.seeds.emplace_back(seeds);
    }
    if (plan.time) {
      int64_t seeds = 0;
      for (const auto& set : request.seeds) seeds += std::ssize(set);
      request.times = times(seeds);
    }
    for (size_t set = 0; set < plan.edge_sets.size() && request.key % 2 == 0; ++set) {
      std::vector<std::pair<int64_t, int64_t>> pairs;
      for (const int64_t destination : request.seeds[plan.edge_sets[set].destination]) {
        for (const int64_t source : request.seeds[plan.edge_sets[set].source]) {
          if (below(2) == 0) pairs.emplace_back(destination, source);
        }
      }
      std::sort(pairs.begin(), pairs.end());
      Values& flat = arrays_.emplace_back();
      for (const auto& [destination, source] : pairs)
        flat.insert(flat.end(), {destination, source});
      request.excluded.emplace_back(flat);
    }
    return request;
  }

  SamplingPlan plan;

 private:
  int64_t below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }
  int64_t skewed(int64_t bound) { return below(1 + below(bound)); }

  const Values& times(int64_t count) {
    Values& values = arrays_.emplace_back(count);
    for (int64_t& time : values) time = below(30) - 15;
    return values;
  }

  void add_times(EdgeSet& set) {
    CscView& csc = set.csc;
    const int64_t kind = below(3);
    const Times given{kind != 0 ? times(csc.num_edges).data() : nullptr,
                      kind != 1 ? times(csc.num_sources).data() : nullptr};
    Values& sorted = arrays_.emplace_back(csc.num_edges);
    Values& ids = arrays_.emplace_back(csc.num_edges);
    order_by_time(csc, given, sorted, ids, 1);
    Values& neighbors = arrays_.emplace_back(ids);
    for (int64_t& node : neighbors) node = csc.neighbors[node];
    for (int64_t& id : ids) id = csc.edge_ids ? csc.edge_ids[id] : id;
    csc.neighbors = neighbors.data();
    csc.edge_ids = ids.data();
    set.times = sorted.data();
  }

  void add_edge_set() {
    EdgeSet& set = plan.edge_sets.emplace_back();
    set.source = static_cast<int>(below(std::ssize(plan.num_nodes)));
    set.destination = static_cast<int>(below(std::ssize(plan.num_nodes)));
    const int64_t num_sources = plan.num_nodes[set.source];
    const int64_t num_destinations = plan.num_nodes[set.destination];
    const int64_t count = below(6) == 0 ? 0 : below(700);
    Values sources(count);
    Values destinations(count);
    for (int64_t& id : sources) id = skewed(num_sources);
    for (int64_t& id : destinations) id = skewed(num_destinations);
    set.csc = cscs_
                  .emplace_back(build_csc(sources.data(), destinations.data(), count, num_sources,
                                          num_destinations, 1))
                  .view();
    if (plan.time && below(4) > 0) add_times(set);
    const Values fanouts{kAllNeighbors, 0, 1, 2, 3, 5, 14};
    for (int hop = 0; hop < plan.hops; ++hop) set.fanouts.push_back(fanouts[below(7)]);
    if (plan.labor) {
      std::vector<uint32_t>& repeats = repeats_.emplace_back(ceil_div(count, 32));
      if (mark_repeats(set.csc, repeats, 1)) set.repeats = repeats.data();
    }
    if (plan.labor || below(3) > 0) return;
    std::vector<double> weights(count);
    for (double& weight : weights) weight = static_cast<double>(1 + skewed(1000));
    weigh_edges(set.csc, weights, weights_.emplace_back(count + 1), 1);
    set.cumulative_weights = weights_.back().data();
  }

  std::mt19937_64 random_;
  std::deque<Csc> cscs_;
  std::deque<Values> arrays_;
  std::deque<std::vector<uint64_t>> weights_;
  std::deque<std::vector<uint32_t>> repeats_;
};

}  // namespace stoker
