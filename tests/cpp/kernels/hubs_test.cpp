// The GPU's kernels at degrees on both sides of a group's size and of a hub's, against naive loops.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/common/aggregate.h"
#include "kernels/common/attention.h"
#include "kernels/cuda/targets.cuh"
#include "kernels/values.h"

namespace stoker::layers {
namespace {

constexpr int64_t kNodes = 40;

// How many heads the input, the weights (0 for none) and the result have.
struct Heads {
  int64_t in;
  int64_t weights;
  int64_t out;
  bool with_roots = false;

  int64_t count() const { return std::max(in, weights); }
};

class HubsThreads : public testing::Test {
 protected:
  // The first hub starts on a probe and ends on the next. Several meet more than one.
  HubsThreads() {
    for (const int64_t degree :
         std::initializer_list<int64_t>{kHubDegree, 0, 1, 5, 32, 33, kHubDegree - 1, 0,
                                        kHubDegree + 1, 3, 2 * kHubDegree, 0}) {
      targets_.resize(targets_.size() + degree, num_targets());
      offsets_.push_back(std::ssize(targets_));
    }
    for (int64_t edge = 0; edge < offsets_.back() + 9; ++edge) {  // With padding.
      sources_.push_back(Random(1).below(kNodes + 2, edge) - 1);
    }
  }

  int64_t num_targets() const { return std::ssize(offsets_) - 1; }
  int64_t num_edges() const { return std::ssize(sources_); }
  SortedEdges edges() const {
    return {offsets_.data(), sources_.data(), num_targets(), num_edges()};
  }

  // Calls `body(node, its head, target, its head, factor)` for each term of an aggregation.
  void for_each_term(Heads heads, const std::vector<float>& weights, bool mean,
                     const std::function<void(int64_t, int64_t, int64_t, int64_t, double)>& body) {
    for (int64_t edge = 0; edge < offsets_.back(); ++edge) {
      const int64_t target = targets_[edge];
      const double degree = mean ? offsets_[target + 1] - offsets_[target] : 1;
      for (int64_t head = 0; head < heads.count() && in_range(sources_[edge], kNodes); ++head) {
        const double weight = weights.empty() ? 1 : weights[edge * heads.weights + head];
        body(sources_[edge], head % heads.in, target, head % heads.out, weight / degree);
      }
    }
    for (int64_t target = 0; heads.with_roots && target < num_targets(); ++target) {
      body(target, 0, target, heads.out, 1);
    }
  }

  template <class T>
  static void expect_near(const std::vector<T>& actual, const std::vector<double>& expected,
                          double error = 0) {
    for (size_t i = 0; i < actual.size(); ++i) {
      ASSERT_NEAR(float(actual[i]), expected[i], 1e-5 + error * std::abs(expected[i])) << i;
    }
  }

  template <class T, class Out>
  void check_aggregation(Dtype dtype, Dtype out_dtype, int64_t width, Heads heads, bool mean) {
    SCOPED_TRACE(concat(width, " columns, ", heads.in, " heads to ", heads.out));
    std::vector<int64_t> ids(kNodes);
    std::iota(ids.rbegin(), ids.rend(), 0);
    ids[2] = kNodes;  // A node without a row.
    const auto x = values<T>(kNodes * heads.in * width, 2);
    const auto weights = values(num_edges() * heads.weights, 3);
    const int64_t stride = (heads.out + heads.with_roots) * width;
    std::vector<double> expected(num_targets() * stride);
    for_each_term(heads, weights, mean,
                  [&](auto node, auto in, auto target, auto out, auto factor) {
                    for (int64_t i = 0; i < width && node != 2; ++i) {
                      expected[target * stride + out * width + i] +=
                          factor * float(x[(ids[node] * heads.in + in) * width + i]);
                    }
                  });
    std::vector<Out> actual(expected.size(), Out(NAN));
    const Aggregation op{.x = rows(x, dtype, kNodes, heads.in, width),
                         .edges = edges(),
                         .weights = weights.empty() ? nullptr : weights.data(),
                         .heads = heads.count(),
                         .mean = mean,
                         .out = {actual.data(), out_dtype, num_targets(), heads.out, width, stride},
                         .ids = {ids.data(), kNodes},
                         .with_roots = heads.with_roots};
    on_gpu_ ? aggregate(Stream{}, op) : aggregate(op);
    expect_near(actual, expected, out_dtype == Dtype::kFloat32 ? 1e-6 : 1.0 / 256);
  }

  template <class T>
  void check_scatter(Dtype dtype, int64_t width, Heads heads, bool mean) {
    SCOPED_TRACE(concat(width, " columns, ", heads.in, " heads to ", heads.out));
    const int64_t stride = (heads.out + heads.with_roots) * width;
    const auto grad = values<T>(num_targets() * stride, 4);
    const auto weights = values(num_edges() * heads.weights, 3);
    std::vector<double> expected(kNodes * heads.in * width);
    for_each_term(heads, weights, mean,
                  [&](auto node, auto in, auto target, auto out, auto factor) {
                    for (int64_t i = 0; i < width; ++i) {
                      expected[(node * heads.in + in) * width + i] +=
                          factor * float(grad[target * stride + out * width + i]);
                    }
                  });
    std::vector<float> actual(expected.size(), NAN);
    scatter(Stream{},
            {.grad = {grad.data(), dtype, num_targets(), heads.out, width, stride},
             .edges = edges(),
             .weights = weights.empty() ? nullptr : weights.data(),
             .heads = heads.count(),
             .mean = mean,
             .with_roots = heads.with_roots,
             .out = {actual.data(), Dtype::kFloat32, kNodes, heads.in, width, heads.in * width}});
    expect_near(actual, expected, 1e-5);
  }

  bool on_gpu_ = true;
  std::vector<int64_t> offsets_{0};
  std::vector<int64_t> sources_;
  std::vector<int64_t> targets_;
};

TEST_F(HubsThreads, AggregationReadsThroughIdsAndCopiesRoots) {
  for (const int64_t width : {3, 20, 40, 132}) {
    check_aggregation<float, BFloat16>(Dtype::kFloat32, Dtype::kBFloat16, width, {1, 0, 1, true},
                                       true);
    check_aggregation<BFloat16, float>(Dtype::kBFloat16, Dtype::kFloat32, width, {1, 2, 2, true},
                                       false);
  }
}

// Under another name, as TSan cannot follow OpenMP.
using HubsOnCpu = HubsThreads;

TEST_F(HubsOnCpu, AggregationReadsThroughIdsAndCopiesRoots) {
  on_gpu_ = false;
  check_aggregation<float, BFloat16>(Dtype::kFloat32, Dtype::kBFloat16, 132, {1, 0, 1, true}, true);
  check_aggregation<BFloat16, float>(Dtype::kBFloat16, Dtype::kFloat32, 3, {1, 2, 2, true}, false);
}

TEST_F(HubsThreads, AggregationSharesKeepsAndSumsHeads) {
  for (const Heads heads : {Heads{1, 4, 4}, Heads{1, 8, 8}, Heads{3, 3, 3}, Heads{2, 2, 1}}) {
    check_aggregation<float, float>(Dtype::kFloat32, Dtype::kFloat32, 20, heads, false);
    check_aggregation<Float16, Float16>(Dtype::kFloat16, Dtype::kFloat16, 8, heads, true);
  }
}

TEST_F(HubsThreads, ScatterIsTheTransposeOfAggregation) {
  for (const int64_t width : {0, 1, 20, 131}) {
    check_scatter<BFloat16>(Dtype::kBFloat16, width, {1, 0, 1, true}, true);
  }
  for (const Heads heads : {Heads{1, 4, 4}, Heads{3, 3, 3}, Heads{2, 2, 1}, Heads{2, 0, 2}}) {
    check_scatter<float>(Dtype::kFloat32, 33, heads, false);
    check_scatter<Float16>(Dtype::kFloat16, 8, heads, true);
  }
}

// The CPU's kernels are the oracle here, and have their own in layers_test.cpp.
TEST_F(HubsThreads, AttentionAndItsGradientMatchTheCpu) {
  constexpr int64_t kHeads = 3;
  const int64_t per_edge = num_edges() * kHeads;
  const auto of_nodes = values(2 * kNodes * kHeads, 5);
  auto of_edges = values(per_edge, 7);
  for (float& score : of_edges)
    score += 100;  // Too large for exp(), unless the largest goes first.
  const auto grad = values(per_edge, 8);
  const Scores scores{edges(), of_nodes.data(), of_edges.data(), kNodes, kHeads, 0.2F};
  const auto compute = [&](const auto&... stream) {
    std::vector<float> all(2 * per_edge + of_nodes.size(), NAN);
    attention(stream..., Attention{scores, all.data()});
    attention_backward(stream..., AttentionGradient{scores, all.data(), grad.data(),
                                                    &all[2 * per_edge], &all[per_edge]});
    return all;
  };
  const auto expected = compute(), actual = compute(Stream{});
  expect_near(actual, {expected.begin(), expected.end()});

  std::vector<float> of_targets_only(of_nodes.size(), NAN);
  attention_backward(Stream{},
                     {scores, actual.data(), grad.data(), of_targets_only.data(), nullptr, false});
  for (int64_t i = 0; i < std::ssize(of_nodes); ++i) {
    ASSERT_EQ(of_targets_only[i], i / kHeads % 2 == 1 ? actual[2 * per_edge + i] : 0) << i;
  }
}

// Enough edges for several blocks of probes.
TEST_F(HubsThreads, EveryTargetIsSummedOnceWhereverItsEdgesLie) {
  for (int64_t i = 0; i < 60; ++i) {
    offsets_.push_back(offsets_.back() + kHubDegree - 2 +
                       Random(9).below(4, i) * (i % 7 == 0 ? 300 : 1));
  }
  sources_.assign(offsets_.back() + 3 * kHubDegree, 0);
  const std::vector<float> ones(num_targets(), 1);
  float sum = 0;
  scatter(Stream{}, {rows(ones, Dtype::kFloat32, num_targets(), 1, 1),
                     edges(),
                     nullptr,
                     1,
                     false,
                     false,
                     {&sum, Dtype::kFloat32, 1, 1, 1, 1}});
  EXPECT_EQ(sum, offsets_.back());
}

}  // namespace
}  // namespace stoker::layers
