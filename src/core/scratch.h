#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>

#include "stoker/buffer.h"

namespace stoker {

// A vector of plain values in a pool's memory, which never initialises them and can give them away.
template <class T>
class Scratch {
 public:
  explicit Scratch(BufferPool& pool) : pool_(&pool) {}

  T* data() const { return reinterpret_cast<T*>(buffer_.data()); }
  int64_t size() const { return size_; }
  T& operator[](int64_t i) const { return data()[i]; }
  std::span<T> from(int64_t begin) const { return {data() + begin, data() + size_}; }

  void resize(int64_t size) {
    if (size * kBytes > buffer_.size()) [[unlikely]] {
      Buffer larger = pool_->acquire((size <= expected_ ? expected_ : size + size / 2) * kBytes);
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

  // Hands the values over without a copy, and expects about as many next time.
  Buffer take() {
    expected_ = size_ + size_ / 8;
    buffer_.shrink(std::exchange(size_, 0) * kBytes);
    return std::exchange(buffer_, Buffer());
  }

 private:
  static constexpr int64_t kBytes = sizeof(T);
  BufferPool* pool_;
  Buffer buffer_;
  int64_t size_ = 0;
  int64_t expected_ = 0;
};

}  // namespace stoker
