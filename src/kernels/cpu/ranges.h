// Runs a kernel's loops on OpenMP threads. They are torch's, so `torch.set_num_threads` applies and
// no second pool competes for cores.
#pragma once

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cmath>

#include "kernels/cpu/simd.h"

namespace stoker {

// `for_ranges` without the SIMD. Ranges are dealt as threads come free, because degrees are uneven.
template <class Body>
void deal_ranges(int64_t count, int64_t values, const Body& body) {
  constexpr int64_t kValuesPerRange = 1 << 17;
  if (count == 0) return;
  const int64_t length = ceil_div(count, 1 + values / kValuesPerRange);
#pragma omp parallel for schedule(dynamic) if (length < count)
  for (int64_t begin = 0; begin < count; begin += length)
    body(begin, std::min(begin + length, count));
}

// Calls `body(begin, end)` on ranges that cover [0, count), where `values` is how many values the
// whole loop reads.
template <class Body>
void for_ranges(int64_t count, int64_t values, const Body& body) {
  deal_ranges(count, values, [&](int64_t begin, int64_t end) {
    simd::widest([&](auto /*vector*/) { body(begin, end); });
  });
}

// The same, but `body` first takes the type of a `Vector` that fits in a row of this width.
template <class Body>
void for_rows(int64_t count, int64_t values, int64_t width, const Body& body) {
  deal_ranges(count, values, [&](int64_t begin, int64_t end) {
    const auto run = [&](auto vector) { body(vector, begin, end); };
    if (width < 4) return run(std::type_identity<simd::Vector<1>>{});
    simd::widest(run, width);
  });
}

// Tiles of rows, for threads that each prepare something before they take any.
class Tiles {
 public:
  Tiles(int64_t count, int64_t tile)
      : count_(count),
        tile_(tile),
        range_(tile * std::clamp<int64_t>(count / (4 * tile * omp_get_max_threads()), 2, 32)) {}

  bool are_many() const { return count_ > range_; }

  // Calls `body(first, last, rows in the tile that follows for this thread)` until none is left.
  template <class Body>
  void take(const Body& body) {
    for (int64_t begin = 0; (begin = taken_.fetch_add(range_)) < count_;) {
      const int64_t end = std::min(begin + range_, count_);
      for (int64_t first = begin; first < end; first += tile_) {
        const int64_t last = std::min(first + tile_, end);
        body(first, last, std::min(tile_, end - last));
      }
    }
  }

 private:
  const int64_t count_;
  const int64_t tile_;
  const int64_t range_;
  std::atomic<int64_t> taken_ = 0;
};

// For sums over rows that repeat exactly. Calls `body(begin, end, in_turn)` on a range of whole
// tiles per thread, where `in_turn(action)` acts in the order of the ranges.
template <class Body>
void for_parts(int64_t count, int64_t tile, const Body& body) {
  // Parts add their sums one after another, each in about the time of so many rows.
  constexpr double kRowsPerTurn = 128;
  const int64_t tiles = ceil_div(count, tile);
  const auto worthwhile =
      static_cast<int64_t>(std::ceil(std::sqrt(static_cast<double>(count) / kRowsPerTurn)));
  const int64_t parts = std::min({int64_t{omp_get_max_threads()}, tiles, worthwhile});
  const auto row_of = [&](int64_t part) { return std::min(tiles * part / parts * tile, count); };
  const auto in_turn = [](const auto& action) {
#pragma omp ordered
    action();
  };
#pragma omp parallel for ordered if (parts > 1)
  for (int64_t part = 0; part < parts; ++part) body(row_of(part), row_of(part + 1), in_turn);
}

}  // namespace stoker
