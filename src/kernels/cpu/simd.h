// Runs a kernel's loops on OpenMP threads, compiled for the widest SIMD that this CPU has. The
// threads are torch's, so `torch.set_num_threads` applies and no second pool competes for cores.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/simd_width.h"
#include "stoker/portable.h"

namespace stoker::layers {
namespace simd {

// A register of floats.
template <int kCount>
struct alignas(kCount * sizeof(float)) Vector {
  static constexpr int64_t kLanes = kCount;
  using Lanes [[gnu::vector_size(kCount * sizeof(float))]] = float;

  void store(float* unaligned) const { std::memcpy(unaligned, &lanes, sizeof(lanes)); }

  Lanes lanes;
};

// `flatten` inlines the body, and all that it calls, into code for the named instruction set.
#ifdef __x86_64__
template <class Body>
[[gnu::target("avx512f,avx512bw,avx512vl,fma,bmi"), gnu::flatten]] void avx512(const Body& body) {
  body(std::type_identity<Vector<16>>{});
}

template <class Body>
[[gnu::target("avx2,fma,bmi"), gnu::flatten]] void avx2(const Body& body) {
  body(std::type_identity<Vector<8>>{});
}
#endif

// Calls `body` with the type of the widest `Vector`.
template <class Body>
void widest(const Body& body) {
#ifdef __x86_64__
  if (simd_width() == SimdWidth::kAvx512) return avx512(body);
  if (simd_width() == SimdWidth::kAvx2) return avx2(body);
#endif
  body(std::type_identity<Vector<4>>{});
}

}  // namespace simd

// Calls `body(begin, end)` on ranges that cover [0, count), where `values` is how many values the
// whole loop reads. Ranges are dealt as threads come free, because degrees are uneven.
template <class Body>
void for_ranges(int64_t count, int64_t values, const Body& body) {
  constexpr int64_t kValuesPerRange = 1 << 16;
  if (count == 0) return;
  const int64_t length = ceil_div(count, 1 + values / kValuesPerRange);
#pragma omp parallel for schedule(dynamic) if (length < count)
  for (int64_t begin = 0; begin < count; begin += length) {
    simd::widest([&](auto /*vector*/) { body(begin, std::min(begin + length, count)); });
  }
}

}  // namespace stoker::layers
