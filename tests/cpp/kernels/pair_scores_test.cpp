// GATv2's scores and their gradient against naive loops, where sanitizers can see every access.
#include "kernels/common/pair_scores.h"

#include <gtest/gtest.h>

#include <vector>

#include "kernels/values.h"

namespace stoker::layers {
namespace {

constexpr int64_t kSources = 9, kTargets = 3, kHeads = 2;
constexpr float kSlope = 0.5F;

// Target 0 is a hub and target 1 has no edge. Some sources are absent, and the last edge is
// padding.
class PairScoresThreads : public testing::TestWithParam<int64_t> {
 protected:
  PairScoresThreads() {
    for (int64_t edge = 0; edge <= offsets_.back(); ++edge) {
      sources_.push_back(edge % (kSources + 1));
      targets_.push_back(edge < offsets_[1] ? 0 : edge < offsets_.back() ? 2 : kTargets);
    }
  }

  Pairs pairs() const {
    return {rows(x_, Dtype::kFloat32, kSources, kHeads, width_),
            rows(y_, Dtype::kFloat32, kTargets, kHeads, width_), att_.data(), kSlope};
  }

  // Calls `body(index of the score, index into y, column, the sum of the ends, its gain)`.
  template <class Body>
  void for_each_term(const Body& body) const {
    for (int64_t edge = 0; edge < offsets_.back(); ++edge) {
      for (int64_t column = 0; column < stride_ && sources_[edge] < kSources; ++column) {
        const int64_t at = targets_[edge] * stride_ + column;
        const float sum = x_[sources_[edge] * stride_ + column] + y_[at];
        body(edge * kHeads + column / width_, at, column, sum, sum > 0 ? 1 : kSlope);
      }
    }
  }

  const int64_t width_ = GetParam();
  const int64_t stride_ = kHeads * width_;
  const std::vector<float> x_ = values(kSources * stride_, 1);
  const std::vector<float> y_ = values(kTargets * stride_, 2);
  const std::vector<float> att_ = values(stride_, 3);
  const std::vector<int64_t> offsets_{0, 520, 520, 527};
  std::vector<int64_t> sources_;
  std::vector<int64_t> targets_;
};

TEST_P(PairScoresThreads, Forward) {
  std::vector<float> expected(sources_.size() * kHeads);
  for_each_term([&](int64_t score, int64_t /*at*/, int64_t column, float sum, float gain) {
    expected[score] += att_[column] * sum * gain;
  });
  for (const bool on_gpu : {false, true}) {
    std::vector<float> out(expected.size(), -1);
    const PairScores op{pairs(), sources_.data(), targets_.data(), std::ssize(sources_),
                        out.data()};
    on_gpu ? pair_scores(Stream{}, op) : pair_scores(op);
    EXPECT_EQ(out, expected);
  }
}

TEST_P(PairScoresThreads, Backward) {
  const auto grad = values(std::ssize(sources_) * kHeads, 4);
  std::vector<float> expected_y(y_.size());
  std::vector<float> expected_att(y_.size());
  for_each_term([&](int64_t score, int64_t at, int64_t column, float sum, float gain) {
    expected_y[at] += grad[score] * gain * att_[column];
    expected_att[at] += grad[score] * gain * sum;
  });
  for (const bool on_gpu : {false, true}) {
    std::vector<float> grad_y(y_.size(), -1);
    std::vector<float> grad_att(y_.size(), -1);
    const PairGradient op{pairs(),
                          {offsets_.data(), sources_.data(), kTargets, std::ssize(sources_)},
                          grad.data(),
                          grad_y.data(),
                          grad_att.data()};
    on_gpu ? pair_scores_backward(Stream{}, op) : pair_scores_backward(op);
    EXPECT_EQ(grad_y, expected_y);
    EXPECT_EQ(grad_att, expected_att);
  }
}

INSTANTIATE_TEST_SUITE_P(Widths, PairScoresThreads, testing::Values(1, 8, 21));

}  // namespace
}  // namespace stoker::layers
