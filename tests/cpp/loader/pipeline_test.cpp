#include "stoker/pipeline.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <random>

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

// A file whose row at each position starts with the id that `positions` puts there.
struct NumberedFile {
  static constexpr int64_t kRows = 4000;
  static constexpr int64_t kWidth = 128;

  explicit NumberedFile(bool ordered) : positions(kRows) {
    std::iota(positions.begin(), positions.end(), 0);
    if (ordered) std::ranges::shuffle(positions, std::mt19937(0));
    Values rows(kRows * kWidth);
    for (int64_t id = 0; id < kRows; ++id) std::fill_n(&rows[positions[id] * kWidth], kWidth, id);
    std::fwrite(rows.data(), 8, rows.size(), file.get());
    std::fflush(file.get());
    table.positions32 = ordered ? positions.data() : nullptr;
  }

  std::vector<int32_t> positions;
  std::unique_ptr<FILE, int (*)(FILE*)> file{std::tmpfile(), std::fclose};
  TableView table{kRows, 8 * kWidth, Encoding::kBytes, 8 * kWidth, nullptr, fileno(file.get())};
};

TEST(PipelineThreads, AnyWindowsGiveEachBatchItsRows) {
  std::mt19937 random(0);
  for (const int threads : {1, 4}) {
    const NumberedFile rows(threads > 1);
    Pipeline pipeline({.num_nodes = {rows.kRows}}, {{rows.table}, {rows.table}}, threads);
    std::vector<Values> seeds;
    for (size_t taken = 0, proceeded = 0; taken < 40; ++taken) {
      for (const size_t end = taken + 1 + random() % 4; proceeded < end; ++proceeded) {
        const int window = static_cast<int>(1 + random() % 12);
        while (seeds.size() < proceeded + window) {
          Values& ids = seeds.emplace_back(random() % 5 * 40);
          const int64_t bound = random() % 2 == 0 ? rows.kRows : 300;
          std::ranges::generate(ids, [&] { return random() % bound; });
          pipeline.foresee({{ids}});
        }
        pipeline.proceed(window, static_cast<int>(1 + random() % 3));
      }
      Values expected;
      for (const int64_t id : seeds[taken]) expected.insert(expected.end(), rows.kWidth, id);
      const Batch batch = next_of(pipeline);
      for (const Buffer& got : batch.columns) ASSERT_EQ(values_of(got), expected);
    }
  }
}

TEST(PipelineThreads, ABadRequestSparesItsWindowButAFailedReadDoesNot) {
  const NumberedFile rows(false);
  ASSERT_EQ(ftruncate(rows.table.file, 3999 * rows.table.stride), 0);
  Pipeline pipeline({.num_nodes = {rows.kRows}}, {{rows.table}}, 2);
  for (const int64_t seed : {4, -1, 3, 3999, 3998}) pipeline.foresee({{Values{seed}}});
  for (int i = 0; i < 5; ++i) pipeline.proceed(3);
  EXPECT_EQ(values_of(next_of(pipeline).columns[0])[0], 4);
  EXPECT_THROW(pipeline.take(), InputError);
  EXPECT_EQ(values_of(next_of(pipeline).columns[0])[0], 3);
  EXPECT_THROW(pipeline.take(), InputError);
  EXPECT_THROW(pipeline.take(), InputError);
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
