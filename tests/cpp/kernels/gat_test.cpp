// What prepares GAT's edges and scores, where sanitizers can see every access.
#include <gtest/gtest.h>

#include <vector>

#include "kernels/common/scorers.h"
#include "kernels/common/self_loops.h"
#include "kernels/values.h"

namespace stoker::layers {
namespace {

using Ids = std::vector<int64_t>;

TEST(SelfLoops, ReplaceTheOldOnesWhichJoinThePadding) {
  // The second edge is a self loop, target 1 has no edge, and the last edge is padding.
  const Ids offsets{0, 3, 3, 4};
  const Ids sources{4, 0, 2, 1, 5};
  const Ids targets{0, 0, 0, 2, 3};
  const Ids kept{1, 1, 2, 3, 4};
  for (const bool on_gpu : {false, true}) {
    Ids new_offsets(4, -1);
    Ids new_sources(8, -1);
    Ids new_targets(8, -1);
    Ids order(8, -1);
    const SelfLoops op{{offsets.data(), sources.data(), 3, 5},
                       targets.data(),
                       kept.data(),
                       new_offsets.data(),
                       new_sources.data(),
                       new_targets.data(),
                       order.data()};
    on_gpu ? replace_self_loops(Stream{}, op) : replace_self_loops(op);
    EXPECT_EQ(new_offsets, (Ids{0, 3, 4, 6}));
    EXPECT_EQ(new_sources, (Ids{4, 2, 0, 1, 1, 2, 0, 0}));
    EXPECT_EQ(new_targets, (Ids{0, 0, 0, 1, 2, 2, 3, 3}));
    EXPECT_EQ(order, (Ids{0, 2, 5, 6, 3, 7, 1, 4}));
  }
}

TEST(Scorers, AndTheirGradientsAreThoseOfNaiveLoops) {
  constexpr int64_t kHeads = 3, kChannels = 5, kRows = kHeads * kChannels;
  for (const int64_t width : {1, 7, 70}) {
    const auto weight = values(kRows * width, 1);
    const auto att = values(2 * kRows, 2);
    const auto grad = values(2 * kHeads * width, 3);
    std::vector<float> expected(grad.size());
    std::vector<float> expected_weight(weight.size());
    std::vector<float> expected_att(att.size());
    for (int64_t a = 0; a < 2 * kRows; ++a) {
      for (int64_t column = 0; column < width; ++column) {
        const int64_t w = a % kRows * width + column, o = a / kChannels * width + column;
        expected[o] += att[a] * weight[w];
        expected_weight[w] += att[a] * grad[o];
        expected_att[a] += weight[w] * grad[o];
      }
    }
    std::vector<float> out(grad.size(), -1);
    std::vector<float> grad_weight(weight.size(), -1);
    std::vector<float> grad_att(att.size(), -1);
    const AttentionWeights in{weight.data(), att.data(), &att[kRows], kHeads, kChannels, width};
    scorers(Stream{}, {in, Dtype::kFloat32, out.data()});
    scorers_backward(Stream{}, {in, Dtype::kFloat32, grad.data(), grad_weight.data(),
                                grad_att.data(), &grad_att[kRows]});
    EXPECT_EQ(out, expected);
    EXPECT_EQ(grad_weight, expected_weight);
    EXPECT_EQ(grad_att, expected_att);
  }
}

}  // namespace
}  // namespace stoker::layers
