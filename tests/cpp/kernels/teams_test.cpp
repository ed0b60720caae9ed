// What kernels are made of, and that the host refuses what a GPU would hang or fault on.
#include "kernels/cuda/teams.cuh"

#include <gtest/gtest.h>

#include <vector>

#include "kernels/cuda/divisor.h"
#include "kernels/cuda/packs.cuh"

namespace stoker {
namespace {

template <class Body>
void on_one_group(const Body& body) {
  for_each_group(Stream{}, 1, Lanes::covering(8),
                 [=](const Group& group, int64_t) { body(group); });
}

// Only a GPU uses the masks, so they are checked against their definition.
TEST(Lanes, MaskNamesJustTheThreadsOfOneGroup) {
  for (int items = 1; items <= kWarpSize + 1; ++items) {
    const Lanes lanes = Lanes::covering(items);
    ASSERT_EQ(lanes.count(), std::min<int>(std::bit_ceil(unsigned(items)), kWarpSize));
    for (int thread = 0; thread < kBlockSize; ++thread) {
      uint32_t expected = 0;
      for (int lane = 0; lane < kWarpSize; ++lane) {
        const int other = thread / kWarpSize * kWarpSize + lane;
        expected |= uint32_t{lanes.group_of(other) == lanes.group_of(thread)} << lane;
      }
      ASSERT_EQ(lanes.mask_of(thread), expected) << items << " items, thread " << thread;
    }
  }
}

TEST(TeamsThreads, GroupsExchangeOnlyAmongTheirOwnLanesOnACappedGrid) {
  for (const int size : {1, 4, 32}) {
    std::vector<float> results(3000);
    const auto body = [&](const Group& group, int64_t i) {
      PerLane<float> values;
      group.each([&](int lane) { group.own(values) += float(i + lane); });
      const float last = group.broadcast(values, size - 1);
      const float sum = group.sum([&](int) { return last - group.own(values); });
      const float least = -group.max([&](int) { return -group.own(values); });
      group.each([&](int lane) {
        if (lane == 0) results[i] += sum + least;
      });
    };
    for_each_group(Stream{}, std::ssize(results), Lanes::covering(size), body, 11);
    for (int i = 0; i < std::ssize(results); ++i) ASSERT_EQ(results[i], size * (size - 1) / 2 + i);
  }
}

// Sums what each thread finds in its neighbour's place in shared memory.
struct ReadNeighbor {
  using Shared = std::array<float, kBlockSize>;

  bool barrier;
  float* sums;

  void operator()(const Block& block, Shared& shared, int64_t index) const {
    if (barrier) block.each([&](int thread) { shared[thread] = 1; });
    sums[index] = block.sum([&](int thread) {
      if (!barrier) shared[thread] = 1;
      return shared[thread ^ 1];
    });
  }
};

TEST(TeamsThreads, SharedMemoryReadWithoutABarrierSpoilsTheResult) {
  std::vector<float> sums(40);
  for_each_block(Stream{}, std::ssize(sums), ReadNeighbor{true, sums.data()});
  EXPECT_EQ(sums, std::vector<float>(sums.size(), kBlockSize));
  for_each_block(Stream{}, std::ssize(sums), ReadNeighbor{false, sums.data()});
  for (const float sum : sums) EXPECT_TRUE(std::isnan(sum));
}

TEST(TeamsDeathTest, WhatWouldHangOrFaultAborts) {
  const auto divergent = [](const Group& group) {
    const PerLane<float> values;
    group.each([&](int lane) { return lane < 4 ? group.broadcast(values, 0) : 0; });
  };
  EXPECT_DEATH(on_one_group(divergent), "not all of its threads reach");
  const auto outside = [](const Group& group) { group.broadcast(PerLane<float>(), 8); };
  EXPECT_DEATH(on_one_group(outside), "from outside its group");
  const Pack<float, 8> pack{};
  EXPECT_DEATH(load<4>(pack.values, 2), "misaligned");
}

TEST(Divisor, IsExactAroundEveryMultiple) {
  for (const int64_t divisor : {1, 2, 3, 7, 100, 1433, 65535, 1 << 20}) {
    for (const int64_t quotient :
         {int64_t{0}, int64_t{1}, int64_t{12345}, INT64_MAX / divisor / divisor - 1}) {
      for (const int64_t remainder : {int64_t{0}, divisor / 2, divisor - 1}) {
        const Divisor::Result result = Divisor(divisor).divide(quotient * divisor + remainder);
        EXPECT_EQ(result.quotient, quotient);
        EXPECT_EQ(result.remainder, remainder);
      }
    }
  }
}

}  // namespace
}  // namespace stoker
