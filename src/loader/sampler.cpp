#include "stoker/sampler.h"

#include <algorithm>
#include <utility>

#include "core/stopwatch.h"
#include "kernels/cpu/expand.h"
#include "kernels/cpu/node_list.h"
#include "loader/plan.h"
#include "stoker/error.h"

namespace stoker {

class Sampler::State {
 public:
  State(SamplingPlan plan, std::shared_ptr<BufferPool> pool)
      : plan_(std::move(plan)), pool_(std::move(pool)), edges_(plan_.edge_sets.size()) {
    check_plan(plan_);
    for (const int64_t count : plan_.num_nodes) {
      nodes_.emplace_back(plan_.disjoint ? INT64_MAX : count);
    }
  }

  Sample sample(const Request& request) {
    check_request(plan_, request);
    Stopwatch stopwatch;
    Sample sample;
    start(request, sample.sizes);
    for (int round = 0; round < num_rounds(plan_); ++round) grow(request, round, sample);
    for (size_t set = 0; set < nodes_.size(); ++set) sample.nodes.push_back(copy_nodes(set));
    for (const EdgeList& edges : edges_) sample.edges.push_back(copy_edges(edges));
    sample.sample_seconds = stopwatch.lap() - sample.deduplicate_seconds;
    return sample;
  }

 private:
  void start(const Request& request, SampleSizes& sizes) {
    int64_t group = 0;
    for (size_t set = 0; set < nodes_.size(); ++set) {
      const int64_t count = plan_.num_nodes[set];
      std::vector<int64_t> keys(request.seeds[set].begin(), request.seeds[set].end());
      for (int64_t& key : keys) {
        if (!in_range(key, count)) {
          throw InputError(concat("a seed is ", key, ", but the graph has ", count,
                                  " nodes (ids 0 to ", count - 1, ")"));
        }
        if (plan_.disjoint) key += group++ * count;
      }
      nodes_[set].start(keys);
      sizes.nodes.push_back({std::ssize(keys)});
    }
    for (EdgeList& edges : edges_) edges.resize(0);
    sizes.edges.resize(edges_.size());
  }

  void grow(const Request& request, int round, Sample& sample) {
    std::vector<int64_t> known;  // By node set, before this round.
    known.reserve(nodes_.size());
    for (const NodeList& nodes : nodes_) known.push_back(nodes.size());

    for (size_t set = 0; set < edges_.size(); ++set) {
      const Expansion expansion = expansion_of(plan_, request, round, set);
      const int target = plan_.edge_sets[set].destination;
      NodeList& sources = nodes_[plan_.edge_sets[set].source];
      EdgeList& edges = edges_[set];
      if (plan_.induced) {
        edges.resize(0);
        sample.sizes.edges[set].clear();
      }
      const int64_t before = edges.size();
      const int64_t first =
          expansion.inducing ? 0 : known[target] - sample.sizes.nodes[target].back();
      if (!expander_.expand(expansion, nodes_[target].keys().first(known[target]), first, edges) ||
          edges.size() - before > kMostSampled - sources.size()) {
        throw_too_large();
      }

      Stopwatch stopwatch;
      if (expansion.inducing) {
        sources.find(edges.sources.from(before));
        edges.filter(before, [&](int64_t e) { return edges.sources[e] != NodeList::kAbsent; });
      } else {
        sources.insert(edges.sources.from(before));
      }
      sample.deduplicate_seconds += stopwatch.lap();
      sample.sizes.edges[set].push_back(edges.size() - before);
    }
    for (size_t set = 0; set < nodes_.size() && round < plan_.hops; ++set) {
      sample.sizes.nodes[set].push_back(nodes_[set].size() - known[set]);
    }
  }

  Buffer acquire_ids(int64_t count) const { return pool_->acquire(count * 8); }

  Sample::Nodes copy_nodes(size_t set) const {
    const auto keys = nodes_[set].keys();
    Sample::Nodes nodes{acquire_ids(std::ssize(keys))};
    if (!plan_.disjoint) {
      std::ranges::copy(keys, nodes.ids.as<int64_t>().begin());
      return nodes;
    }
    nodes.groups = acquire_ids(std::ssize(keys));
    for (size_t i = 0; i < keys.size(); ++i) {
      nodes.ids.as<int64_t>()[i] = keys[i] % plan_.num_nodes[set];
      nodes.groups.as<int64_t>()[i] = keys[i] / plan_.num_nodes[set];
    }
    return nodes;
  }

  Sample::Edges copy_edges(const EdgeList& list) const {
    Sample::Edges edges{acquire_ids(2 * list.size()), acquire_ids(list.size())};
    int64_t* const index = edges.index.as<int64_t>().data();
    std::copy_n(list.sources.data(), list.size(), index);
    std::copy_n(list.destinations.data(), list.size(), index + list.size());
    std::copy_n(list.ids.data(), list.size(), edges.ids.as<int64_t>().data());
    return edges;
  }

  const SamplingPlan plan_;
  const std::shared_ptr<BufferPool> pool_;
  std::vector<NodeList> nodes_;
  std::vector<EdgeList> edges_;
  Expander expander_;
};

Sampler::Sampler(SamplingPlan plan, std::shared_ptr<BufferPool> pool)
    : state_(std::make_unique<State>(std::move(plan), std::move(pool))) {}

Sampler::~Sampler() = default;

Sample Sampler::sample(const Request& request) {
  return state_->sample(request);
}

}  // namespace stoker
