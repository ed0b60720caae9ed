#include "graph/edge_batch.h"

#include <bit>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

namespace stoker {
namespace {

constexpr int kWidestDigit = 12;

}  // namespace

EdgeBatch::EdgeBatch(int64_t capacity, int64_t width)
    : capacity_(capacity),
      width_(width),
      keys_(capacity * 8),
      spare_keys_(capacity * 8),
      values_(capacity * width * 4),
      spare_values_(capacity * width * 4) {}

void EdgeBatch::sort(bool by_source) {
  if (size_ < 2) return;
  if (by_source) sort_by_half(0);
  sort_by_half(32);
}

// Sorts only the bits in which the ids differ, so ids that lie close together take one pass.
void EdgeBatch::sort_by_half(int shift) {
  uint32_t low = std::numeric_limits<uint32_t>::max();
  uint32_t high = 0;
  for (const uint64_t key : keys()) {
    low = std::min(low, static_cast<uint32_t>(key >> shift));
    high = std::max(high, static_cast<uint32_t>(key >> shift));
  }
  const int bits = static_cast<int>(std::bit_width(high - low));
  const int passes = (bits + kWidestDigit - 1) / kWidestDigit;
  for (int pass = 0; pass < passes; ++pass) {
    const int digit_bits = (bits + passes - 1) / passes;
    const auto digit_of = [=](uint64_t key) {
      return (static_cast<uint32_t>(key >> shift) - low) >> (pass * digit_bits) &
             ((uint64_t{1} << digit_bits) - 1);
    };
    std::vector<uint32_t> next(size_t{1} << digit_bits);
    for (const uint64_t key : keys()) ++next[digit_of(key)];
    std::exclusive_scan(next.begin(), next.end(), next.begin(), uint32_t{0});

    const int64_t width = width_;
    const int64_t last = size_ - 1;
    const float* row = values().data();
    uint64_t* const sorted_keys = spare_keys_.as<uint64_t>().data();
    float* const sorted_values = spare_values_.as<float>().data();
    for (const uint64_t key : keys()) {
      const int64_t place = next[digit_of(key)]++;
      // There are too many streams for the CPU to follow.
      __builtin_prefetch(sorted_keys + std::min(place + 8, last), 1);
      sorted_keys[place] = key;
      for (int64_t i = 0; i < width; ++i) sorted_values[place * width + i] = *row++;
    }
    std::swap(keys_, spare_keys_);
    std::swap(values_, spare_values_);
  }
}

}  // namespace stoker
