#include "graph/edge_sorter.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>
#include <vector>

#include "core/random.h"
#include "stoker/error.h"

namespace stoker {
namespace {

struct Edge {
  int64_t source;
  int64_t target;
  float value;
  bool operator==(const Edge&) const = default;
};

std::vector<Edge> by_sorter(const std::vector<Edge>& edges, int64_t num_targets,
                            EdgeSorter::Options options) {
  options.scratch_file = memfd_create("runs", 0);
  EdgeSorter sorter(options);
  for (const Edge& edge : edges) sorter.add({&edge.source, 1}, {&edge.target, 1}, {&edge.value, 1});

  std::vector<int64_t> offsets;
  std::vector<Edge> sorted;
  int64_t some_offsets[5];
  int32_t neighbors[3];
  float values[3];
  for (EdgeSorter::Filled filled{1, 1}; filled.offsets + filled.edges > 0;) {
    filled = sorter.read(num_targets, some_offsets, neighbors, values);
    offsets.insert(offsets.end(), some_offsets, some_offsets + filled.offsets);
    for (int64_t i = 0; i < filled.edges; ++i) sorted.push_back({neighbors[i], -1, values[i]});
  }
  close(options.scratch_file);
  EXPECT_EQ(std::ssize(offsets), num_targets + 1);
  for (int64_t target = 0; target < num_targets; ++target) {
    for (int64_t i = offsets.at(target); i < offsets.at(target + 1); ++i) {
      sorted.at(i).target = target;
    }
  }
  return sorted;
}

std::vector<Edge> by_standard_library(std::vector<Edge> edges, bool distinct) {
  const auto key = [&](const Edge& edge) { return edge.target << 32 | edge.source * distinct; };
  std::ranges::stable_sort(edges, {}, key);
  const auto same = [&](const Edge& a, const Edge& b) { return key(a) == key(b); };
  if (distinct) edges.erase(std::unique(edges.begin(), edges.end(), same), edges.end());
  return edges;
}

TEST(EdgeSorter, MatchesAStableSortAtAnyMemoryBudget) {
  const int64_t sizes[] = {1, 2, 9, 9000, 2'147'483'647};
  for (uint64_t seed = 0; seed < 120; ++seed) {
    const Random random(seed);
    const int64_t num_sources = sizes[random.below(5, 0)];
    const int64_t num_targets = sizes[random.below(4, 1)];
    const EdgeSorter::Options options{1, seed % 2 == 1, int64_t{128} << random.below(8, 2)};
    std::vector<Edge> edges(seed < 2 ? 0 : random.below(300, 3));
    for (size_t i = 0; i < edges.size(); ++i) {
      edges[i] = {random.fork(4).below(num_sources, i), random.fork(5).below(num_targets, i),
                  static_cast<float>(i)};
    }
    ASSERT_TRUE(by_sorter(edges, num_targets, options) ==
                by_standard_library(edges, options.distinct))
        << seed;
  }
}

TEST(EdgeSorter, ReportsBadIdsAndAFullDisk) {
  const int full = open("/dev/full", O_RDWR);
  EdgeSorter sorter({0, false, 1, full});
  const int64_t good[] = {1};
  const int64_t bad[] = {int64_t{1} << 31};
  EXPECT_THROW(sorter.add(good, bad, {}), InputError);
  EXPECT_THROW(sorter.add(good, good, {}), std::system_error);
  close(full);
}

}  // namespace
}  // namespace stoker
