// The inner loops of the CPU's matrix products. Sums are float32. Operands are words of 32 bits: a
// float, or two bfloat16s that are neighbours along the sum.
#pragma once

#include <any>
#include <mutex>
#include <vector>

#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/simd.h"

namespace stoker::layers {

template <class T>
inline constexpr int64_t kPerWord = sizeof(float) / sizeof(T);

// The sums of so many rows and vectors, with their operands, fill the registers.
inline constexpr int64_t kBlockRows = 6;
inline constexpr int64_t kProductTile = 4 * kBlockRows;
template <class Vector>
inline constexpr int64_t kBlockVectors = Vector::kRegisters / 8;

// A product's left operand, with the bytes from one row to the next and from one word to the next.
struct Left {
  const void* data;
  int64_t rows;
  int64_t row_bytes;
  int64_t step_bytes;
  bool half_word = false;  // Whether each row ends in the middle of its last word.
};

// A product's right operand, in the order that it is read: panels of columns, padded with zeros.
template <class Vector>
class Panels {
 public:
  Panels(int64_t steps, int64_t columns)
      : steps_(steps), vectors_(ceil_div(columns, Vector::kLanes)), words_(steps * vectors_) {}

  // Of a matrix whose value (k, column) is at `k * down + column * across`.
  template <class T>
  static Panels of(const T* matrix, int64_t depth, int64_t columns, int64_t down, int64_t across) {
    Panels panels(ceil_div(depth, kPerWord<T>), columns);
    for (int64_t first = 0; first < columns; first += Vector::kLanes) {
      const int64_t count = std::min(Vector::kLanes, columns - first);
      for (int64_t k = 0; k < depth; ++k) {
        auto* const to =
            reinterpret_cast<char*>(&panels.at(k / kPerWord<T>, first / Vector::kLanes));
        for (int64_t i = 0; i < count; ++i) {
          std::memcpy(to + i * sizeof(float) + k % kPerWord<T> * sizeof(T),
                      matrix + k * down + (first + i) * across, sizeof(T));
        }
      }
    }
    return panels;
  }

  Vector& at(int64_t step, int64_t vector) {
    const int64_t first = vector / kPanel * kPanel;
    return words_[first * steps_ + step * std::min(kPanel, vectors_ - first) + vector - first];
  }

  // The columns with their padding.
  int64_t width() const { return vectors_ * Vector::kLanes; }

  // The turns of the inner loop for so many rows, over which a `Lookahead` can be spread.
  int64_t turns(int64_t rows) const {
    return ceil_div(rows, kBlockRows) * ceil_div(vectors_, kPanel) * steps_;
  }

  // Writes, or adds to, `width()` floats of each row of `out`, up to a multiple of `kBlockRows`.
  void multiply(const Left left, bool adding, float* out, int64_t stride,
                Lookahead& lookahead) const {
    for (int64_t step = 0; step < steps_; step += kMostSteps) {
      const int64_t steps = std::min(kMostSteps, steps_ - step);
      const Left part{static_cast<const char*>(left.data) + step * left.step_bytes, left.rows,
                      left.row_bytes, left.step_bytes, left.half_word && step + steps == steps_};
      for (int64_t first = 0; first < vectors_; first += kPanel) {
        with_constant<kPanel>(std::min(kPanel, vectors_ - first), [&](auto size) {
          for (int64_t row = 0; row < left.rows; row += kBlockRows) {
            multiply_block<size()>(part, row, steps, words_.data() + first * steps_ + step * size(),
                                   adding || step > 0, out + row * stride + first * Vector::kLanes,
                                   stride, lookahead);
          }
        });
      }
    }
  }

 private:
  static constexpr int64_t kPanel = kBlockVectors<Vector>;
  static constexpr int64_t kMostSteps = 512;  // So that a panel stays in the L2 cache.

  template <int64_t kSize>
  void multiply_block(const Left& left, int64_t first, int64_t steps, const Vector* panel,
                      bool adding, float* out, int64_t stride, Lookahead& lookahead) const {
    const char* rows[kBlockRows];  // A short block repeats its last row.
    for (int64_t i = 0; i < kBlockRows; ++i) {
      rows[i] =
          static_cast<const char*>(left.data) + std::min(first + i, left.rows - 1) * left.row_bytes;
    }
    Vector sums[kBlockRows][kSize] = {};
    const auto add = [&](int64_t offset, size_t bytes) {
#pragma GCC unroll 6
      for (int i = 0; i < kBlockRows; ++i) {
        float word = 0;
        std::memcpy(&word, rows[i] + offset, bytes);
#pragma GCC unroll 4
        for (int v = 0; v < kSize; ++v) sums[i][v].add_product(word, panel[v]);
      }
      panel += kSize;
    };
    Lookahead::Pace pace = lookahead.pace();
    const int64_t step = left.step_bytes, end = (steps - left.half_word) * step;
    for (int64_t offset = 0; offset != end; offset += step) {
      pace.step();
      add(offset, sizeof(float));
    }
    if (left.half_word) add(end, sizeof(float) / 2);
    lookahead.resume_after(pace);

#pragma GCC unroll 6
    for (int i = 0; i < kBlockRows; ++i) {
#pragma GCC unroll 4
      for (int v = 0; v < kSize; ++v) {
        float* const to = out + i * stride + v * Vector::kLanes;
        if (adding) sums[i][v].lanes += Vector::load(to).lanes;
        sums[i][v].store(to);
      }
    }
  }

  int64_t steps_;
  int64_t vectors_;
  std::vector<Vector> words_;
};

// A layer's weight, [heads, out_width, in_width], or with the last two the other way round if
// `transposed`. The first thread that needs its panels makes them for all.
class Weight {
 public:
  Weight(const void* data, int64_t heads, int64_t out_width, int64_t in_width, bool transposed)
      : out_width(out_width),
        in_width(in_width),
        data_(data),
        heads_(heads),
        transposed_(transposed) {}

  template <class T, class Vector>
  const std::vector<Panels<Vector>>& by_head() {
    std::call_once(made_, [this] {
      auto& panels = panels_.emplace<std::vector<Panels<Vector>>>();
      for (int64_t head = 0; head < heads_; ++head) {
        panels.push_back(
            Panels<Vector>::of(static_cast<const T*>(data_) + head * out_width * in_width, in_width,
                               out_width, transposed_ ? out_width : 1, transposed_ ? 1 : in_width));
      }
    });
    return std::any_cast<std::vector<Panels<Vector>>&>(panels_);
  }

  const int64_t out_width;
  const int64_t in_width;

 private:
  const void* data_;
  int64_t heads_;
  bool transposed_;
  std::once_flag made_;
  std::any panels_;
};

// One thread's products of tiles of rows with a weight, head by head.
template <class T, class Vector>
class TileProducts {
 public:
  explicit TileProducts(Weight& weight)
      : weights_(weight.by_head<T, Vector>()),
        in_width_(weight.in_width),
        out_width_(weight.out_width),
        // A head's padding is overwritten by the next head, and the last one's lies past the row.
        stride_(round_up(std::ssize(weights_) * out_width_, Vector::kLanes) + Vector::kLanes),
        products_(kProductTile * stride_ / Vector::kLanes) {}

  // `lookahead` lists what the next tile needs.
  void multiply(const T* rows, int64_t count, Lookahead& lookahead) {
    const int64_t heads = std::ssize(weights_), row_bytes = heads * in_width_ * int64_t{sizeof(T)};
    lookahead.spread_over(heads * weights_.front().turns(count));
    for (int64_t head = 0; head < heads; ++head) {
      const Left left{rows + head * in_width_, count, row_bytes, sizeof(float),
                      in_width_ % kPerWord<T> != 0};
      weights_[head].multiply(left, false, row(0) + head * out_width_, stride_, lookahead);
    }
  }

  float* row(int64_t i) { return reinterpret_cast<float*>(products_.data()) + i * stride_; }

 private:
  const std::vector<Panels<Vector>>& weights_;
  int64_t in_width_;
  int64_t out_width_;
  int64_t stride_;
  std::vector<Vector> products_;
};

// Calls `body` with the types of operands in `dtype` and of the `Vector` that multiplies them.
template <class Body>
void with_products(Dtype dtype, const Body& body) {
#ifdef __x86_64__
  if (dtype == Dtype::kBFloat16) {
    return simd::avx512_bf16([&](auto vector) { body(BFloat16{}, vector); });
  }
#endif
  simd::widest([&](auto vector) { body(float{}, vector); });
}

}  // namespace stoker::layers
