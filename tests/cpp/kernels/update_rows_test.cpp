#include "kernels/common/update_rows.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/random.h"
#include "core/simd_widths.h"

namespace stoker {
namespace {

constexpr int64_t kRows = 50;
constexpr int64_t kWidth = 33;
constexpr int64_t kCount = 4000;

// Gradients are small whole numbers, so their sums are exact. Rows -1 and kRows must be ignored.
struct Step {
  Step() {
    const Random random(1);
    for (int64_t i = 0; i < kCount; ++i) rows[i] = random.below(kRows + 2, i) - 1;
    std::erase(rows, 7);
    rows.resize(kCount, 8);
    std::ranges::sort(rows);
    std::iota(order.rbegin(), order.rend(), 0);
    for (size_t i = 0; i < gradients.size(); ++i) {
      gradients[i] = static_cast<float>(random.below(9, kCount + i) - 4);
    }
  }

  RowUpdate adam() {
    return {.rule = UpdateRule::kAdam,
            .rate = 0.5F,
            .weight_decay = 0,
            .epsilon = 1,
            .mean_gain = 0.5F,
            .square_gain = 0.25F,
            .num_rows = kRows,
            .width = kWidth,
            .weights = weights.data(),
            .squares = squares.data(),
            .means = means.data(),
            .count = kCount,
            .rows = rows.data(),
            .order = order.data(),
            .gradients = gradients.data()};
  }

  void expect_one_update_per_row() const {
    std::vector<float> sums(kRows * kWidth);
    for (int64_t i = 0; i < kCount; ++i) {
      for (int64_t j = 0; in_range(rows[i], kRows) && j < kWidth; ++j) {
        sums[rows[i] * kWidth + j] += gradients[order[i] * kWidth + j];
      }
    }
    for (size_t i = 0; i < sums.size(); ++i) {
      ASSERT_FLOAT_EQ(weights[i], -sums[i] / 4 / (std::abs(sums[i]) / 2 + 1)) << i;
    }
  }

  std::vector<int64_t> rows = std::vector<int64_t>(kCount);
  std::vector<int64_t> order = rows;
  std::vector<float> gradients = std::vector<float>(kCount * kWidth);
  std::vector<float> weights = std::vector<float>(kRows * kWidth);
  std::vector<float> squares = weights;
  std::vector<float> means = weights;
};

TEST(UpdateRows, TheCpuSumsRepeatsAndSkipsBadRows) {
  at_each_simd_width([&] {
    Step step;
    update_rows(step.adam());
    step.expect_one_update_per_row();
  });
}

TEST(UpdateRowsThreads, TheGpusStepsDoTheSame) {
  Step step;
  update_rows(Stream{}, step.adam());
  step.expect_one_update_per_row();
}

}  // namespace
}  // namespace stoker
