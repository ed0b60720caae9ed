// A random permutation that is computed instead of stored.
#pragma once

#include <bit>
#include <cstdint>

#include "core/random.h"

namespace stoker {

// A keyed bijection of [0, size), and its inverse, in constant time and memory.
//
// It is a Feistel network on a grid with a power-of-two width and just enough rows to hold `size`.
// The few values that land past the end go through the network again.
class Permutation {
 public:
  Permutation(int64_t size, Random random)
      : size_(size),
        column_bits_(static_cast<int>(std::bit_width(static_cast<uint64_t>(size))) / 2),
        rows_(((size - 1) >> column_bits_) + 1),
        random_(random) {}

  int64_t operator()(int64_t index) const {
    do {
      int64_t row = index >> column_bits_;
      int64_t column = index & column_mask();
      for (int round = 0; round < kRounds; ++round) {
        column ^= column_step(row, round);
        row += row_step(column, round);
        row -= row >= rows_ ? rows_ : 0;
      }
      index = row << column_bits_ | column;
    } while (index >= size_);
    return index;
  }

  int64_t inverse(int64_t index) const {
    do {
      int64_t row = index >> column_bits_;
      int64_t column = index & column_mask();
      for (int round = kRounds - 1; round >= 0; --round) {
        row -= row_step(column, round);
        row += row < 0 ? rows_ : 0;
        column ^= column_step(row, round);
      }
      index = row << column_bits_ | column;
    } while (index >= size_);
    return index;
  }

 private:
  static constexpr int kRounds = 2;  // Each changes both coordinates.

  int64_t column_mask() const { return (int64_t{1} << column_bits_) - 1; }

  int64_t column_step(int64_t row, int round) const {
    return static_cast<int64_t>(random_.bits((row * kRounds + round) * 2)) & column_mask();
  }

  int64_t row_step(int64_t column, int round) const {
    return random_.below(rows_, (column * kRounds + round) * 2 + 1);
  }

  int64_t size_;
  int column_bits_;
  int64_t rows_;
  Random random_;
};

}  // namespace stoker
