// Row j of the weight's gradient is the sum of x's rows, each times its gradient in column j. For a
// tile of rows, a word per column marks those that pass, and a panel of x stays in the L1 cache
// while every column sums its own rows of it in registers.
#include <bit>
#include <cstring>

#include "kernels/cpu/dense.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/ranges.h"

namespace stoker::layers {
namespace {

constexpr int64_t kTile = 64;          // The bits of a word.
constexpr int64_t kPanelFloats = 104;  // So that a tile of them leaves room in 32 KiB.
constexpr int64_t kMostVectors = 13;   // As many sums as AVX2 has registers for.
constexpr int64_t kFetchesPerColumn = 6;

// One thread's sums over its rows.
template <class Vector>
class Sums {
 public:
  explicit Sums(const WeightGradient& op)
      : op_(op),
        grad_(static_cast<const float*>(op.grad)),
        output_(static_cast<const float*>(op.output)),
        columns_(op.x.heads * op.out_width),
        pitch_(round_up(columns_, 32) + 16),
        vectors_(ceil_div(op.x.width, Vector::kLanes)),
        panel_vectors_(ceil_div(vectors_, ceil_div(vectors_, kPanelVectors))),
        passed_(kTile * pitch_),
        masks_(2 * columns_),
        panel_(kTile * panel_vectors_),
        weight_(columns_ * vectors_),
        bias_(columns_) {}

  void add_rows(int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kTile) {
      const int64_t count = std::min(kTile, end - first);
      read_gradient(first, count);
      list_lines(first + count, std::min(kTile, end - first - count));
      for (int64_t head = 0; head < op_.x.heads; ++head) {
        for (int64_t start = 0; start < vectors_; start += panel_vectors_) {
          with_constant<kPanelVectors>(std::min(panel_vectors_, vectors_ - start), [&](auto size) {
            read_panel<size()>(first, count, head, start);
            add_panel<size()>(head, start);
          });
        }
      }
    }
  }

  void add_to_result() const {
    for (int64_t column = 0; column < columns_; ++column) {
      op_.grad_bias[column] += bias_[column];
      for (int64_t start = 0; start < vectors_; start += panel_vectors_) {
        const int64_t size = std::min(panel_vectors_, vectors_ - start);
        const auto* const sums =
            reinterpret_cast<const float*>(&weight_[start * columns_ + column * size]);
        const int64_t first = start * Vector::kLanes;
        for (int64_t i = 0; i < std::min(size * Vector::kLanes, op_.x.width - first); ++i) {
          op_.grad_weight[column * op_.x.width + first + i] += sums[i];
        }
      }
    }
  }

 private:
  static constexpr int64_t kPanelVectors =
      std::min(kMostVectors, ceil_div(kPanelFloats, Vector::kLanes));

  const float* x(int64_t row, int64_t head) const {
    return static_cast<const float*>(op_.x.data) + op_.x.start(row, head);
  }

  void read_gradient(int64_t first, int64_t count) {
    const int64_t columns = columns_;
    const float scale = op_.dropout.scale();
    std::fill(masks_.begin(), masks_.end(), 0);
    for (int64_t row = 0; row < count; ++row) {
      const float* const grad = grad_ + (first + row) * columns;
      const float* const output = output_ + (first + row) * columns;
      float *const passed = &passed_[row * pitch_], *const bias = bias_.data();
      uint32_t* const masks = &masks_[row / 32 * columns];
      const uint32_t bit = 1U << (row % 32);
#pragma omp simd
      for (int64_t i = 0; i < columns; ++i) {
        const bool stopped = output[i] <= 0;
        bias[i] += passed[i] = zero_if(stopped, grad[i] * scale);
        masks[i] |= detail::select(stopped, 0, bit);
      }
    }
  }

  void list_lines(int64_t first, int64_t count) {
    lookahead_.clear();
    lookahead_.add(grad_ + first * columns_, count * columns_);
    lookahead_.add(output_ + first * columns_, count * columns_);
    lookahead_.add(x(first, 0), count * op_.x.stride);
  }

  // Lanes past the end of a row keep old values, whose sums are never read.
  template <int64_t kSize>
  void read_panel(int64_t first, int64_t count, int64_t head, int64_t start) {
    const int64_t skipped = start * Vector::kLanes;
    const int64_t floats = std::min(kSize * Vector::kLanes, op_.x.width - skipped);
    for (int64_t row = 0; row < count; ++row) {
      std::memcpy(&panel_[row * kSize], x(first + row, head) + skipped, floats * sizeof(float));
    }
  }

  template <int64_t kSize>
  void add_panel(int64_t head, int64_t start) {
    const Vector* const panel = panel_.data();
    const int64_t pitch = pitch_;
    for (int64_t column = head * op_.out_width; column < (head + 1) * op_.out_width; ++column) {
      for (int64_t i = 0; i < kFetchesPerColumn; ++i) lookahead_.fetch();
      const float* const passed = &passed_[column];
      typename Vector::Lanes sums[kSize] = {};
      uint64_t rows = masks_[column] | uint64_t{masks_[columns_ + column]} << 32;
      for (; rows != 0; rows &= rows - 1) {
        const int64_t row = std::countr_zero(rows);
        for (int64_t v = 0; v < kSize; ++v)
          sums[v] += passed[row * pitch] * panel[row * kSize + v].lanes;
      }
      Vector* const totals = &weight_[start * columns_ + column * kSize];
      for (int64_t v = 0; v < kSize; ++v) totals[v].lanes += sums[v];
    }
  }

  const WeightGradient op_;
  const float* const grad_;
  const float* const output_;
  const int64_t columns_;
  const int64_t
      pitch_;  // Of `passed_`: an odd number of lines, so that a column uses every cache set.
  const int64_t vectors_;
  const int64_t panel_vectors_;
  std::vector<float> passed_;
  std::vector<uint32_t> masks_;  // The low halves of the words, and then the high ones.
  std::vector<Vector> panel_;
  std::vector<Vector> weight_;  // Panel by panel.
  std::vector<float> bias_;
  Lookahead lookahead_;
};

}  // namespace

void sparse_weight_gradient(const WeightGradient& op) {
  for_parts(op.x.count, kTile, [&](int64_t begin, int64_t end, const auto& in_turn) {
    simd::widest([&]<class Vector>(std::type_identity<Vector>) {
      Sums<Vector> sums(op);
      sums.add_rows(begin, end);
      in_turn([&] { sums.add_to_result(); });
    });
  });
}

}  // namespace stoker::layers
