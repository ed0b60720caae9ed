#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "stoker/buffer.h"

namespace stoker {

// A vector of plain values on huge pages that never initialises them.
template <class T>
class Scratch {
 public:
  T* data() const { return reinterpret_cast<T*>(buffer_.data()); }
  int64_t size() const { return size_; }
  T& operator[](int64_t i) const { return data()[i]; }
  std::span<T> from(int64_t begin) const { return {data() + begin, data() + size_}; }

  void resize(int64_t size) {
    if (size * kBytes > buffer_.size()) [[unlikely]] {
      Buffer larger(2 * size * kBytes);
      std::copy_n(data(), size_, larger.as<T>().data());
      buffer_ = std::move(larger);
    }
    size_ = size;
  }

  // Adds `count` values and returns the first.
  T* extend(int64_t count) {
    resize(size_ + count);
    return data() + size_ - count;
  }

 private:
  static constexpr int64_t kBytes = sizeof(T);
  Buffer buffer_;
  int64_t size_ = 0;
};

}  // namespace stoker
