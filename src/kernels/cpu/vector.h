// A SIMD register's worth of floats, at any width.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/dtype.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace stoker::simd {

inline constexpr int64_t kMostLanes = 16;

template <class T, int kCount>
struct Several {
  using Type [[gnu::vector_size(kCount * sizeof(T))]] = T;
};

template <int kCount>
using WordsOf = typename Several<uint32_t, kCount>::Type;

// Between values of 16 bits in memory and the low halves of words. Vectors go by reference, as the
// wide ones are compiled for another instruction set than their callers.
template <class Words>
void widen(const void* from, Words& words) {
  typename Several<uint16_t, sizeof(Words) / 4>::Type halves;
  std::memcpy(&halves, from, sizeof(halves));
  words = __builtin_convertvector(halves, Words);
}

template <class Words>
void narrow(const Words& words, void* to) {
  const auto halves =
      __builtin_convertvector(words, typename Several<uint16_t, sizeof(Words) / 4>::Type);
  std::memcpy(to, &halves, sizeof(halves));
}

#ifdef __x86_64__
// GCC would take these in two halves. The masked forms leave no lane undefined for it to warn of.
[[gnu::target("avx2")]] inline void widen(const void* from, WordsOf<8>& words) {
  words = WordsOf<8>(_mm256_cvtepu16_epi32(_mm_loadu_si128(static_cast<const __m128i*>(from))));
}

[[gnu::target("avx512f")]] inline void widen(const void* from, WordsOf<16>& words) {
  words = WordsOf<16>(
      _mm512_maskz_cvtepu16_epi32(0xffff, _mm256_loadu_si256(static_cast<const __m256i*>(from))));
}

[[gnu::target("avx512f")]] inline void narrow(const WordsOf<16>& words, void* to) {
  _mm256_storeu_si256(static_cast<__m256i*>(to),
                      _mm512_maskz_cvtepi32_epi16(0xffff, __m512i(words)));
}

[[gnu::target("avx512f,avx512bf16")]] inline void round_to_bfloat16(
    const Several<float, 16>::Type& lanes, void* to) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), __m256i(_mm512_cvtneps_pbh(lanes)));
}

[[gnu::target("avx512f,avx512bf16")]] inline void add_pairs(Several<float, 16>::Type& sums,
                                                            const Several<float, 16>::Type& left,
                                                            const Several<float, 16>::Type& right) {
  sums = _mm512_dpbf16_ps(sums, __m512bh(left), __m512bh(right));
}

[[gnu::target("avx512f,avx512bf16")]] inline void add_pairs(Several<float, 16>::Type& sums,
                                                            float pair,
                                                            const Several<float, 16>::Type& pairs) {
  sums = _mm512_dpbf16_ps(sums, __m512bh(pairs), __m512bh(_mm512_set1_ps(pair)));
}
#endif

// Nothing here compares vectors, which GCC does lane by lane in code that is inlined into a wider
// instruction set. With `kPairs` it uses AVX-512's bfloat16 instructions, which flush subnormals.
template <int kCount, bool kPairs = false>
struct alignas(kCount * sizeof(float)) Vector {
  static constexpr int64_t kLanes = kCount;
  static constexpr int64_t kRegisters = kCount == kMostLanes ? 32 : 16;
  using Lanes = typename Several<float, kCount>::Type;
  using Words = WordsOf<kCount>;

  // All ones where `left` is the less. Both are below 2^31.
  static Words below(Words left, Words right) { return 0 - ((left - right) >> 31); }

  // Addresses need no alignment. Values are converted as their own types would.
  template <class T>
  static Vector load(const T* from) {
    if constexpr (std::is_same_v<T, float>) {
      Vector vector;
      std::memcpy(&vector.lanes, from, sizeof(Lanes));
      return vector;
    } else {
      Words words;
      widen(from, words);
      if constexpr (std::is_same_v<T, BFloat16>) return {std::bit_cast<Lanes>(words << 16)};
      const Words size = words & 0x7fff, subnormal = below(size, Words{} + 0x400);
      const Words rebias = Words{} + ((127 - 15) << 23);
      const Words normal = (size << 13) + rebias + (rebias & below(Words{} + 0x7bff, size));
      // The last place of 0.5 is the last place of a subnormal.
      const auto tiny = std::bit_cast<Words>(std::bit_cast<Lanes>(size | 0x3f000000) - 0.5F);
      return {std::bit_cast<Lanes>((tiny & subnormal) | (normal & ~subnormal) |
                                   (words & 0x8000) << 16)};
    }
  }

  template <class T>
  void store(T* to) const {
    if constexpr (std::is_same_v<T, BFloat16> && kPairs) {
      round_to_bfloat16(lanes, to);
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      const auto words = std::bit_cast<Words>(lanes);
      const Words nan = not_a_number();
      const Words rounded = (words + 0x7fff + ((words >> 16) & 1)) >> 16;
      narrow(Words((nan & 0x7fc0) | (rounded & ~nan)), to);
    } else if constexpr (std::is_same_v<T, Float16>) {
      float values[kCount];
      std::memcpy(values, &lanes, sizeof(lanes));
      for (int i = 0; i < kCount; ++i) to[i] = Float16(values[i]);
    } else {
      std::memcpy(to, &lanes, sizeof(lanes));
    }
  }

  // 0, 1, 2 and so on.
  static Words numbers() {
    static constexpr uint32_t kNumbers[kMostLanes] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                      8, 9, 10, 11, 12, 13, 14, 15};
    Words words;
    std::memcpy(&words, kNumbers, sizeof(words));
    return words;
  }

  // Words of two bfloat16s, from floats that are exactly such values.
  static Vector paired(Vector low, Vector high) {
    return {std::bit_cast<Lanes>(low.words() >> 16 | high.words())};
  }

  // Adds `word` times each lane of `other`. With `kPairs` both are such words, and the two products
  // are added.
  void add_product(float word, const Vector& other) {
    if constexpr (kPairs) {
      add_pairs(lanes, word, other.lanes);
    } else {
      lanes += word * other.lanes;
    }
  }

  // The same lane by lane.
  void add_products(const Vector& left, const Vector& right) {
    if constexpr (kPairs) {
      add_pairs(lanes, left.lanes, right.lanes);
    } else {
      lanes += left.lanes * right.lanes;
    }
  }

  Words words() const { return std::bit_cast<Words>(lanes); }
  Words not_a_number() const {
    return below(Words{} + detail::kFloatInfinity, words() & 0x7fffffff);
  }

  Words negative() const { return (0 - (words() >> 31)) & ~not_a_number(); }
  Words not_positive() const { return negative() | below(words() & 0x7fffffff, Words{} + 1); }

  // With zeros where the mask has ones.
  Vector without(Words mask) const { return {std::bit_cast<Lanes>(words() & ~mask)}; }

  Vector from_lane(int64_t first) const {
    return without(below(numbers(), Words{} + static_cast<uint32_t>(first)));
  }

  // NaN stays NaN.
  Vector rectified() const { return without(negative()); }

  float total() const {
    if constexpr (kCount == 1) {
      return lanes[0];
    } else {
      Vector<kCount / 2> halves[2];
      std::memcpy(static_cast<void*>(halves), &lanes, sizeof(lanes));
      return Vector<kCount / 2>{halves[0].lanes + halves[1].lanes}.total();
    }
  }

  Lanes lanes;
};

}  // namespace stoker::simd
