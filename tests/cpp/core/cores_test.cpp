#include "core/cores.h"

#include <gtest/gtest.h>

namespace stoker {
namespace {

TEST(Cores, RanksDivideAnAffinityThatTheyShare) {
  EXPECT_EQ(share_of_cores(64, 64, std::nullopt, 8), 8);
  EXPECT_EQ(share_of_cores(4, 4, std::nullopt, 2), 2);
  EXPECT_EQ(share_of_cores(2, 2, std::nullopt, 8), 1);
}

TEST(Cores, AnAffinityThatTheLauncherNarrowedIsNotDividedAgain) {
  EXPECT_EQ(share_of_cores(8, 64, std::nullopt, 8), 8);
  EXPECT_EQ(share_of_cores(4, 128, std::nullopt, 8), 4);
  EXPECT_EQ(share_of_cores(32, 64, std::nullopt, 8), 8);  // four ranks on each socket
}

TEST(Cores, AQuotaIsCommonToAllRanks) {
  EXPECT_EQ(share_of_cores(8, 64, 16.0, 8), 2);
  EXPECT_EQ(share_of_cores(64, 1, 2.5, 1), 3);
}

}  // namespace
}  // namespace stoker
