#include <atomic>
#include <cstring>

#include "core/prefetch.h"
#include "kernels/cpu/dense.h"
#include "kernels/cpu/row_loops.h"
#include "kernels/cpu/simd.h"

namespace stoker::layers {
namespace {

// Six rows by two vectors of sums, with their operands, fill AVX2's sixteen registers.
constexpr int kRows = 6;
constexpr int kVectors = 2;
constexpr int64_t kTile = 2 * kRows;
constexpr int64_t kTargetsPerRange = 960;
constexpr int64_t kStepsPerFetch = 4;

// A weight in the order that the product reads it: panels of columns, padded with zeros.
template <class Vector>
class PackedWeight {
 public:
  static constexpr int64_t kColumns = kVectors * Vector::kLanes;

  PackedWeight(const float* weight, int64_t out_width, int64_t in_width)
      : out_width_(out_width),
        in_width_(in_width),
        panels_(ceil_div(out_width, kColumns) * in_width * kVectors) {
    for (int64_t column = 0; column < out_width; ++column) {
      const int64_t first =
          column / kColumns * in_width * kVectors + column % kColumns / Vector::kLanes;
      for (int64_t k = 0; k < in_width; ++k) {
        panels_[first + k * kVectors].lanes[column % Vector::kLanes] =
            weight[column * in_width + k];
      }
    }
  }

  void multiply(const float* rows, int64_t count, float* out, Lookahead& lookahead) const {
    for (int64_t column = 0; column < out_width_; column += kColumns) {
      for (int64_t row = 0; row < count; row += kRows) {
        multiply_block(rows + row * in_width_, std::min<int64_t>(kRows, count - row), column,
                       out + row * out_width_, lookahead);
      }
    }
  }

 private:
  void multiply_block(const float* rows, int64_t count, int64_t column, float* out,
                      Lookahead& lookahead) const {
    const float* row[kRows];  // A short block repeats its last row.
    for (int64_t i = 0; i < kRows; ++i) row[i] = rows + std::min(i, count - 1) * in_width_;
    const Vector* const panel = &panels_[column / kColumns * in_width_ * kVectors];
    typename Vector::Lanes sums[kRows][kVectors] = {};
    // Unrolled, this loop no longer fits the registers.
    for (int64_t k = 0, steps = in_width_; k < steps; ++k) {
      if (k % kStepsPerFetch == 0) lookahead.fetch();
      for (int i = 0; i < kRows; ++i) {
        for (int v = 0; v < kVectors; ++v) sums[i][v] += row[i][k] * panel[k * kVectors + v].lanes;
      }
    }

    Vector block[kRows][kVectors];
    for (int i = 0; i < kRows; ++i) {
      for (int v = 0; v < kVectors; ++v) block[i][v].lanes = sums[i][v];
    }
    for (int64_t i = 0; i < count; ++i) {
      float* const to = out + i * out_width_ + column;
      if (column + kColumns <= out_width_) {
        for (int v = 0; v < kVectors; ++v) block[i][v].store(to + v * Vector::kLanes);
      } else {
        std::memcpy(to, block[i], (out_width_ - column) * sizeof(float));
      }
    }
  }

  int64_t out_width_;
  int64_t in_width_;
  std::vector<Vector> panels_;
};

// All that these targets will read and write.
template <class T>
void list_lines(const FirstLayer& op, int64_t first, int64_t last, Lookahead& lookahead) {
  lookahead.clear();
  const auto for_each_row = [&](const auto& body) {
    for (const Aggregation& part : op.parts) {
      const auto visit = [&](int64_t node) {
        const int64_t row = part.ids.of(node);
        if (!in_range(row, part.x.count)) return;
        body(static_cast<const T*>(part.x.data) + part.x.start(row, 0), part.x.width);
      };
      const int64_t end = part.edges.begin(last);
      for (int64_t edge = part.edges.begin(first); edge < end; ++edge)
        visit(part.edges.sources[edge]);
      for (int64_t target = first; part.with_roots && target < last; ++target) visit(target);
    }
  };
  // Even a prefetch waits for its page's address, so those are found first, many at a time.
  for_each_row([](const T* row, int64_t width) {
    prefetch_to_l2(row);
    prefetch_to_l2(row + width - 1);
    asm volatile("");
  });
  for_each_row([&](const T* row, int64_t width) { lookahead.add(row, width); });
  lookahead.add(op.rows + first * op.in_width, (last - first) * op.in_width);
  const int64_t out_width = op.activation.x.width;
  lookahead.add(static_cast<float*>(op.activation.out) + first * out_width,
                (last - first) * out_width);
}

// Computes ranges of targets until none is left.
template <class T, class Vector>
void work(const FirstLayer& op, std::atomic<int64_t>& taken) {
  const int64_t targets = op.activation.x.count, out_width = op.activation.x.width;
  const PackedWeight<Vector> weight(op.weight, out_width, op.in_width);
  std::vector<float> sums(op.parts.front().x.width);
  Lookahead lookahead;
  for (int64_t begin = 0; (begin = taken.fetch_add(kTargetsPerRange)) < targets;) {
    const int64_t end = std::min(begin + kTargetsPerRange, targets);
    for (int64_t first = begin; first < end; first += kTile) {
      const int64_t last = std::min(first + kTile, end);
      for (const Aggregation& part : op.parts) {
        aggregate_targets<T>(part, first, last, sums, [](int64_t) {});
        copy_roots<T>(part, first, last, sums, [](int64_t) {});
      }
      list_lines<T>(op, last, std::min(last + kTile, end), lookahead);
      weight.multiply(op.rows + first * op.in_width, last - first,
                      static_cast<float*>(op.activation.out) + first * out_width, lookahead);
      activate_rows<float>(op.activation, first, last);
    }
  }
}

template <class T>
void work_on_all_threads(const FirstLayer& op) {
  std::atomic<int64_t> taken = 0;
  const auto body = [&]<class Vector>(std::type_identity<Vector>) { work<T, Vector>(op, taken); };
#pragma omp parallel if (op.activation.x.count > kTargetsPerRange)
  simd::widest(body);
}

}  // namespace

void first_layer(const FirstLayer& op) {
  dispatch(op.parts.front().x.dtype, [&]<class T>(T) { work_on_all_threads<T>(op); });
}

}  // namespace stoker::layers
