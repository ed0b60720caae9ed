// The data-parallel steps that every GPU algorithm is made of. A step's body is a host-and-device
// function, so the same source runs on a GPU and, for `kHostDevice`, on host threads, where
// sanitizers can see it. Steps on one stream run in order, and none waits for the device.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/cuda/host_executor.h"
#include "kernels/cuda/runtime.h"
#include "stoker/portable.h"

namespace stoker {

// A launch has at most this many blocks, which then loop.
inline constexpr int64_t kMostBlocks = 1 << 20;

#ifdef __CUDACC__
namespace detail {

template <class Body>
__global__ void for_each_kernel(int64_t count, const Body body) {
  const int64_t stride = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += stride) body(i);
}

}  // namespace detail
#endif

// Calls `body(i)` for each i in [0, count), concurrently and in no order. Consecutive indices share
// a warp, so they should touch consecutive memory.
template <class Body>
void for_each(const Stream& stream, int64_t count, const Body& body) {
  if (count <= 0) return;
#ifdef __CUDACC__
  if (!detail::on_host(stream)) {
    const auto blocks = static_cast<unsigned>(std::min(ceil_div(count, kBlockSize), kMostBlocks));
    detail::for_each_kernel<<<blocks, kBlockSize, 0, static_cast<cudaStream_t>(stream.handle)>>>(
        count, body);
    return detail::check(cudaGetLastError());
  }
#endif
  detail::enqueue(stream, detail::Work::kKernel, [count, body] {
    detail::run_threads(count, [&body](const int64_t* index, const int64_t* end) {
      for (; index != end; ++index) body(*index);
    });
  });
}

// Sets every byte of `bytes` to `value`.
void fill_bytes(const Stream& stream, std::span<std::byte> bytes, uint8_t value);

inline void fill_zeros(const Stream& stream, float* values, int64_t count) {
  fill_bytes(stream, std::as_writable_bytes(std::span(values, count)), 0);
}

// Replaces each value with the sum of those before it. `scratch` is aligned to 256 bytes and holds
// `scan_scratch_bytes(stream, values.size())` of them.
void exclusive_scan(const Stream& stream, std::span<int64_t> values, std::span<std::byte> scratch);
int64_t scan_scratch_bytes(const Stream& stream, int64_t count);

// Relaxed atomics for step bodies.

template <class T>
STOKER_HOST_DEVICE void atomic_add(T* target, T value) {
#ifdef __CUDA_ARCH__
  atomicAdd(target, value);
#else
  std::atomic_ref<T>(*target).fetch_add(value, std::memory_order_relaxed);
#endif
}

STOKER_HOST_DEVICE inline void atomic_min(uint32_t* target, uint32_t value) {
#ifdef __CUDA_ARCH__
  atomicMin(target, value);
#else
  const std::atomic_ref<uint32_t> cell(*target);
  uint32_t seen = cell.load(std::memory_order_relaxed);
  while (value < seen && !cell.compare_exchange_weak(seen, value, std::memory_order_relaxed)) {
  }
#endif
}

// Stores `desired` if `*target` is `expected`, and returns what it was.
STOKER_HOST_DEVICE inline int64_t atomic_compare_exchange(int64_t* target, int64_t expected,
                                                          int64_t desired) {
#ifdef __CUDA_ARCH__
  using Word = unsigned long long;
  return static_cast<int64_t>(atomicCAS(reinterpret_cast<Word*>(target),
                                        static_cast<Word>(expected), static_cast<Word>(desired)));
#else
  std::atomic_ref<int64_t>(*target).compare_exchange_strong(expected, desired,
                                                            std::memory_order_relaxed);
  return expected;
#endif
}

}  // namespace stoker
