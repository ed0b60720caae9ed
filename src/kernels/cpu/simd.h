// Compiles a kernel's loops for each SIMD width, and runs the widest that this CPU has.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "core/simd_width.h"
#include "kernels/cpu/vector.h"
#include "stoker/portable.h"

namespace stoker {
namespace simd {

// `flatten` inlines the body, and all that it calls, into code for the named instruction set.
#ifdef __x86_64__
template <class Body>
[[gnu::target("avx512f,avx512bw,avx512vl,fma,bmi"), gnu::flatten]] void avx512(const Body& body) {
  body(std::type_identity<Vector<16>>{});
}

template <class Body>
[[gnu::target("avx512f,avx512bw,avx512vl,avx512bf16,fma,bmi"), gnu::flatten]] void avx512_bf16(
    const Body& body) {
  body(std::type_identity<Vector<16, true>>{});
}

template <class Body>
[[gnu::target("avx2,fma,bmi"), gnu::flatten]] void avx2(const Body& body) {
  body(std::type_identity<Vector<8>>{});
}
#endif

// Calls `body` with the type of the widest `Vector` that has at most `lanes`, or else four.
template <class Body>
void widest(const Body& body, [[maybe_unused]] int64_t lanes = kMostLanes) {
#ifdef __x86_64__
  if (simd_width() == SimdWidth::kAvx512 && lanes >= 16) return avx512(body);
  if (simd_width() >= SimdWidth::kAvx2 && lanes >= 8) return avx2(body);
#endif
  body(std::type_identity<Vector<4>>{});
}

}  // namespace simd

// Calls `body` with a count from 1 to `kMost` as a constant.
template <int64_t kMost, class Body>
void with_constant(int64_t count, const Body& body) {
  if (count == kMost) return body(std::integral_constant<int64_t, kMost>{});
  if constexpr (kMost > 1) with_constant<kMost - 1>(count, body);
}

// Covers a row with calls of `body(vector type, first column)`: of `Vector`, and then of narrower
// ones.
template <class Vector, class Body>
void for_columns(int64_t width, const Body& body) {
  int64_t at = 0;
  for (; at + Vector::kLanes <= width; at += Vector::kLanes) body(std::type_identity<Vector>{}, at);
  if constexpr (Vector::kLanes > 4) {
    for (; at + 4 <= width; at += 4) body(std::type_identity<simd::Vector<4>>{}, at);
  }
  for (; at < width; ++at) body(std::type_identity<simd::Vector<1>>{}, at);
}

}  // namespace stoker
