// Several values in one access to memory. On the host an access is checked for alignment, which a
// GPU faults without, and can be counted.
#pragma once

#include <cstring>
#include <type_traits>

#include "core/dtype.h"
#include "kernels/common/layer_views.h"
#include "kernels/cuda/teams.cuh"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace stoker {

inline constexpr size_t kWidestAccess = 16;

template <class T, int kCount>
struct alignas(std::min(sizeof(T) * kCount, kWidestAccess)) Pack {
  T values[kCount];
};

// The number of values of `size` bytes before `data`, as far as alignment goes.
inline int64_t place_of(const void* data, size_t size) {
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(data) / size);
}

inline int64_t place_of(const void* data, Dtype dtype) {
  return place_of(data, dtype == Dtype::kFloat32 ? 4 : 2);
}

template <class Void>
int64_t multiples_of(const layers::RowsOf<Void>& rows) {
  return place_of(rows.data, rows.dtype) | rows.width | rows.stride;
}

// Calls `body.operator()<kCount>()` with the largest power of two, up to `kMost`, that divides each
// of the widths, strides and places whose OR is `multiples`. Each size is a kernel to compile, so
// after `kFewest` comes 1.
template <int kMost, int kFewest = 4, class Body>
void with_pack_size(int64_t multiples, const Body& body) {
  if constexpr (kMost > 1) {
    constexpr int kNext = kMost > kFewest ? kMost / 2 : 1;
    if (multiples % kMost != 0) return with_pack_size<kNext, kFewest>(multiples, body);
  }
  body.template operator()<kMost>();
}

// The same with the type that `dtype` names, as `<T, kCount>`.
template <class Body>
void with_packs(Dtype dtype, int64_t multiples, const Body& body) {
  dispatch(dtype, [&]<class T>(T) {
    with_pack_size<kWidestAccess / sizeof(T)>(
        multiples, [&]<int kCount>() { body.template operator()<T, kCount>(); });
  });
}

namespace detail {

#ifdef __CUDACC__
// The integer type that the compiler moves with one instruction.
template <size_t kBytes>
using Word = std::conditional_t<
    kBytes == 16, uint4,
    std::conditional_t<kBytes == 8, uint2,
                       std::conditional_t<kBytes == 4, uint32_t,
                                          std::conditional_t<kBytes == 2, uint16_t, uint8_t>>>>;

// The accesses that make up a pack.
template <class P>
using Words = std::array<Word<alignof(P)>, sizeof(P) / alignof(P)>;
#endif

template <class P>
void inspect(bool store, const void* address) {
  if (reinterpret_cast<uintptr_t>(address) % alignof(P) != 0) fail_kernel("a misaligned access");
  if (traffic_counter == nullptr) return;
  for (size_t at = 0; at < sizeof(P); at += alignof(P)) {
    count_access(store, address ? static_cast<const std::byte*>(address) + at : nullptr,
                 alignof(P));
  }
}

}  // namespace detail

// The values from `array[index]` on, or zeros for a lane that is not `active`.
template <int kCount, class T>
STOKER_HOST_DEVICE Pack<T, kCount> load(const T* array, int64_t index, bool active = true) {
  using P = Pack<T, kCount>;
#ifdef __CUDA_ARCH__
  detail::Words<P> words{};
  if (active) words = *reinterpret_cast<const detail::Words<P>*>(array + index);
  return std::bit_cast<P>(words);
#else
  P pack{};
  detail::inspect<P>(false, active ? array + index : nullptr);
  if (active) std::memcpy(&pack, array + index, sizeof(P));
  return pack;
#endif
}

template <class T>
STOKER_HOST_DEVICE T load_one(const T* array, int64_t index, bool active = true) {
  return load<1>(array, index, active).values[0];
}

template <class T, int kCount>
STOKER_HOST_DEVICE void store(T* array, int64_t index, Pack<T, kCount> pack, bool active = true) {
  using P = Pack<T, kCount>;
#ifdef __CUDA_ARCH__
  // The default policy, but by name: nvcc may split a plain assignment into words of four bytes.
  auto* to = reinterpret_cast<detail::Word<alignof(P)>*>(array + index);
  if (!active) return;
  for (const auto word : std::bit_cast<detail::Words<P>>(pack)) __stwb(to++, word);
#else
  detail::inspect<P>(true, active ? array + index : nullptr);
  if (active) std::memcpy(array + index, &pack, sizeof(P));
#endif
}

STOKER_HOST_DEVICE inline void add_atomically(float* array, int64_t index, float value,
                                              bool active) {
#ifndef __CUDA_ARCH__
  detail::inspect<float>(true, active ? array + index : nullptr);
#endif
  if (active) atomic_add(array + index, value);
}

// A GPU converts in hardware, and rounds as the host does.

template <class T>
STOKER_HOST_DEVICE float widen(T value) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, Float16>) {
    return __half2float(__ushort_as_half(value.bits));
  } else
#endif
    return static_cast<float>(value);
}

template <class T>
STOKER_HOST_DEVICE T narrow(float value) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, Float16>) {
    return std::bit_cast<T>(__half_as_ushort(__float2half_rn(value)));
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return std::bit_cast<T>(__bfloat16_as_ushort(__float2bfloat16_rn(value)));
  } else
#endif
    return T(value);
}

// The pack of `value(0)`, `value(1)` and so on, which are floats.
template <class T, int kCount, class Value>
STOKER_HOST_DEVICE Pack<T, kCount> pack_of(const Value& value) {
  Pack<T, kCount> pack;
  STOKER_UNROLL
  for (int i = 0; i < kCount; ++i) pack.values[i] = narrow<T>(value(i));
  return pack;
}

// Stores floats as `dtype`. The branch costs a warp less than a kernel for each type costs the
// build.
template <int kCount, class Value>
STOKER_HOST_DEVICE void store_as(Dtype dtype, void* array, int64_t index, const Value& value,
                                 bool active = true) {
  if (dtype == Dtype::kFloat32) {
    store(static_cast<float*>(array), index, pack_of<float, kCount>(value), active);
  } else if (dtype == Dtype::kFloat16) {
    store(static_cast<Float16*>(array), index, pack_of<Float16, kCount>(value), active);
  } else {
    store(static_cast<BFloat16*>(array), index, pack_of<BFloat16, kCount>(value), active);
  }
}

// For i = first, first + step and so on below `end`, calls `use(i, fetch(i, active), active)`. It
// fetches `kDepth` at a time, so that the loads wait for memory together. `active` is false for an
// i below 0 or past the end.
template <int kDepth, class Index, class Fetch, class Use>
STOKER_HOST_DEVICE void in_flight(Index first, Index end, int step, const Fetch& fetch,
                                  const Use& use) {
  STOKER_NO_UNROLL
  for (; first < end; first += kDepth * step) {
    const auto active = [&](int k) { return first + k * step >= 0 && first + k * step < end; };
    decltype(fetch(first, true)) fetched[kDepth];
    STOKER_UNROLL
    for (int k = 0; k < kDepth; ++k) fetched[k] = fetch(first + k * step, active(k));
    STOKER_UNROLL
    for (int k = 0; k < kDepth; ++k) use(first + k * step, fetched[k], active(k));
  }
}

// Enough lanes to take a row of `packs` in one pass of `depth` each, and a line with each request.
inline Lanes lanes_for_row(int64_t packs, size_t pack_bytes, int depth) {
  const auto per_line = static_cast<int64_t>(kLineBytes / pack_bytes);
  return Lanes::covering(std::max(ceil_div(packs, depth), std::min(packs, per_line)));
}

}  // namespace stoker
