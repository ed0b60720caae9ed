#pragma once

#include <vector>

#include "core/random.h"
#include "kernels/common/layer_views.h"

namespace stoker::layers {

// Multiples of 1/8, whose sums and products here are exact in any order and any of the types.
template <class T = float>
std::vector<T> values(int64_t count, uint64_t seed) {
  std::vector<T> result(count);
  for (int64_t i = 0; i < count; ++i) result[i] = T(float(Random(seed).below(33, i) - 16) / 8);
  return result;
}

template <class T>
Rows rows(const std::vector<T>& data, Dtype dtype, int64_t count, int64_t heads, int64_t width) {
  return {data.data(), dtype, count, heads, width, heads * width};
}

}  // namespace stoker::layers
