// Host memory for large, short-lived arrays. Fresh memory costs a page fault per page, which is
// more than it costs to fill, so blocks sit on huge pages and are reused.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace stoker {

class Block;
class BufferPool;

// Owns page-aligned bytes. It may outlive its pool and die on any thread.
class Buffer {
 public:
  static constexpr int kPageable = -1;

  Buffer();
  // Zeroed bytes that belong to no pool. With a CUDA device's index they are page-locked, where the
  // driver allows, and are freed only once that GPU is idle.
  explicit Buffer(int64_t size, int pin_for_device = kPageable);
  Buffer(Buffer&& other) noexcept;
  Buffer& operator=(Buffer&& other) noexcept;
  ~Buffer();

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }
  // Gives up the bytes past `size`, though not their memory.
  void shrink(int64_t size) { size_ = std::min(size_, size); }
  // Whether GPU kernels can read the bytes at this same address.
  bool device_readable() const;

  template <class T>
  std::span<T> as() const {
    return {reinterpret_cast<T*>(data_), static_cast<size_t>(size_) / sizeof(T)};
  }

 private:
  friend class BufferPool;
  Buffer(std::unique_ptr<Block> block, int64_t size, std::weak_ptr<BufferPool> pool);

  std::unique_ptr<Block> block_;
  std::weak_ptr<BufferPool> pool_;
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
};

// Hands out buffers and takes their memory back when they die. Thread-safe and fork-safe.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  // With a CUDA device's index the memory is page-locked, where the driver allows, so that copies
  // to the GPU are asynchronous. The caller then keeps each buffer until its copy has finished.
  static std::shared_ptr<BufferPool> create(int pin_for_device = Buffer::kPageable);
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;
  ~BufferPool();

  // The bytes are uninitialised.
  Buffer acquire(int64_t size);

  // Keeps up to `blocks` idle blocks; past that, the one that has been idle longest is freed.
  void keep(int64_t blocks);

  int64_t idle_bytes() const;

 private:
  friend class Buffer;
  explicit BufferPool(int pin_for_device);
  void release(std::unique_ptr<Block> block);

  const int pin_for_device_;
  size_t most_idle_ = 16;
  std::vector<std::unique_ptr<Block>> idle_;  // Oldest first.
};

}  // namespace stoker
