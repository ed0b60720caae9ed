// Which vector instructions the CPU kernels use.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace stoker {

enum class SimdWidth : uint8_t { kBaseline, kAvx2, kAvx512 };

// The widest that this CPU has, within the limit.
SimdWidth simd_width();

// What multiplies bfloat16 faster than float32 on this CPU.
enum class BFloat16Unit : uint8_t { kNone, kAvx512, kAmx };
BFloat16Unit bfloat16_unit();

// Of "baseline", "avx2" and "avx512", those that this CPU has.
std::vector<std::string_view> simd_names();

// Limits later kernels on all threads, so that one machine can test and time every width. Throws
// `InputError` for a name that `simd_names` lacks.
void limit_simd(std::string_view name);

}  // namespace stoker
