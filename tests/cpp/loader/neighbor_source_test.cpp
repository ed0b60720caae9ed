#include "stoker/neighbor_source.h"

#include <gtest/gtest.h>

#include "loader/random_graph.h"
#include "stoker/device_sampler.h"
#include "stoker/error.h"

namespace stoker {
namespace {

// Some of the lists of an edge set, as the rows of another.
class Selection {
 public:
  Selection(const EdgeSet& whole, const Values& nodes) : set(whole) {
    const CscView& csc = whole.csc;
    const uint64_t* const weights = whole.cumulative_weights;
    for (const int64_t node : nodes) {
      for (int64_t e = csc.offsets[node]; e < csc.offsets[node + 1]; ++e) {
        neighbors_.push_back(csc.neighbors[e]);
        ids_.push_back(csc.edge_ids ? csc.edge_ids[e] : e);
        if (whole.times != nullptr) times_.push_back(whole.times[e]);
        if (weights != nullptr) sums_.push_back(sums_.back() + weights[e + 1] - weights[e]);
      }
      offsets_.push_back(std::ssize(ids_));
    }
    set.csc = {csc.num_sources, std::ssize(nodes), std::ssize(ids_),
               offsets_.data(), neighbors_.data(), ids_.data()};
    repeats_.resize(ceil_div(std::ssize(ids_), 32));
    set.repeats = mark_repeats(set.csc, repeats_, 1) ? repeats_.data() : nullptr;
    if (weights != nullptr) set.cumulative_weights = sums_.data();
    if (whole.times != nullptr) set.times = times_.data();
  }

  EdgeSet set;

 private:
  Values offsets_{0}, neighbors_, ids_, times_;
  std::vector<uint64_t> sums_{0};
  std::vector<uint32_t> repeats_;
};

// Draws for each node alone, from a CSC that has no other list, as its owner might.
class NodeByNode : public NeighborSource {
 public:
  NodeByNode(SamplingPlan whole, int& hops) : whole_(std::move(whole)), hops_(hops) {}

  void draw(const Hop& hop, const Take& take) override {
    ++hops_;
    for (size_t set = 0; set < hop.frontiers.size(); ++set) {
      for (int64_t place = 0; place < hop.frontiers[set].size(); ++place) {
        Hop own{hop.key, hop.round, std::vector<Frontier>(hop.frontiers.size())};
        own.frontiers[set] = hop.frontiers[set].slice(place, 1);
        const Selection list(whole_.edge_sets[set], {own.frontiers[set].nodes[0]});
        const Values row{0};
        own.frontiers[set].nodes = row;
        SamplingPlan plan = whole_;
        plan.edge_sets[set] = list.set;
        resident_source(plan)->draw(own, [&](DrawnEdges drawn) {
          drawn.first = place;
          take(drawn);
        });
      }
    }
  }

 private:
  SamplingPlan whole_;
  int& hops_;
};

SamplingPlan without_arrays(SamplingPlan plan) {
  for (EdgeSet& set : plan.edge_sets) {
    set = {
        set.source, set.destination, {set.csc.num_sources, set.csc.num_destinations}, set.fanouts};
  }
  return plan;
}

TEST(NeighborSource, DrawsForAnyPartOfAFrontierAsTheWholeGraphDoes) {
  for (uint64_t seed = 0; seed < 250; ++seed) {
    RandomGraph graph(seed);
    const Request request = graph.request();
    const auto expected = contents_of(Sampler(graph.plan).sample(request));
    SamplingPlan plan = without_arrays(graph.plan);
    plan.source = [&](const SamplingPlan&) { return resident_source(graph.plan); };
    ASSERT_EQ(contents_of(Sampler(plan).sample(request)), expected) << "graph " << seed;
    EXPECT_THROW(DeviceSampler(plan, Stream{}), InputError);
    if (seed % 3 != 0) continue;
    int hops = 0;
    plan.source = [&](const SamplingPlan&) {
      return std::make_unique<NodeByNode>(graph.plan, hops);
    };
    ASSERT_EQ(contents_of(Sampler(plan).sample(request)), expected) << "graph " << seed;
    EXPECT_EQ(hops, plan.hops + plan.induced);
  }
}

}  // namespace
}  // namespace stoker
