#include "stoker/pipeline.h"

#include <gtest/gtest.h>

#include <numeric>

#include "loader/random_graph.h"
#include "stoker/error.h"

namespace stoker {
namespace {

Batch next_of(Pipeline& pipeline) {
  std::optional<Batch> batch = pipeline.take();
  return batch ? std::move(*batch) : throw std::runtime_error("no batch came");
}

TEST(PipelineThreads, DeliversOneSamplersBatchesInOrder) {
  Values identity(1000);
  std::iota(identity.begin(), identity.end(), 0);
  const TableView table{1000, 8, Encoding::kBytes, 8,
                        reinterpret_cast<std::byte*>(identity.data())};
  const auto pool = BufferPool::create();
  for (const int threads : {1, 2, 8}) {
    RandomGraph graph(threads + 10);
    Sampler alone(graph.plan);
    Pipeline pipeline(graph.plan, {{table}, {.table = table, .per_edge = true}}, threads, pool);
    std::vector<Request> requests;
    for (size_t taken = 0; taken < 60; ++taken) {
      while (requests.size() < taken + 10) pipeline.submit(requests.emplace_back(graph.request()));
      const Batch batch = next_of(pipeline);
      ASSERT_EQ(contents_of(batch.sample), contents_of(alone.sample(requests[taken])));
      EXPECT_EQ(values_of(batch.columns[0]), values_of(batch.sample.nodes[0].ids));
      EXPECT_EQ(values_of(batch.columns[1]), values_of(batch.sample.edges[0].ids));
    }
  }  // Each pipeline is abandoned with work under way.
}

TEST(PipelineThreads, AnErrorComesInItsBatchsPlace) {
  Pipeline pipeline({.num_nodes = {5}}, {}, 3);
  for (const int64_t seed : {4, 5, 3}) pipeline.submit({{Values{seed}}});
  EXPECT_EQ(values_of(next_of(pipeline).sample.nodes[0].ids), Values{4});
  EXPECT_THROW(pipeline.take(), InputError);
  EXPECT_EQ(values_of(next_of(pipeline).sample.nodes[0].ids), Values{3});
}

}  // namespace
}  // namespace stoker
