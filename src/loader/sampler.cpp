#include "stoker/sampler.h"

#include <algorithm>
#include <numeric>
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
      : plan_(std::move(plan)), keys_(keys_of(plan_)), pool_(std::move(pool)) {
    check_plan(plan_);
    for (const int64_t count : plan_.num_nodes) nodes_.emplace_back(count, *pool_, keys_);
    while (edges_.size() < plan_.edge_sets.size()) edges_.emplace_back(*pool_);
  }

  Sample sample(const Request& request) {
    check_request(plan_, request);
    Stopwatch stopwatch;
    Sample sample;
    start(request, sample.sizes);
    for (int round = 0; round < num_rounds(plan_); ++round) grow(request, round, sample);
    for (size_t set = 0; set < nodes_.size(); ++set) sample.nodes.push_back(take_nodes(set));
    for (size_t set = 0; set < edges_.size(); ++set) {
      const auto& counts = sample.sizes.nodes[plan_.edge_sets[set].destination];
      const int64_t expanded = std::reduce(counts.begin(), counts.end() - (plan_.induced ? 0 : 1));
      sample.edges.push_back(take_edges(edges_[set], expanded));
    }
    sample.sample_seconds = stopwatch.lap() - sample.deduplicate_seconds;
    return sample;
  }

 private:
  // The local ids that a round expands in one node set.
  struct Frontier {
    int64_t begin;
    int64_t end;
  };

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
        key = keys_.of_seed(key, group++);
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
      if (plan_.induced) {
        edges_[set].resize(0);
        sample.sizes.edges[set].clear();
      }
      const int64_t before = edges_[set].size();
      const int64_t end = known[target];
      const int64_t first = expansion.inducing ? 0 : end - sample.sizes.nodes[target].back();
      sample.deduplicate_seconds += expand(set, expansion, {first, end});
      sample.sizes.edges[set].push_back(edges_[set].size() - before);
    }
    for (size_t set = 0; set < nodes_.size() && round < plan_.hops; ++set) {
      sample.sizes.nodes[set].push_back(nodes_[set].size() - known[set]);
    }
  }

  // Both return the seconds that they spent de-duplicating.
  double expand(size_t set, Expansion expansion, Frontier frontier) {
    const EdgeSet& edges = plan_.edge_sets[set];
    if (edges.neighbors == nullptr) {
      return expand_from(ResidentNeighbors{edges.csc}, set, expansion, frontier);
    }
    const auto keys = nodes_[edges.destination].keys().first(frontier.end).subspan(frontier.begin);
    std::vector<int64_t> nodes(keys.begin(), keys.end());
    for (int64_t& node : nodes) node = keys_.node_of(node);
    const NeighborLists lists = edges.neighbors->fetch(nodes);
    STOKER_ASSERT(lists.csc.num_destinations == std::ssize(nodes) &&
                  lists.csc.num_sources == edges.csc.num_sources);
    expansion.draw.cumulative_weights = lists.cumulative_weights;
    expansion.draw.repeats = lists.repeats;
    expansion.horizon.times = lists.times;
    return expand_from(FetchedNeighbors{lists.csc, frontier.begin}, set, expansion, frontier);
  }

  template <class Neighbors>
  double expand_from(const Neighbors& neighbors, size_t set, const Expansion& expansion,
                     Frontier frontier) {
    const NodeList& targets = nodes_[plan_.edge_sets[set].destination];
    NodeList& sources = nodes_[plan_.edge_sets[set].source];
    EdgeList& edges = edges_[set];
    const int64_t tile = Expander::tile_size(expansion.draw);
    double seconds = 0;
    for (int64_t first = frontier.begin; first < frontier.end; first += tile) {
      const int64_t drawn = edges.size();
      const auto keys = targets.keys().first(frontier.end);  // New sources may have moved them.
      const int64_t last = std::min(first + tile, frontier.end);
      if (!expander_.expand(expansion, neighbors, keys, first, last, edges) ||
          edges.size() - drawn > kMostSampled - sources.size()) {
        throw_too_large();
      }
      Stopwatch stopwatch;
      deduplicate(expansion, sources, edges, drawn);
      seconds += stopwatch.lap();
    }
    return seconds;
  }

  static void deduplicate(const Expansion& expansion, NodeList& sources, EdgeList& edges,
                          int64_t first) {
    if (!expansion.inducing) return sources.insert(edges.sources.from(first));
    sources.find(edges.sources.from(first));
    edges.filter(first, [&](int64_t e) { return edges.sources[e] != NodeList::kAbsent; });
  }

  Sample::Nodes take_nodes(size_t set) {
    Sample::Nodes nodes{nodes_[set].take()};
    if (!plan_.disjoint) return nodes;
    nodes.groups = pool_->acquire(nodes.ids.size());
    int64_t* group = nodes.groups.as<int64_t>().data();
    for (int64_t& key : nodes.ids.as<int64_t>()) {
      *group++ = keys_.group_of(key);
      key = keys_.node_of(key);
    }
    return nodes;
  }

  Sample::Edges take_edges(EdgeList& edges, int64_t expanded) const {
    Buffer buffer = pool_->acquire((expanded + 1) * int64_t{sizeof(int64_t)});
    const auto offsets = buffer.as<int64_t>();
    std::ranges::fill(offsets, 0);
    // Without a branch: a node's last edge leaves its end, and one with none takes that before it.
    auto* const row = edges.sources.extend(edges.size());
    for (int64_t edge = 0; const int64_t destination : edges.destinations.from(0)) {
      row[edge] = destination;
      offsets[destination + 1] = ++edge;
    }
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin(), std::ranges::max);
    return {edges.sources.take(), edges.ids.take(), std::move(buffer)};
  }

  const SamplingPlan plan_;
  const NodeKeys keys_;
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
