// The floating-point types that rows are stored in. Arithmetic is always done in float.
//
// The conversions round to nearest even, as torch's do. They are free of branches, so that loops
// over them vectorise, and are the same code on the host and the device.
#pragma once

#include <bit>
#include <cstdint>

#include "stoker/portable.h"

namespace stoker {
namespace detail {

STOKER_HOST_DEVICE constexpr uint32_t select(bool condition, uint32_t yes, uint32_t no) {
  const uint32_t mask = 0U - static_cast<uint32_t>(condition);
  return (yes & mask) | (no & ~mask);
}

inline constexpr uint32_t kFloatInfinity = 0x7f800000;

}  // namespace detail

// IEEE 754 binary16. A float of 65,520 or more becomes infinite.
struct Float16 {
  Float16() = default;

  STOKER_HOST_DEVICE constexpr explicit Float16(float value) : bits(0) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t size = word & 0x7fffffff;
    const uint32_t normal = (size - kRebias + 0xfff + ((size >> 13) & 1)) >> 13;
    // The last place of 0.5 is the last place of a subnormal, so the addition does the rounding.
    const uint32_t subnormal =
        std::bit_cast<uint32_t>(std::bit_cast<float>(size) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
    const uint32_t finite = detail::select(size < kSmallestNormal, subnormal, normal);
    const uint32_t special = detail::select(size > detail::kFloatInfinity, 0x7e00, 0x7c00);
    bits = static_cast<uint16_t>(((word >> 16) & 0x8000) |
                                 detail::select(size >= kTooLarge, special, finite));
  }

  STOKER_HOST_DEVICE constexpr explicit operator float() const {
    const uint32_t size = bits & 0x7fffU;
    const bool subnormal = size < 0x0400;
    const uint32_t exponent = detail::select(size >= 0x7c00, 2 * kRebias, kRebias);
    // A subnormal is given a leading one, which is then subtracted.
    const float value =
        std::bit_cast<float>((size << 13) + detail::select(subnormal, kSmallestNormal, exponent)) -
        std::bit_cast<float>(detail::select(subnormal, kSmallestNormal, 0));
    return std::bit_cast<float>(std::bit_cast<uint32_t>(value) | ((bits & 0x8000U) << 16));
  }

  uint16_t bits;

 private:
  // As the bits of floats.
  static constexpr uint32_t kRebias = (127 - 15) << 23;
  static constexpr uint32_t kSmallestNormal = (127 - 14) << 23;
  static constexpr uint32_t kTooLarge = (127 + 16) << 23;
};

// The upper half of a float.
struct BFloat16 {
  BFloat16() = default;

  STOKER_HOST_DEVICE constexpr explicit BFloat16(float value) : bits(0) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t rounded = (word + 0x7fff + ((word >> 16) & 1)) >> 16;
    const bool nan = (word & 0x7fffffff) > detail::kFloatInfinity;
    bits = static_cast<uint16_t>(detail::select(nan, 0x7fc0, rounded));
  }

  STOKER_HOST_DEVICE constexpr explicit operator float() const {
    return std::bit_cast<float>(uint32_t{bits} << 16);
  }

  uint16_t bits;
};

enum class Dtype : uint8_t { kFloat32, kFloat16, kBFloat16 };

// Calls `body` with a value of the type that `dtype` names.
template <class Body>
void dispatch(Dtype dtype, const Body& body) {
  switch (dtype) {
    case Dtype::kFloat32:
      return body(float{});
    case Dtype::kFloat16:
      return body(Float16{});
    case Dtype::kBFloat16:
      return body(BFloat16{});
  }
}

// Writes one value, for code that is not worth compiling once per type.
STOKER_HOST_DEVICE inline void store(Dtype dtype, void* array, int64_t index, float value) {
  if (dtype == Dtype::kFloat32) static_cast<float*>(array)[index] = value;
  if (dtype == Dtype::kFloat16) static_cast<Float16*>(array)[index] = Float16(value);
  if (dtype == Dtype::kBFloat16) static_cast<BFloat16*>(array)[index] = BFloat16(value);
}

}  // namespace stoker
