// Counter-based randomness: a draw is a pure function of a key and a counter, in integer
// arithmetic, so it is the same on any thread and any device.
#pragma once

#include <cstdint>

#include "stoker/portable.h"

namespace stoker {

// SplitMix64's finaliser: a bijection in which every input bit affects every output bit.
STOKER_HOST_DEVICE constexpr uint64_t mix(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// The high half of the 128-bit product.
STOKER_HOST_DEVICE inline uint64_t multiply_high(uint64_t a, uint64_t b) {
#ifdef __CUDA_ARCH__
  return __umul64hi(a, b);
#else
  return static_cast<uint64_t>((static_cast<__uint128_t>(a) * b) >> 64);
#endif
}

// An endless array of random words.
class Random {
 public:
  STOKER_HOST_DEVICE constexpr explicit Random(uint64_t seed) : key_(mix(seed + kGolden)) {}

  STOKER_HOST_DEVICE constexpr uint64_t bits(uint64_t counter) const {
    return mix(key_ + (counter + 1) * kGolden);
  }

  // Uniform in [0, bound), with a bias under bound / 2^64.
  STOKER_HOST_DEVICE int64_t below(int64_t bound, uint64_t counter) const {
    return static_cast<int64_t>(multiply_high(bits(counter), static_cast<uint64_t>(bound)));
  }

  // An independent array. A counter should serve for either a draw or a fork, not both.
  STOKER_HOST_DEVICE constexpr Random fork(uint64_t counter) const {
    Random child = *this;
    child.key_ = bits(counter);
    return child;
  }

 private:
  static constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;
  uint64_t key_;
};

}  // namespace stoker
