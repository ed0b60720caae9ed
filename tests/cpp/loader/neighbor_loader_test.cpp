#include <gtest/gtest.h>

#include <array>

#include "stoker/loader.h"

namespace stoker {
namespace {

// Node i has one edge, from `sources[i]`, and the feature i / 2.
Graph ring(std::array<int32_t, 4> sources = {1, 2, 3, 0}) {
  struct Arrays {
    std::array<int32_t, 4> sources;
    std::array<int64_t, 5> offsets{0, 1, 2, 3, 4};
    std::array<float, 4> x{0, 0.5, 1, 1.5};
  };
  const auto arrays = std::make_shared<Arrays>(Arrays{sources});
  Graph graph{.owner = arrays};
  graph.node_sets.push_back({{}, "node", 4});
  graph.edge_sets.resize(1);
  graph.edge_sets[0].csc = {4, 4, 4, arrays->offsets.data(), arrays->sources.data()};
  const TableView table{4, 4, Encoding::kBytes, 4, reinterpret_cast<std::byte*>(arrays->x.data())};
  graph.node_sets[0].attributes = {
      {"x", "features", "number", table, Encoding::kBytes, ScalarType::of<float>(), {1}}};
  return graph;
}

TEST(NeighborLoaderThreads, EpochsAndBatchesOutliveWhatMadeThem) {
  std::vector<Subgraph> batches;
  for (Subgraph& batch : NeighborLoader(ring(), {.num_neighbors = {1}, .threads = 3}).epoch(0)) {
    batches.push_back(std::move(batch));
  }
  ASSERT_EQ(batches.size(), 4);
  for (int seed = 0; seed < 4; ++seed) {
    const auto x = batches[seed].nodes()["x"].as<float>();
    EXPECT_EQ(std::vector<double>(x.begin(), x.end()),
              (std::vector{seed / 2.0, (seed + 1) % 4 / 2.0}));
  }
  EXPECT_THROW(batches[0].nodes()["x"].as<int32_t>(), InputError);
  EXPECT_THROW(batches[0].nodes()["y"], InputError);
}

TEST(NeighborLoaderThreads, AnErrorComesInItsTurnAndEndsThePass) {
  Epoch epoch = NeighborLoader(ring({1, 9, 3, 0}), {.num_neighbors = {1}}).epoch(0);
  EXPECT_TRUE(epoch.next());
  EXPECT_THROW(epoch.next(), InputError);
  EXPECT_FALSE(epoch.next());
}

TEST(NeighborLoader, RefusesOptionsThatDoNotFit) {
  const std::vector<LoaderOptions> wrong{
      {.num_neighbors = {-2}}, {.num_neighbors_by_type = {{1, {1}}}},
      {.input_type = "user"},  {.input_nodes = std::vector<int64_t>{0, 4}},
      {.batch_size = 0},       {.attributes = std::vector<std::string>{"y"}},
      {.threads = -1}};
  for (const LoaderOptions& options : wrong) {
    EXPECT_THROW(NeighborLoader(ring(), options), InputError);
  }
  EXPECT_FALSE(NeighborLoader(ring(), {.input_nodes = std::vector<int64_t>()}).epoch(0).next());
}

}  // namespace
}  // namespace stoker
