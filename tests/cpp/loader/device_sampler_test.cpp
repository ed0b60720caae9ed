// The GPU's algorithm, run on host threads in a shuffled order, must give the CPU's samples.
#include "stoker/device_sampler.h"

#include <gtest/gtest.h>

#include <cstring>
#include <numeric>
#include <set>

#include "core/poison.h"
#include "kernels/common/draws.h"
#include "loader/random_graph.h"
#include "stoker/error.h"

namespace stoker {
namespace {

Sample sample_on_host(DeviceSampler& sampler, const SamplingPlan& plan, const Request& request) {
  Buffer workspace;
  std::optional<SampleSizes> sizes;
  while (!sizes) {
    workspace = Buffer(sampler.workspace_bytes(request));
    std::memset(workspace.data(), 0x5a, workspace.size());  // Nothing may count on zeros.
    sampler.enqueue(request, workspace.as<std::byte>());
    sizes = sampler.finish(workspace.as<std::byte>().first(sampler.tally_bytes()));
  }
  Sample sample{.sizes = *sizes};
  const auto bytes = [](const Values& counts) {
    return 8 * std::accumulate(counts.begin(), counts.end(), int64_t{0});
  };
  for (const Values& counts : sizes->nodes) {
    sample.nodes.push_back({Buffer(bytes(counts)), Buffer(plan.disjoint ? bytes(counts) : 0)});
    const auto& [ids, groups] = sample.nodes.back();
    sampler.write_nodes(sample.nodes.size() - 1, ids.as<int64_t>(), groups.as<int64_t>());
  }
  for (const Values& counts : sizes->edges) {
    const size_t set = sample.edges.size();
    Values expanded = sizes->nodes[plan.edge_sets[set].destination];
    if (!plan.induced) expanded.pop_back();
    sample.edges.push_back(
        {Buffer(2 * bytes(counts)), Buffer(bytes(counts)), Buffer(bytes(expanded) + 8)});
    const auto& [index, ids, offsets] = sample.edges.back();
    sampler.write_edges(set, index.as<int64_t>(), ids.as<int64_t>(), offsets.as<int64_t>());
  }
  return sample;
}

void expect_same_samples(uint64_t graphs) {
  for (uint64_t seed = 0; seed < graphs; ++seed) {
    RandomGraph graph(seed);
    Sampler cpu(graph.plan);
    DeviceSampler device(graph.plan, Stream{});
    for (int batch = 0; batch < 3; ++batch) {
      const Request request = graph.request();
      ASSERT_EQ(contents_of(sample_on_host(device, graph.plan, request)),
                contents_of(cpu.sample(request)))
          << "graph " << seed << ", batch " << batch;
    }
  }
}

TEST(DeviceSampler, GivesTheCpusSamples) {
  expect_same_samples(250);
}

TEST(DeviceSamplerThreads, StepsDoNotRace) {
  expect_same_samples(20);
}

TEST(DeviceSampler, BothSamplersRefuseDamageAndCarryOn) {
  const Values good_offsets{0, 1, 2, 3};
  const Values good_neighbors{0, 2, 1};
  const std::vector<std::array<Values, 3>> cases{
      {Values{0, 1, 9, 3}, good_neighbors, Values{1}},
      {Values{0, 1, INT64_MIN, 3}, good_neighbors, Values{2}},
      {good_offsets, Values{0, 2, 3}, Values{0, 1}},
      {good_offsets, Values{0, -1, 1}, Values{1}},
      {good_offsets, good_neighbors, Values{0, 3}}};
  const Values healthy{0};
  for (const auto& [offsets, neighbors, seeds] : cases) {
    const SamplingPlan plan{{3}, {{0, 0, {3, 3, 3, offsets.data(), neighbors.data()}, {2, 2}}}, 2};
    Sampler cpu(plan);
    DeviceSampler device(plan, Stream{});
    EXPECT_THROW(cpu.sample({{seeds}}), InputError);
    EXPECT_THROW(sample_on_host(device, plan, {{seeds}}), InputError);
    EXPECT_EQ(values_of(cpu.sample({{healthy}}).edges[0].index), (Values{0, 0}));
    EXPECT_EQ(values_of(sample_on_host(device, plan, {{healthy}}).edges[0].index), (Values{0, 0}));
  }
}

#ifdef __SANITIZE_ADDRESS__
TEST(DeviceSampler, AnOverrunBetweenItsArraysIsReported) {
  RandomGraph graph(0);
  DeviceSampler sampler(graph.plan, Stream{});
  const Request request = graph.request();
  const Buffer workspace(sampler.workspace_bytes(request));
  sampler.enqueue(request, workspace.as<std::byte>());
  const std::byte* const past_the_tallies = workspace.data() + sampler.tally_bytes();
  EXPECT_FALSE(__asan_address_is_poisoned(past_the_tallies - 1));
  EXPECT_TRUE(__asan_address_is_poisoned(past_the_tallies));
}
#endif

TEST(FloydSteps, EachResultIsTheSequentialAlgorithms) {
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    const FloydSteps steps{Random(seed), static_cast<int64_t>(1 + seed % 7)};
    std::set<int64_t> taken;
    for (int64_t j = 0; j < 12; ++j) {
      const int64_t expected =
          taken.contains(steps.proposal(j)) ? steps.spare(j) : steps.proposal(j);
      taken.insert(expected);
      ASSERT_EQ(steps.result(j), expected);
    }
  }
}

}  // namespace
}  // namespace stoker
