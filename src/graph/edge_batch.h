// Edges in memory, and their radix sort.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "stoker/buffer.h"

namespace stoker {

// An edge as one word, which orders edges by target and then by source.
constexpr uint64_t key_of(int64_t source, int64_t target) {
  return target << 32 | source;
}
constexpr int64_t source_of(uint64_t key) {
  return static_cast<int64_t>(key & 0xffffffff);
}
constexpr int64_t target_of(uint64_t key) {
  return static_cast<int64_t>(key >> 32);
}

// Up to `capacity` edges, below 2^32, with `width` values each.
class EdgeBatch {
 public:
  static int64_t bytes_per_edge(int64_t width) { return 16 + 8 * width; }

  EdgeBatch(int64_t capacity, int64_t width);

  void push(uint64_t key, const float* values) {
    keys_.as<uint64_t>()[size_] = key;
    std::copy_n(values, width_, values_.as<float>().data() + size_ * width_);
    ++size_;
  }

  // Stable: by target, or by target and source.
  void sort(bool by_source);

  void clear() { size_ = 0; }
  bool full() const { return size_ == capacity_; }
  std::span<uint64_t> keys() const { return keys_.as<uint64_t>().first(size_); }
  std::span<float> values() const { return values_.as<float>().first(size_ * width_); }

 private:
  void sort_by_half(int shift);

  int64_t capacity_;
  int64_t width_;
  int64_t size_ = 0;
  Buffer keys_;
  Buffer spare_keys_;
  Buffer values_;
  Buffer spare_values_;
};

}  // namespace stoker
