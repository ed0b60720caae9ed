// What the layers' kernels read and write. The views own nothing and are copied to the device.
//
// Each operation is a struct of views and two overloads: without a stream it runs the CPU's kernel
// on OpenMP threads, and with one it enqueues the GPU's steps and does not wait for them. Kernels
// trust shapes, but treat an edge whose ids are out of range as absent.
#pragma once

#include <cstdint>

#include "core/dtype.h"

namespace stoker::layers {

// A [count, heads, width] array whose rows are contiguous.
template <class Void>
struct RowsOf {
  Void* data;
  Dtype dtype;
  int64_t count;
  int64_t heads;
  int64_t width;
  int64_t stride;  // Values from one row to the next.

  // The index of a head's first value. Rows with a single head give it for every head.
  STOKER_HOST_DEVICE int64_t start(int64_t row, int64_t head) const {
    return row * stride + (heads == 1 ? 0 : head * width);
  }

  // The index just after a row's last head.
  STOKER_HOST_DEVICE int64_t end(int64_t row) const { return row * stride + heads * width; }
};

using Rows = RowsOf<const void>;
using MutableRows = RowsOf<void>;

// Where nodes' rows are in a larger table, so that they need not be gathered first.
struct RowIds {
  const int64_t* data = nullptr;  // Null if node i has row i.
  int64_t count = 0;

  STOKER_HOST_DEVICE int64_t of(int64_t node) const {
    if (data == nullptr) return node;
    return in_range(node, count) ? data[node] : -1;
  }
};

// Edges sorted by target: those into target i are [offsets[i], offsets[i + 1]).
struct SortedEdges {
  const int64_t* offsets;
  const int64_t* sources;
  int64_t num_targets;
  int64_t num_edges;  // With any padding after the last offset.

  STOKER_HOST_DEVICE int64_t begin(int64_t target) const { return clamped(offsets[target]); }
  STOKER_HOST_DEVICE int64_t end(int64_t target) const { return begin(target + 1); }

 private:
  STOKER_HOST_DEVICE int64_t clamped(int64_t offset) const {
    return in_range(offset, num_edges) ? offset : num_edges;
  }
};

}  // namespace stoker::layers
