// Which of a node's edges time leaves to be drawn. They ascend by time, so those are one range.
#pragma once

#include <cstdint>

#include "core/search.h"
#include "kernels/common/neighbors.h"
#include "stoker/sampling.h"

namespace stoker {

// A plan's `TimeRules`, for one hop over one edge set.
struct Horizon {
  static constexpr int64_t kNoWindow = -1;

  const int64_t* times = nullptr;  // By edge. If null, all are left.
  const int64_t* seed_times = nullptr;
  bool strict = false;
  int64_t window = kNoWindow;
  int64_t most = kAllNeighbors;  // Of the latest.

  // A seed's subgraph takes the edges after `expiry` and up to `deadline`. No edge is at the lowest
  // time, so both may stop there.
  STOKER_HOST_DEVICE int64_t deadline(int64_t group) const {
    return earlier(seed_times[group], strict ? 1 : 0);
  }
  STOKER_HOST_DEVICE int64_t expiry(int64_t group) const {
    return earlier(earlier(seed_times[group], window), 1);
  }

  // What is left of the range from `begin` to `end`, which are the first edges past those times.
  STOKER_HOST_DEVICE Neighborhood between(int64_t begin, int64_t end) const {
    const int64_t count = most != kAllNeighbors && end - begin > most ? most : end - begin;
    return {end - count, count};
  }

  STOKER_HOST_DEVICE Neighborhood cut(Neighborhood around, int64_t group) const {
    if (times == nullptr || around.degree < 0) return around;
    const int64_t* const own = times + around.begin;
    const int64_t past = count_not_above(own, around.degree, deadline(group));
    const int64_t expired = window == kNoWindow ? 0 : count_not_above(own, past, expiry(group));
    return between(around.begin + expired, around.begin + past);
  }

 private:
  STOKER_HOST_DEVICE static int64_t earlier(int64_t time, int64_t by) {
    return time < INT64_MIN + by ? INT64_MIN : time - by;
  }
};

}  // namespace stoker
