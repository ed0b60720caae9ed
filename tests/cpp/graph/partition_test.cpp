#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <vector>

#include "graph/partition/clustering.h"
#include "graph/partition/contraction.h"
#include "graph/partition/refinement.h"
#include "graph/partition/visits.h"
#include "stoker/error.h"

namespace stoker::partition {
namespace {

constexpr Node kNodes = 6000;

// With every edge's reverse, repeats, loops, a hub, and nodes that have no edges.
struct Graph {
  Graph() {
    const Random random(1);
    std::vector<std::vector<Node>> lists(kNodes);
    for (uint64_t edge = 0; edge < 15000; ++edge) {
      const auto a = static_cast<Node>(edge < 2500 ? 0 : random.below(kNodes - 100, 2 * edge));
      const auto b = static_cast<Node>(random.below(kNodes - 100, 2 * edge + 1));
      lists[a].push_back(b);
      lists[b].push_back(a);
    }
    for (const auto& list : lists) {
      neighbors.insert(neighbors.end(), list.begin(), list.end());
      offsets.push_back(std::ssize(neighbors));
    }
  }

  Window window() const { return {kNodes, 0, kNodes, {{offsets, neighbors, {}, 0, kNodes}}}; }

  std::vector<int64_t> offsets{0};
  std::vector<Node> neighbors;
};

std::vector<Node> clusters_of(const Window& window, int threads) {
  constexpr uint32_t kCapacity = 20;
  const std::vector<uint32_t> sizes(kNodes, 1);
  std::vector<uint32_t> filled = sizes, counted(kNodes);
  std::vector<Node> of_node(kNodes), waiting(kNodes + 1, -1);
  std::iota(of_node.begin(), of_node.end(), 0);
  const Clusters clusters{sizes, of_node, filled, kCapacity};
  propagate(window, clusters, Random(2), threads);
  join_loners(window, clusters, waiting, Random(3), threads);
  for (const Node cluster : of_node) ++counted[cluster];
  EXPECT_EQ(counted, filled);
  EXPECT_EQ(std::ranges::max(filled), kCapacity);
  EXPECT_GT(std::ranges::count(filled, 0), kNodes / 2);
  return of_node;
}

TEST(PartitionThreads, ClustersKeepTheirCapacityAndAreTheSameOnAnyNumber) {
  const Graph graph;
  EXPECT_EQ(clusters_of(graph.window(), 1), clusters_of(graph.window(), 3));
}

TEST(PartitionThreads, ContractionSumsTheEdgesBetweenClusters) {
  constexpr Node kClusters = 130;
  const Graph graph;
  const Window window = graph.window();
  std::vector<Node> clusters(kNodes);
  for (Node node = 0; node < kNodes; ++node) clusters[node] = node % kClusters;
  std::map<std::pair<Node, Node>, uint32_t> expected, found;
  for (Node node = 0; node < kNodes; ++node) {
    window.for_each_edge(node, [&](Node other, uint32_t weight) {
      if (clusters[node] != clusters[other]) expected[{clusters[node], clusters[other]}] += weight;
    });
  }

  std::vector<int64_t> offsets(kClusters + 1);
  count_edges(window, {clusters}, std::span(offsets).subspan(1), 3);
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  std::vector<int64_t> cursors(offsets.begin(), offsets.end() - 1);
  std::vector<Edge> edges(offsets.back());
  deal_edges(window, {clusters}, 0, cursors, edges, 3);
  merge_edges(offsets, edges, 3);
  for (Node cluster = 0; cluster < kClusters; ++cluster) {
    for (int64_t at = offsets[cluster]; at < offsets[cluster + 1]; ++at) {
      found[{cluster, edges[at].neighbor}] = edges[at].weight;
    }
  }
  EXPECT_EQ(found, expected);
  EXPECT_THROW(deal_edges(window, {clusters}, 0, cursors, edges, 1), InputError);
}

TEST(PartitionThreads, RefiningCutsLessAndIsTheSameOnAnyNumber) {
  const Graph graph;
  const Window window = graph.window();
  const auto refined = [&](int threads) {
    std::vector<Part> owners(kNodes);
    for (Node node = 0; node < kNodes; ++node) owners[node] = node % 4;
    const std::vector<float> loads(kNodes, 4.0F / kNodes);
    std::vector<double> totals(4, 1), slack{0.02};
    const int64_t before = count_cut(window, owners, threads).edges;
    refine(window, loads, owners, {totals, slack, 1e6, 1}, Random(4), threads);
    EXPECT_LT(count_cut(window, owners, threads).edges, before * 3 / 4);
    for (int part = 0; part < 4; ++part) {
      EXPECT_NEAR(totals[part], static_cast<double>(std::ranges::count(owners, part)) * 4 / kNodes,
                  1e-4);
      EXPECT_NEAR(totals[part], 1, 0.04);
    }
    return owners;
  };
  EXPECT_EQ(refined(1), refined(3));
}

TEST(Partition, RoundedVisitsKeepTheirSum) {
  const Graph graph;
  const std::vector<float> frontier(kNodes, 0.5);
  double expected = 0;
  for (Node node = 0; node < kNodes; ++node) {
    expected += 0.5 * static_cast<double>(
                          std::min<int64_t>(3, graph.offsets[node + 1] - graph.offsets[node]));
  }
  for (const double quantum : {0.0, 2.0}) {
    std::vector<float> arrivals(kNodes);
    spread_visits(graph.window(), frontier, 3, quantum, arrivals, Random(5));
    EXPECT_NEAR(std::reduce(arrivals.begin(), arrivals.end(), 0.0), expected, 0.03 * expected);
  }
}

TEST(Partition, AWindowRefusesDamage) {
  Graph graph;
  EXPECT_EQ(skew(graph.window(), 1), 0U);
  graph.neighbors[7] ^= 1;
  EXPECT_NE(skew(graph.window(), 1), 0U);
  for (const Node stray : {-1, kNodes}) {
    graph.neighbors[7] = stray;
    EXPECT_THROW(graph.window(), InputError);
  }
  graph = {};
  graph.offsets[9] = -1;
  EXPECT_THROW(graph.window(), InputError);
}

}  // namespace
}  // namespace stoker::partition
