// One binary search is a chain of cache misses. So a block of them advances in step, without a
// branch, and each asks for its next line while the others run.
#include "kernels/cpu/time_cuts.h"

#include <algorithm>
#include <array>

#include "core/prefetch.h"

namespace stoker {
namespace {

constexpr int64_t kBlock = 256;

using Positions = std::array<int64_t, kBlock>;

// For each neighbourhood, the position of its first edge after `target(i)`.
template <class Target>
Positions first_after(const int64_t* times, std::span<const Neighborhood> block, Target target) {
  const int64_t size = std::ssize(block);
  Positions lows, counts, targets;
  int64_t widest = 0;
  for (int64_t i = 0; i < size; ++i) {
    counts[i] = block[i].degree;
    lows[i] = counts[i] > 0 ? block[i].begin : 0;  // An empty one may begin past the end.
    targets[i] = target(i);
    prefetch_to_l2(times + lows[i] + (counts[i] >> 1));
    widest = std::max(widest, counts[i]);
  }
  for (; widest > 1; widest -= widest >> 1) {
    for (int64_t i = 0; i < size; ++i) {
      const int64_t half = counts[i] >> 1;
      lows[i] += half & -static_cast<int64_t>(times[lows[i] + half] <= targets[i]);
      counts[i] -= half;
      prefetch_to_l2(times + lows[i] + (counts[i] >> 1));
    }
  }
  for (int64_t i = 0; i < size; ++i) {
    lows[i] = counts[i] > 0 ? lows[i] + (times[lows[i]] <= targets[i] ? 1 : 0) : block[i].begin;
  }
  return lows;
}

}  // namespace

void cut_by_time(const Horizon& horizon, std::span<Neighborhood> neighborhoods) {
  for (int64_t first = 0; first < std::ssize(neighborhoods); first += kBlock) {
    const int64_t size = std::min(kBlock, std::ssize(neighborhoods) - first);
    const auto block = neighborhoods.subspan(first, size);
    const Positions ends =
        first_after(horizon.times, block, [&](int64_t i) { return horizon.deadline(first + i); });
    for (int64_t i = 0; i < size; ++i) block[i] = horizon.between(block[i].begin, ends[i]);
    if (horizon.window == Horizon::kNoWindow) continue;
    const Positions begins =
        first_after(horizon.times, block, [&](int64_t i) { return horizon.expiry(first + i); });
    for (int64_t i = 0; i < size; ++i) block[i] = horizon.between(begins[i], ends[i]);
  }
}

}  // namespace stoker
