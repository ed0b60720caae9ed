// An aggregation's loops on the CPU. They are inlined into each kernel that aggregates, and so
// compiled for its SIMD.
#pragma once

#include <span>
#include <vector>

#include "kernels/common/aggregate.h"
#include "kernels/cpu/simd.h"

namespace stoker::layers {

// Sums a target's rows in registers, some columns at a time. Rows are at least a `Vector` wide.
template <class T, class Vector>
class RowSums {
 public:
  explicit RowSums(const Aggregation& op) : op_(op) {}

  // `visit(edge)` and `visit_target(target)` are for prefetching.
  template <class Visit, class VisitTarget>
  void aggregate(int64_t first, int64_t last, const Visit& visit, const VisitTarget& visit_target) {
    for (int64_t target = first; target < last; ++target) {
      visit_target(target);
      const int64_t begin = op_.edges.begin(target), end = op_.edges.end(target);
      if (std::ssize(terms_) < end - begin) terms_.resize(end - begin);
      Term* next = terms_.data();
      for (int64_t edge = begin; edge < end; ++edge) {
        visit(edge);
        const int64_t row = op_.ids.of(op_.edges.sources[edge]);
        if (in_range(row, op_.x.count)) *next++ = {row_of(row), edge};
      }
      if (const float* const known = op_.known.row_of(target, op_.x.width)) {
        copy(known, op_.out.start(target, 0));
      } else {
        sum({terms_.data(), next}, op_.scale(end - begin), target);
      }
      if (!op_.with_roots) continue;
      const int64_t root = op_.ids.of(target);
      copy(in_range(root, op_.x.count) ? row_of(root) : nullptr, op_.out.end(target));
    }
  }

 private:
  static constexpr int64_t kPanel = Vector::kLanes == 1 ? 1 : Vector::kLanes == 8 ? 8 : 4;

  static constexpr int64_t kSharing = 4;

  struct Term {
    const T* row;
    int64_t edge;
  };

  const T* row_of(int64_t row) const {
    return static_cast<const T*>(op_.x.data) + op_.x.start(row, 0);
  }

  void sum(std::span<const Term> terms, float scale, int64_t target) const {
    const int64_t width = op_.x.width, heads_each = op_.out.heads == 1 ? op_.heads : 1;
    for (int64_t column = 0; column < width; column += kPanel * Vector::kLanes) {
      int64_t at[kPanel];  // Those that would pass the row's end repeat its last columns.
      for (int64_t v = 0; v < kPanel; ++v) {
        at[v] = std::min(column + v * Vector::kLanes, width - Vector::kLanes);
      }
      int64_t first = 0;
      if constexpr (Vector::kRegisters >= 2 * kSharing * kPanel) {
        for (; op_.x.heads == 1 && first + kSharing <= op_.out.heads; first += kSharing) {
          sum_sharing(terms, at, scale, target, first);
        }
      }
      for (; first < op_.heads; first += heads_each) {
        typename Vector::Lanes sums[kPanel] = {};
        for (int64_t head = first; head < first + heads_each; ++head) {
          for (const auto [row, edge] : terms) {
            const float weight = op_.weight(edge, head);
            const T* const values = row + op_.x.start(0, head);
            for (int64_t v = 0; v < kPanel; ++v)
              sums[v] += weight * Vector::load(values + at[v]).lanes;
          }
        }
        write(sums, at, scale, op_.out.start(target, first));
      }
    }
  }

  // Several heads that share each row, which is then read and widened once.
  void sum_sharing(std::span<const Term> terms, const int64_t* at, float scale, int64_t target,
                   int64_t first) const {
    typename Vector::Lanes sums[kSharing][kPanel] = {};
    for (const auto [row, edge] : terms) {
      for (int64_t v = 0; v < kPanel; ++v) {
        const Vector values = Vector::load(row + at[v]);
        for (int64_t i = 0; i < kSharing; ++i)
          sums[i][v] += op_.weight(edge, first + i) * values.lanes;
      }
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < kSharing; ++i)
      write(sums[i], at, scale, op_.out.start(target, first + i));
  }

  void write(const typename Vector::Lanes* sums, const int64_t* at, float scale,
             int64_t start) const {
    dispatch(op_.out.dtype, [&]<class Out>(Out) {
      Out* const out = static_cast<Out*>(op_.out.data) + start;
#pragma GCC unroll 8
      for (int64_t v = 0; v < kPanel; ++v) Vector{sums[v] * scale}.store(out + at[v]);
    });
  }

  // Null stands for zeros.
  template <class In>
  void copy(const In* row, int64_t start) const {
    const int64_t width = op_.x.width;
    dispatch(op_.out.dtype, [&]<class Out>(Out) {
      Out* const out = static_cast<Out*>(op_.out.data) + start;
      for (int64_t column = 0; column < width; column += Vector::kLanes) {
        const int64_t at = std::min(column, width - Vector::kLanes);
        (row == nullptr ? Vector{} : Vector::load(row + at)).store(out + at);
      }
    });
  }

  const Aggregation op_;
  std::vector<Term> terms_;
};

}  // namespace stoker::layers
