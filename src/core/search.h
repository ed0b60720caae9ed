// Binary search without branches, on the host and the device.
#pragma once

#include <cstdint>

#include "stoker/portable.h"

namespace stoker {

// The last index in [0, count) whose value is at most `target`. `values[0]` must be.
template <class T>
STOKER_HOST_DEVICE int64_t last_not_above(const T* values, int64_t count, T target) {
  int64_t low = 0;
  while (count > 1) {
    const int64_t half = count / 2;
    low += values[low + half] <= target ? half : 0;
    count -= half;
  }
  return low;
}

}  // namespace stoker
