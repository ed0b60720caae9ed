#include "core/simd_width.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "stoker/error.h"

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
