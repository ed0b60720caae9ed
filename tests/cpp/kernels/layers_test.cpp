// The CPU's kernels and the GPU's steps against naive loops, where sanitizers can see every access.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <vector>

#include "core/random.h"
#include "core/simd_widths.h"
#include "kernels/common/activation.h"
#include "kernels/common/aggregate.h"
#include "kernels/common/attention.h"
#include "kernels/cpu/sort_edges.h"
#include "kernels/values.h"

namespace stoker::layers {
namespace {

constexpr int64_t kSources = 23, kTargets = 17, kEdges = 90, kHeads = 3;
constexpr float kSlope = 0.2F;

void expect_near(const std::vector<float>& actual, const std::vector<float>& expected,
                 float tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) ASSERT_NEAR(actual[i], expected[i], tolerance) << i;
}

// Random edges with an isolated target, padding, and two sources out of range.
class Layers : public testing::TestWithParam<bool> {
 protected:
  Layers() {
    std::vector<int64_t> from(kEdges), to(kEdges), order(kEdges);
    bool keep[kEdges];
    for (int64_t edge = 0; edge < kEdges; ++edge) {
      from[edge] = Random(1).below(kSources, edge);
      to[edge] = Random(2).below(kTargets - 1, edge);
      keep[edge] = edge % 9 != 0;
    }
    sort_edges({from, to, keep, kSources, offsets_, sources_, targets_, order});
    sources_[3] = -1;
    sources_[40] = kSources;
  }

  template <class Op>
  void run(void (*on_cpu)(const Op&), void (*on_gpu)(const Stream&, const Op&), const Op& op) {
    GetParam() ? on_gpu(Stream{kHostDevice}, op) : on_cpu(op);
  }

  SortedEdges edges() const { return {offsets_.data(), sources_.data(), kTargets, kEdges}; }

  bool counts(int64_t edge) const {
    return targets_[edge] < kTargets && sources_[edge] >= 0 && sources_[edge] < kSources;
  }

  // For scores of each node as a source and as a target, then of the edges.
  std::vector<double> softmax(const std::vector<float>& scores) const {
    std::vector<double> result(kEdges * kHeads), totals((kTargets + 1) * kHeads, 1e-300);
    for (int64_t i = 0; i < kEdges * kHeads; ++i) {
      const int64_t edge = i / kHeads, head = i % kHeads;
      if (!counts(edge)) continue;
      const double score = double{scores[2 * sources_[edge] * kHeads + head]} +
                           scores[(2 * targets_[edge] + 1) * kHeads + head] +
                           scores[2 * kSources * kHeads + i];
      result[i] = std::exp(score > 0 ? score : kSlope * score);
      totals[targets_[edge] * kHeads + head] += result[i];
    }
    for (int64_t i = 0; i < kEdges * kHeads; ++i) {
      result[i] /= totals[targets_[i / kHeads] * kHeads + i % kHeads];
    }
    return result;
  }

  std::vector<int64_t> offsets_ = std::vector<int64_t>(kTargets + 1);
  std::vector<int64_t> sources_ = std::vector<int64_t>(kEdges);
  std::vector<int64_t> targets_ = std::vector<int64_t>(kEdges);
};

TEST_P(Layers, AggregationSharesAndSumsHeadsAtAnyWidthAndType) {
  at_each_simd_width([&] {
    const auto weights = values(kEdges * kHeads, 3);
    const auto check = [&]<class T>(T, Dtype dtype, int64_t width, int64_t in, int64_t out) {
      const auto x = values<T>(kSources * in * width, 4);
      std::vector<float> actual(kTargets * out * width, NAN), expected(actual.size());
      run(aggregate, aggregate,
          Aggregation{
              rows(x, dtype, kSources, in, width), edges(), weights.data(), kHeads, false,
              MutableRows{actual.data(), Dtype::kFloat32, kTargets, out, width, out * width}});
      for (int64_t i = 0; i < kEdges * kHeads * width; ++i) {
        const int64_t edge = i / width / kHeads, head = i / width % kHeads, column = i % width;
        if (!counts(edge)) continue;
        expected[(targets_[edge] * out + head % out) * width + column] +=
            weights[i / width] * float(x[(sources_[edge] * in + head % in) * width + column]);
      }
      EXPECT_EQ(actual, expected) << width << " columns, " << in << " heads to " << out;
    };
    for (const int64_t width : {0, 1, 5, 33, 300, 520}) {
      check(float{}, Dtype::kFloat32, width, kHeads, kHeads);
      check(Float16{}, Dtype::kFloat16, width, 1, kHeads);
      check(BFloat16{}, Dtype::kBFloat16, width, kHeads, 1);
    }
  });
}

TEST_P(Layers, EdgeProductsAreZeroForEdgesThatDoNotCount) {
  at_each_simd_width([&] {
    std::vector<int64_t> reversed(kSources);
    std::iota(reversed.rbegin(), reversed.rend(), 0);
    const auto check = [&]<class T>(T, Dtype dtype, int64_t width, int64_t heads, RowIds ids) {
      const auto x = values<T>(kSources * width, 5), y = values<T>(kTargets * heads * width, 6);
      std::vector<float> actual(kEdges * heads, NAN), expected(actual.size());
      run(edge_products, edge_products,
          EdgeProducts{rows(x, dtype, kSources, 1, width), rows(y, dtype, kTargets, heads, width),
                       sources_.data(), targets_.data(), kEdges, heads, actual.data(), ids});
      for (int64_t i = 0; i < kEdges * heads * width; ++i) {
        const int64_t edge = i / width / heads, head = i / width % heads, column = i % width;
        if (!counts(edge)) continue;
        const int64_t row = ids.data ? reversed[sources_[edge]] : sources_[edge];
        expected[i / width] += float(x[row * width + column]) *
                               float(y[(targets_[edge] * heads + head) * width + column]);
      }
      EXPECT_EQ(actual, expected) << width << " columns, " << heads << " heads";
    };
    for (const int64_t width : {0, 1, 37, 100, 136}) {
      check(float{}, Dtype::kFloat32, width, kHeads, {});
      check(Float16{}, Dtype::kFloat16, width, 1, {});
      check(BFloat16{}, Dtype::kBFloat16, width, 9, {reversed.data(), kSources});
    }
  });
}

TEST_P(Layers, AttentionIsASoftmaxAndItsGradientMatchesFiniteDifferences) {
  at_each_simd_width([&] {
    constexpr int64_t kOfEdges = 2 * kSources * kHeads;
    auto all = values(kOfEdges + kEdges * kHeads, 7);
    for (float& score : all) score += 1.0F / 64;  // Off leaky ReLU's corner.
    const Scores scores{edges(), all.data(), &all[kOfEdges], kSources, kHeads, kSlope};
    std::vector<float> coefficients(kEdges * kHeads, NAN);
    run(attention, attention, Attention{scores, coefficients.data()});
    const auto exact = softmax(all);
    expect_near(coefficients, {exact.begin(), exact.end()}, 1e-6F);

    const auto grad = values(kEdges * kHeads, 8);
    std::vector<float> actual(all.size(), NAN), expected(all.size());
    run(attention_backward, attention_backward,
        AttentionGradient{scores, coefficients.data(), grad.data(), actual.data(),
                          &actual[kOfEdges]});
    constexpr float kStep = 1.0F / (1 << 16);
    for (size_t i = 0; i < all.size(); ++i) {
      auto moved = all;
      moved[i] += kStep;
      const auto after = softmax(moved);
      for (size_t j = 0; j < grad.size(); ++j)
        expected[i] += grad[j] * (after[j] - exact[j]) / kStep;
    }
    expect_near(actual, expected, 1e-4F);
  });
}

TEST_P(Layers, ActivationScalesWhatItKeepsAndPassesItsGradient) {
  at_each_simd_width([&] {
    constexpr int64_t kRows = 40, kWidth = 37, kSeed = 5;
    const auto x = values(kRows * kWidth, 9), bias = values(kWidth, 10),
               grad = values(x.size(), 11);
    std::vector<float> out(x.size(), NAN), passed(x.size(), NAN);
    run(activate, activate,
        Activation{rows(x, Dtype::kFloat32, kRows, 1, kWidth), bias.data(), true, Dropout(0.5),
                   &kSeed, 0, out.data()});
    run(activate_backward, activate_backward,
        ActivationGradient{rows(grad, Dtype::kFloat32, kRows, 1, kWidth), out.data(), Dropout(0.5),
                           passed.data()});
    double positive = 0, kept = 0;
    for (size_t i = 0; i < x.size(); ++i) {
      const float rectified = std::max(0.0F, x[i] + bias[i % kWidth]);
      ASSERT_TRUE(out[i] == 0 || out[i] == 2 * rectified) << i;
      ASSERT_EQ(passed[i], out[i] == 0 ? 0 : 2 * grad[i]) << i;
      positive += rectified > 0;
      kept += out[i] > 0;
    }
    EXPECT_NEAR(kept / positive, 0.5, 0.06);
  });
}

// Bit for bit, so that a seed's mask does not depend on the device.
TEST(Activation, IsTheSameOnBothDevicesAtAnyWidthTypeAndAlignment) {
  constexpr int64_t kRows = 19, kSeed = 5;
  const auto check = [&]<class T>(T, Dtype dtype, int64_t width, int64_t skipped) {
    const int64_t count = kRows * width;
    const auto x = values<T>(count, 1), grad = values<T>(count, 2);
    const auto bias = values(width, 3);
    const auto compute = [&](const auto&... stream) {
      std::vector<T> out(skipped + count, T(7)), passed = out;
      activate(stream..., Activation{rows(x, dtype, kRows, 1, width), bias.data(), true,
                                     Dropout(0.3), &kSeed, 11, &out[skipped]});
      activate_backward(stream...,
                        ActivationGradient{rows(grad, dtype, kRows, 1, width), &out[skipped],
                                           Dropout(0.3), &passed[skipped]});
      return std::pair(std::vector<float>(out.begin(), out.end()),
                       std::vector<float>(passed.begin(), passed.end()));
    };
    EXPECT_EQ(compute(Stream{}), compute()) << width << " columns after " << skipped;
  };
  for (const int64_t width : {1, 47, 100, 256, 1032}) {
    for (const int64_t skipped : {0, 1}) {
      check(float{}, Dtype::kFloat32, width, skipped);
      check(Float16{}, Dtype::kFloat16, width, skipped);
      check(BFloat16{}, Dtype::kBFloat16, width, skipped);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Layers, testing::Bool(),
                         [](const auto& test) { return test.param ? "GpuSteps" : "Cpu"; });

}  // namespace
}  // namespace stoker::layers
