#include "stoker/negatives.h"

#include <gtest/gtest.h>

#include <array>
#include <set>
#include <vector>

#include "stoker/error.h"

namespace stoker {
namespace {

// Of three sources and two destinations, only 1 and 2 lack an edge, both to destination 1.
constexpr std::array<int64_t, 3> kOffsets = {0, 3, 4};
constexpr std::array<int32_t, 4> kNeighbors = {2, 0, 1, 0};

NegativePlan strict_plan(const int64_t* offsets = kOffsets.data()) {
  return {{3}, {2}, {CscView{3, 2, 4, offsets, kNeighbors.data()}}};
}

TEST(Negatives, PairsAreAllThoseThatAreNoEdges) {
  std::vector<int64_t> sources(100);
  std::vector<int64_t> destinations(100);
  draw_pairs(strict_plan(), 0, sources, destinations);
  EXPECT_EQ(std::set(sources.begin(), sources.end()), (std::set<int64_t>{1, 2}));
  EXPECT_EQ(destinations, std::vector<int64_t>(100, 1));
}

TEST(Negatives, ASourceWithEveryEdgeIsAnError) {
  const std::vector<int64_t> sources = {1, 0};
  std::vector<int64_t> destinations(2);
  EXPECT_THROW(draw_destinations(strict_plan(), 0, sources, destinations), InputError);
}

TEST(Negatives, DamagedOffsetsAreNotFollowed) {
  const std::array<int64_t, 3> damaged = {-5, 3, 1 << 30};
  const std::vector<int64_t> sources = {0};
  std::vector<int64_t> destinations(100);
  draw_destinations(strict_plan(damaged.data()), 0, sources, destinations);
  EXPECT_EQ(std::set(destinations.begin(), destinations.end()), (std::set<int64_t>{0, 1}));
}

}  // namespace
}  // namespace stoker
