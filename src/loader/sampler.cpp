#include "stoker/sampler.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/stopwatch.h"
#include "kernels/cpu/damage.h"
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
    if (plan_.source) source_ = plan_.source(plan_);
  }

  NeighborSource* own_source() const { return source_.get(); }

  Sample sample(const Request& request, NeighborSource* source) {
    check_request(plan_, request);
    Stopwatch stopwatch;
    Sample sample;
    start(request, sample.sizes);
    for (int round = 0; round < num_rounds(plan_); ++round) grow(request, source, round, sample);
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
  struct Range {
    int64_t begin;
    int64_t end;
  };

  // The same nodes as a source takes them. They are copies, as new nodes may move the keys.
  struct FrontierArrays {
    std::vector<int64_t> nodes, locals, times;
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

  void grow(const Request& request, NeighborSource* source, int round, Sample& sample) {
    const bool inducing = round == plan_.hops;
    std::vector<Range> ranges;  // By node set.
    ranges.reserve(nodes_.size());
    for (size_t set = 0; set < nodes_.size(); ++set) {
      const int64_t end = nodes_[set].size();
      ranges.push_back({inducing ? 0 : end - sample.sizes.nodes[set].back(), end});
    }
    for (size_t set = 0; set < edges_.size() && inducing; ++set) {
      edges_[set].resize(0);
      sample.sizes.edges[set].clear();
    }
    sample.deduplicate_seconds += source != nullptr ? expand_by(*source, request, round, ranges)
                                                    : expand(request, round, ranges);
    for (size_t set = 0; set < edges_.size(); ++set) {
      auto& counts = sample.sizes.edges[set];
      counts.push_back(edges_[set].size() - std::reduce(counts.begin(), counts.end()));
    }
    for (size_t set = 0; set < nodes_.size() && !inducing; ++set) {
      sample.sizes.nodes[set].push_back(nodes_[set].size() - ranges[set].end);
    }
  }

  // These three return the seconds that they spent de-duplicating.
  double expand(const Request& request, int round, std::span<const Range> ranges) {
    double seconds = 0;
    for (size_t set = 0; set < edges_.size(); ++set) {
      const EdgeSet& edge_set = plan_.edge_sets[set];
      const Expansion expansion = expansion_of(plan_, request, round, set);
      const auto [begin, end] = ranges[edge_set.destination];
      const int64_t tile = Expander::tile_size(expansion.draw);
      for (int64_t first = begin; first < end; first += tile) {
        const int64_t drawn = edges_[set].size();
        // New sources may have moved them.
        const auto keys = nodes_[edge_set.destination].keys().first(end);
        const int64_t last = std::min(first + tile, end);
        if (!expander_.draw(expansion, edge_set.csc, keys, first, last, edges_[set])) {
          throw_too_large();
        }
        seconds += join(expansion, set, drawn);
      }
    }
    return seconds;
  }

  double expand_by(NeighborSource& source, const Request& request, int round,
                   std::span<const Range> ranges) {
    frontiers_.resize(nodes_.size());
    for (size_t set = 0; set < nodes_.size(); ++set) list_frontier(request, set, ranges[set]);
    Hop hop{.key = request.key, .round = round, .stop = request.stop};
    for (const EdgeSet& set : plan_.edge_sets) {
      const auto& [nodes, locals, times] = frontiers_[set.destination];
      const bool draws = round == plan_.hops || set.fanouts[round] != 0;
      hop.frontiers.push_back(draws ? Frontier{nodes, locals, times} : Frontier{});
    }
    double seconds = 0;
    source.draw(hop, [&](const DrawnEdges& drawn) {
      const int64_t before = edges_.at(drawn.edge_set).size();
      append(drawn, hop.frontiers[drawn.edge_set]);
      seconds += join(expansion_of(plan_, request, round, drawn.edge_set), drawn.edge_set, before);
    });
    return seconds;
  }

  // Makes the edges from `first` on, which have just been drawn, part of the sample.
  double join(const Expansion& expansion, size_t set, int64_t first) {
    NodeList& sources = nodes_[plan_.edge_sets[set].source];
    EdgeList& edges = edges_[set];
    admit(expansion, nodes_[plan_.edge_sets[set].destination].keys(), first, edges);
    if (edges.size() - first > kMostSampled - sources.size()) throw_too_large();
    Stopwatch stopwatch;
    deduplicate(expansion, sources, edges, first);
    return stopwatch.lap();
  }

  void list_frontier(const Request& request, size_t set, Range range) {
    const auto keys = nodes_[set].keys().first(range.end).subspan(range.begin);
    auto& [nodes, locals, times] = frontiers_[set];
    nodes.resize(keys.size());
    locals.resize(keys.size());
    times.resize(plan_.time ? keys.size() : 0);
    std::iota(locals.begin(), locals.end(), range.begin);
    for (size_t i = 0; i < nodes.size(); ++i) nodes[i] = keys_.node_of(keys[i]);
    for (size_t i = 0; i < times.size(); ++i) times[i] = request.times[keys_.group_of(keys[i])];
  }

  // What a source gives may come from a damaged file, or from another process.
  void append(const DrawnEdges& drawn, const Frontier& frontier) {
    const EdgeSet& set = plan_.edge_sets[drawn.edge_set];
    EdgeList& edges = edges_[drawn.edge_set];
    const int64_t count = std::ssize(drawn.ids);
    STOKER_ASSERT(std::ssize(drawn.sources) == count && drawn.first >= 0 &&
                  drawn.first + std::ssize(drawn.counts) <= frontier.size());
    if (count > kMostSampled - edges.size()) throw_too_large();
    check_drawn(drawn.sources, set.csc.num_sources, drawn.ids, set.num_edge_ids);
    std::ranges::copy(drawn.sources, edges.sources.extend(count));
    std::ranges::copy(drawn.ids, edges.ids.extend(count));
    int32_t* const destinations = edges.destinations.extend(count);
    int64_t filled = 0;
    for (int64_t place = drawn.first; const int64_t own : drawn.counts) {
      if (!in_range(own, count - filled + 1)) throw_damaged("a node has ", own, " edges");
      std::fill_n(destinations + filled, own, static_cast<int32_t>(frontier.locals[place++]));
      filled += own;
    }
    if (filled != count) throw_damaged(count - filled, " edges lead to no node");
  }

  static void check_drawn(std::span<const int64_t> sources, int64_t num_sources,
                          std::span<const int64_t> ids, int64_t num_ids) {
    for (size_t e = 0; e < ids.size(); ++e) {
      if (!in_range(sources[e], num_sources)) {
        throw_damaged("an edge comes from node ", sources[e], " of ", num_sources);
      }
      if (!in_range(ids[e], num_ids)) throw_damaged("an edge has the id ", ids[e]);
    }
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
  std::unique_ptr<NeighborSource> source_;
  std::vector<FrontierArrays> frontiers_;  // By node set.
};

Sampler::Sampler(SamplingPlan plan, std::shared_ptr<BufferPool> pool)
    : state_(std::make_unique<State>(std::move(plan), std::move(pool))) {}

Sampler::~Sampler() = default;

Sample Sampler::sample(const Request& request) {
  return state_->sample(request, state_->own_source());
}

Sample Sampler::sample(const Request& request, NeighborSource& source) {
  return state_->sample(request, &source);
}

}  // namespace stoker
