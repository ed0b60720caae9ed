#include "kernels/cpu/node_list.h"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <vector>

namespace stoker {
namespace {

TEST(NodeList, BothIndexesNumberKeysInTheOrderFirstSeen) {
  std::mt19937_64 random(0);
  const auto pool = BufferPool::create();
  for (const int64_t limit : {int64_t{5000}, int64_t{1} << 40}) {
    NodeList list(limit, *pool);
    for (int sample = 0; sample < 20; ++sample) {
      const std::vector<int64_t> seeds{7, 0, 7};
      std::map<int64_t, int64_t> expected{{7, 0}, {0, 1}};
      list.start(seeds);
      for (int hop = 0; hop < 3; ++hop) {
        std::vector<int64_t> keys(random() % 3000);
        for (int64_t& key : keys) key = static_cast<int64_t>(random() % 5000) * (limit / 5000);
        std::vector<int64_t> locals = keys;
        list.insert(locals);
        for (size_t i = 0; i < keys.size(); ++i) {
          ASSERT_EQ(locals[i],
                    expected.try_emplace(keys[i], std::ssize(expected) + 1).first->second);
          ASSERT_EQ(list.keys()[locals[i]], keys[i]);
        }
      }
      if (sample % 2 == 1) continue;  // As after an error.
      EXPECT_EQ(list.take().size(), 8 * (std::ssize(expected) + 1));
    }
  }
}

// Short runs of many groups make it change its index on the way.
TEST(NodeList, NumbersGroupsKeysInTheOrderFirstSeenHoweverTheyCome) {
  const auto pool = BufferPool::create();
  const NodeKeys form{20};
  std::mt19937_64 random(0);
  // The nodes are few enough to have a slot each unless they are spread.
  for (const auto& [run, spread] :
       {std::pair(1, 1), {7, 1}, {900, 1}, {1, 999}, {7, 999}, {900, 999}}) {
    NodeList list(int64_t{1000} * spread, *pool, form);
    for (int sample = 0; sample < 2; ++sample) {
      const std::vector<int64_t> seeds{form.of_seed(5, 0), form.of_seed(5, 1), form.of_seed(9, 2)};
      std::map<int64_t, int64_t> locals{{seeds[0], 0}, {seeds[1], 1}, {seeds[2], 2}};
      list.start(seeds);
      for (int step = 0; step < 60; ++step) {
        std::vector<int64_t> keys, expected;
        for (int64_t i = 0; i < 100; ++i) {
          keys.push_back(form.of_seed(static_cast<int64_t>(random() % 1000) * spread,
                                      (100 * step + i) / run % 3));
          expected.push_back(locals.emplace(keys.back(), locals.size()).first->second);
        }
        list.insert(keys);
        ASSERT_EQ(keys, expected);
      }
      EXPECT_EQ(list.take().size(), 8 * std::ssize(locals));
    }
  }
}

}  // namespace
}  // namespace stoker
