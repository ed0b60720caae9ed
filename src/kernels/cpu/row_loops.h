// The loops over a range of rows that several CPU kernels are made of. They are inlined into each,
// and so compiled for its SIMD.
#pragma once

#include <span>

#include "kernels/common/activation.h"
#include "kernels/common/aggregate.h"
#include "kernels/cpu/prefetch.h"

namespace stoker::layers {

template <class T>
void add_scaled(float* __restrict sum, const T* __restrict row, float weight, int64_t width) {
  for (int64_t i = 0; i < width; ++i) sum[i] += weight * float(row[i]);
}

template <class T>
void move_scaled(T* __restrict row, float* __restrict sum, float scale, int64_t width) {
  for (int64_t i = 0; i < width; ++i) {
    row[i] = T(sum[i] * scale);
    sum[i] = 0;
  }
}

// `sums` holds one row of the output, and is zero before and after. `visit(edge)` is for
// prefetching.
template <class T, class Visit>
void aggregate_targets(const Aggregation op, int64_t first, int64_t last, std::span<float> sums,
                       const Visit& visit) {
  const T* const x = static_cast<const T*>(op.x.data);
  for (int64_t target = first; target < last; ++target) {
    const int64_t begin = op.edges.begin(target), end = op.edges.end(target);
    for (int64_t edge = begin; edge < end; ++edge) {
      visit(edge);
      const int64_t source = op.ids.of(op.edges.sources[edge]);
      if (!in_range(source, op.x.count)) continue;
      for (int64_t head = 0; head < op.heads; ++head) {
        add_scaled(sums.data() + op.out.start(0, head), x + op.x.start(source, head),
                   op.weight(edge, head), op.x.width);
      }
    }
    dispatch(op.out.dtype, [&]<class Out>(Out) {
      move_scaled(static_cast<Out*>(op.out.data) + op.out.start(target, 0), sums.data(),
                  op.scale(end - begin), std::ssize(sums));
    });
  }
}

// The rest of an aggregation, if it has roots. `visit` gets targets.
template <class T, class Visit>
void copy_roots(const Aggregation op, int64_t first, int64_t last, std::span<float> sums,
                const Visit& visit) {
  if (!op.with_roots) return;
  for (int64_t target = first; target < last; ++target) {
    visit(target);
    if (const int64_t root = op.ids.of(target); in_range(root, op.x.count)) {
      add_scaled(sums.data(), static_cast<const T*>(op.x.data) + op.x.start(root, 0), 1,
                 op.x.width);
    }
    dispatch(op.out.dtype, [&]<class Out>(Out) {
      move_scaled(static_cast<Out*>(op.out.data) + op.out.end(target), sums.data(), 1, op.x.width);
    });
  }
}

template <class T>
void activate_rows(const Activation op, int64_t first, int64_t last) {
  const auto width = static_cast<int32_t>(op.x.width);
  for (int64_t row = first; row < last; ++row) {
    const T* const x = static_cast<const T*>(op.x.data) + row * width;
    T* const out = static_cast<T*>(op.out) + row * width;
    const auto write = [&](const auto& factor) {
      for (int32_t i = 0; i < width; ++i) {
        const float bias = op.bias == nullptr ? 0 : op.bias[i];
        out[i] = T(op.rectified(float(x[i]) + bias) * factor(i));
      }
    };
    if (op.dropout.drops()) {
      write([&, key = op.row_key(row)](int32_t i) { return op.dropout.factor(key, i); });
    } else {
      write([](int32_t) { return 1.0F; });
    }
  }
}

}  // namespace stoker::layers
