// The CPU's products against naive loops. The values are small enough for every sum to be exact,
// and the sizes leave part of a tile, a panel, a vector and a word over.
#include "kernels/cpu/dense.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <vector>

#include "core/simd_widths.h"
#include "kernels/values.h"

namespace stoker::layers {
namespace {

struct Sizes {
  int64_t rows, heads, in, out;
};

// Calls `test(T, dtype, sizes)` for each type that the kernels multiply, at each SIMD width.
template <class Test>
void for_each_case(const Test& test) {
  at_each_simd_width([&] {
    for (const Sizes sizes : {Sizes{1, 1, 1, 1},
                              {301, 3, 5, 3},
                              {131, 1, 117, 87},
                              {1030, 2, 18, 16},
                              {7, 1, 1031, 5},
                              {7, 1, 5, 1031}}) {
      SCOPED_TRACE(sizes.rows);
      test(float{}, Dtype::kFloat32, sizes);
      if (has_products(Dtype::kBFloat16)) test(BFloat16{}, Dtype::kBFloat16, sizes);
    }
  });
}

template <class T>
void expect_rounded(const std::vector<T>& actual, const std::vector<float>& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i)
    ASSERT_EQ(float(actual[i]), float(T(expected[i]))) << i;
}

// Calls `body` with the positions in x, the weight and the output of each term of a layer.
template <class Body>
void for_each_term(Sizes n, const Body& body) {
  for (int64_t at = 0; at < n.rows * n.heads * n.out; ++at) {
    for (int64_t k = 0; k < n.in; ++k)
      body(at / n.out * n.in + k, at % (n.heads * n.out) * n.in + k, at);
  }
}

TEST(Dense, LinearMultipliesEachHeadAndActivates) {
  for_each_case([]<class T>(T, Dtype dtype, Sizes n) {
    const int64_t columns = n.heads * n.out, seed = 7;
    const auto x = values<T>(n.rows * n.heads * n.in, 1), weight = values<T>(columns * n.in, 2);
    const auto bias = values(columns, 3);
    std::vector<T> actual(n.rows * columns, T(NAN));
    const Activation end{rows(actual, dtype, n.rows, 1, columns),
                         bias.data(),
                         true,
                         Dropout(0.5),
                         &seed,
                         0,
                         actual.data()};
    linear({rows(x, dtype, n.rows, n.heads, n.in), weight.data(), end});
    std::vector<float> expected(actual.size());
    for_each_term(n, [&](int64_t i, int64_t w, int64_t at) {
      expected[at] += float(x[i]) * float(weight[w]);
    });
    for (int64_t at = 0; at < n.rows * columns; ++at) {
      expected[at] = std::max(0.0F, expected[at] + bias[at % columns]) *
                     end.dropout.factor(end.row_key(at / columns), at % columns);
    }
    expect_rounded(actual, expected);
  });
}

TEST(Dense, GradientsSumOnlyWhatPasses) {
  for_each_case([]<class T>(T, Dtype dtype, Sizes n) {
    const int64_t columns = n.heads * n.out;
    const auto x = values<T>(n.rows * n.heads * n.in, 1), weight = values<T>(columns * n.in, 2);
    const auto output = values<T>(n.rows * columns, 3), grad = values<T>(n.rows * columns, 4);
    for (const T* const gate : {output.data(), static_cast<const T*>(nullptr)}) {
      std::vector<T> of_x(x.size(), T(NAN));
      std::vector<float> of_weight(weight.size()), of_bias(columns), expected_x(x.size());
      auto expected_weight = of_weight, expected_bias = of_bias;
      input_gradient({{rows(grad, dtype, n.rows, 1, columns), gate, Dropout(0.5), nullptr},
                      weight.data(),
                      {of_x.data(), dtype, n.rows, n.heads, n.in, n.heads * n.in}});
      weight_gradient({rows(x, dtype, n.rows, n.heads, n.in), gate, grad.data(), n.out,
                       Dropout(0.5), of_weight.data(), of_bias.data()});
      for_each_term(n, [&](int64_t i, int64_t w, int64_t at) {
        const float factor = gate == nullptr ? 1.0F : float(gate[at]) > 0 ? 2.0F : 0.0F;
        const float passed = factor * float(grad[at]);
        expected_x[i] += passed * float(weight[w]);
        expected_weight[w] += passed * float(x[i]);
        if (w % n.in == 0) expected_bias[w / n.in] += passed;
      });
      expect_rounded(of_x, expected_x);
      EXPECT_EQ(of_weight, expected_weight);
      EXPECT_EQ(of_bias, expected_bias);
    }
  });
}

TEST(Dense, FirstLayerMultipliesTheAggregatedOrKnownRows) {
  for_each_case([]<class T>(T, Dtype dtype, Sizes n) {
    n.heads = 1;
    const auto x = values(n.rows * n.in, 1), known = values(2 * n.in, 3);
    const auto weight = values<T>(n.out * n.in, 2);
    std::vector<int64_t> offsets(n.rows + 1), sources(n.rows), known_ids(n.rows);
    std::iota(offsets.begin(), offsets.end(), 0);
    std::iota(sources.rbegin(), sources.rend(), 0);
    for (int64_t row = 0; row < n.rows; ++row) known_ids[row] = row % 3 - 1;
    std::vector<T> sums(x.size()), actual(n.rows * n.out, T(NAN));
    Aggregation reversal{rows(x, Dtype::kFloat32, n.rows, 1, n.in),
                         {offsets.data(), sources.data(), n.rows, n.rows},
                         nullptr,
                         1,
                         false,
                         {sums.data(), dtype, n.rows, 1, n.in, n.in}};
    reversal.known = {known.data(), 2, {known_ids.data(), n.rows}};
    first_layer({reversal,
                 weight.data(),
                 {rows(actual, dtype, n.rows, 1, n.out), nullptr, false, Dropout(0), nullptr, 0,
                  actual.data()}});
    std::vector<float> expected(actual.size());
    for_each_term(n, [&](int64_t i, int64_t w, int64_t at) {
      const int64_t row = i / n.in, k = i % n.in, id = known_ids[row];
      expected[at] +=
          (id < 0 ? x[sources[row] * n.in + k] : known[id * n.in + k]) * float(weight[w]);
    });
    expect_rounded(actual, expected);
  });
}

}  // namespace
}  // namespace stoker::layers
