#include "stoker/csc.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "stoker/error.h"

namespace stoker {
namespace {

void expect_stable_sort(const std::vector<int64_t>& sources, const std::vector<int32_t>& targets,
                        int64_t num_sources, int64_t num_targets, int threads) {
  const auto count = static_cast<int64_t>(sources.size());
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t a, int64_t b) { return targets[a] < targets[b]; });
  std::vector<int64_t> offsets(num_targets + 1);
  for (const int32_t target : targets) ++offsets[target + 1];
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());

  const Csc csc =
      build_csc(sources.data(), targets.data(), count, num_sources, num_targets, threads);
  const CscView view = csc.view();
  EXPECT_EQ(std::vector(view.offsets, view.offsets + num_targets + 1), offsets);
  EXPECT_EQ(static_cast<bool>(view.edge_ids), !std::is_sorted(targets.begin(), targets.end()));
  for (int64_t i = 0; i < count; ++i) {
    ASSERT_EQ(view.neighbors[i], sources[order[i]]);
    ASSERT_EQ(view.edge_ids ? view.edge_ids[i] : i, order[i]);
  }
}

TEST(CscThreads, EqualsAStableSortByDestination) {
  std::mt19937_64 random(1);
  for (const auto& [num_sources, num_targets, count] : {std::array<int64_t, 3>{1, 1, 0},
                                                        {5, 1, 9},
                                                        {7, 512, 300},
                                                        {int64_t{1} << 33, 1024, 5000},
                                                        {1000, 70001, 140000}}) {
    std::vector<int64_t> sources(count);
    std::vector<int32_t> targets(count);
    for (int64_t& id : sources) id = static_cast<int64_t>(random() % num_sources);
    for (int32_t& id : targets) id = static_cast<int32_t>(random() % num_targets);
    expect_stable_sort(sources, targets, num_sources, num_targets, 3);
    std::sort(targets.begin(), targets.end());
    expect_stable_sort(sources, targets, num_sources, num_targets, 3);
  }
}

TEST(Csc, SeesDisorderAtTheBorderOfTwoThreadsShares) {
  const std::vector<int64_t> sources(1 << 17);
  std::vector<int32_t> targets(1 << 17);
  std::fill_n(targets.begin(), 1 << 16, 1);
  expect_stable_sort(sources, targets, 1, 2, 2);
}

TEST(Csc, RefusesIdsOutOfRange) {
  const std::vector<int64_t> good{0, 1};
  for (const std::vector<int64_t>& bad : {std::vector<int64_t>{0, 2}, {-1, 0}}) {
    EXPECT_THROW(build_csc(bad.data(), good.data(), 2, 2, 2, 1), InputError);
    EXPECT_THROW(build_csc(good.data(), bad.data(), 2, 2, 2, 1), InputError);
  }
}

}  // namespace
}  // namespace stoker
