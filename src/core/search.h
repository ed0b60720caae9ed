// Binary search without branches, on the host and the device.
#pragma once

#include <cstdint>

#include "stoker/portable.h"

namespace stoker {

// The last index in [0, count) whose value, less `origin`, is at most `target`; 0 if there is none.
template <class Values, class T>
STOKER_HOST_DEVICE int64_t last_not_above(Values values, int64_t count, T target, T origin = 0) {
  int64_t low = 0;
  while (count > 1) {
    const int64_t half = count / 2;
    low += values[low + half] - origin <= target ? half : 0;
    count -= half;
  }
  return low;
}

// How many of the ascending values are at most `target`.
STOKER_HOST_DEVICE inline int64_t count_not_above(const int64_t* values, int64_t count,
                                                  int64_t target) {
  if (count == 0) return 0;
  const int64_t last = last_not_above(values, count, target);
  return last + (values[last] <= target ? 1 : 0);
}

}  // namespace stoker
