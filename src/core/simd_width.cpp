#include "core/simd_width.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "stoker/error.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace stoker {
namespace {

constexpr std::array<std::string_view, 3> kNames{"baseline", "avx2", "avx512"};

SimdWidth widest_of_cpu() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi")) {
    const bool wide = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    return wide ? SimdWidth::kAvx512 : SimdWidth::kAvx2;
  }
#endif
  return SimdWidth::kBaseline;
}

std::atomic<SimdWidth>& chosen() {
  static std::atomic<SimdWidth> width = widest_of_cpu();
  return width;
}

}  // namespace

SimdWidth simd_width() {
  return chosen().load(std::memory_order_relaxed);
}

BFloat16Unit bfloat16_unit() {
#ifdef __x86_64__
  // A virtual machine traps each CPUID.
  static const bool amx = [] {
    unsigned a = 0, b = 0, c = 0, d = 0;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && (d >> 22 & 1) != 0;
  }();
  if (amx) return BFloat16Unit::kAmx;
  if (__builtin_cpu_supports("avx512bf16")) return BFloat16Unit::kAvx512;
#endif
  return BFloat16Unit::kNone;
}

std::vector<std::string_view> simd_names() {
  return {kNames.begin(), kNames.begin() + static_cast<int>(widest_of_cpu()) + 1};
}

void limit_simd(std::string_view name) {
  const auto names = simd_names();
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    throw InputError(concat("this CPU has no SIMD named ", name, "; its widest is ", names.back()));
  }
  chosen() = static_cast<SimdWidth>(found - names.begin());
}

}  // namespace stoker
