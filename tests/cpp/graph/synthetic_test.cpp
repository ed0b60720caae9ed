#include "graph/synthetic.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "stoker/error.h"

namespace stoker {
namespace {

TEST(Permutation, IsABijectionWithItsInverseAtEverySize) {
  for (int64_t size = 1; size < 300; ++size) {
    const Permutation permutation(size, Random(size));
    for (int64_t i = 0; i < size; ++i) {
      ASSERT_LT(permutation(i), size);
      ASSERT_EQ(permutation.inverse(permutation(i)), i);
    }
  }
}

TEST(Permutation, InvertsPast32Bits) {
  const int64_t size = 61'000'000'007;
  const Permutation permutation(size, Random(1));
  for (int64_t i = size - 1000; i < size; ++i) ASSERT_EQ(permutation.inverse(permutation(i)), i);
}

TEST(SyntheticDegrees, RefuseAnImpossibleShape) {
  EXPECT_THROW(heavy_tailed_degrees(100, 100'000, 5, 20), InputError);
}

TEST(SyntheticThreads, EdgesAreSymmetricAndExactlyAsManyAsAsked) {
  const SyntheticShape shape{3001, 40'001, 8, 300, 4, 7, 0.8, 1.0};
  const SyntheticGraph graph(shape, 5);
  std::vector<int64_t> offsets(shape.num_nodes + 1);
  graph.degrees(0, std::span(offsets).subspan(1));
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  ASSERT_EQ(offsets.back(), shape.num_edges);

  std::vector<int32_t> neighbors(shape.num_edges);
  graph.neighbors(0, offsets, neighbors, 3);
  std::vector<std::pair<int64_t, int64_t>> forward;
  std::vector<std::pair<int64_t, int64_t>> backward;
  for (int64_t node = 0; node < shape.num_nodes; ++node) {
    for (int64_t edge = offsets[node]; edge < offsets[node + 1]; ++edge) {
      forward.emplace_back(neighbors[edge], node);
      backward.emplace_back(node, neighbors[edge]);
    }
  }
  std::ranges::sort(forward);
  std::ranges::sort(backward);
  EXPECT_TRUE(forward == backward);
}

TEST(SyntheticThreads, FeaturesDoNotDependOnThreadsOrChunks) {
  const SyntheticGraph graph({3000, 40'000, 8, 300, 3, 7, 0.8, 1.0}, 5);
  std::vector<float> whole(9000);
  std::vector<float> pieces(9000);
  graph.features(0, whole, 3);
  graph.features(0, std::span(pieces).first(300), 1);
  graph.features(100, std::span(pieces).subspan(300), 2);
  EXPECT_TRUE(whole == pieces);
}

}  // namespace
}  // namespace stoker
