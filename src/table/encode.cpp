#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/threads.h"
#include "kernels/common/rows.h"
#include "stoker/table.h"

namespace stoker {
namespace {

constexpr int64_t kValuesPerTask = 1 << 18;

// Each returns the index of a value that does not fit, or -1.

template <class Stored>
int64_t narrow(std::span<const float> row, std::byte* out) {
  const auto values = reinterpret_cast<Stored*>(out);
  const auto overflows = [&](size_t i) {
    constexpr float kLargest = std::numeric_limits<float>::max();
    const int infinite = std::abs(static_cast<float>(values[i])) > kLargest;
    const int was_finite = std::abs(row[i]) <= kLargest;
    return infinite & was_finite;
  };
  int overflowed = 0;
  for (size_t i = 0; i < row.size(); ++i) {
    values[i] = Stored(row[i]);
    overflowed |= overflows(i);
  }
  for (size_t i = 0; overflowed != 0; ++i) {
    if (overflows(i)) return static_cast<int64_t>(i);
  }
  return -1;
}

int64_t quantize(std::span<const float> row, std::byte* out) {
  float largest = 0;
  for (size_t i = 0; i < row.size(); ++i) {
    if (!std::isfinite(row[i])) return static_cast<int64_t>(i);
    largest = std::max(largest, std::abs(row[i]));
  }
  float scale = largest / 127;
  if (std::isinf(scale * 127)) scale = std::nextafter(scale, 0.0F);
  std::memset(out, 0, row_bytes(Encoding::kInt8, std::ssize(row)));
  std::memcpy(out, &scale, sizeof scale);
  if (scale == 0) return -1;
  const auto values = reinterpret_cast<int8_t*>(out + sizeof scale);
  for (size_t i = 0; i < row.size(); ++i) {
    const float steps = std::clamp(row[i] / scale, -127.0F, 127.0F);
    values[i] = static_cast<int8_t>(steps + std::copysign(0.5F, steps));
  }
  return -1;
}

}  // namespace

int64_t encode_rows(std::span<const float> values, int64_t width, Destination out, int threads) {
  if (width == 0) return -1;
  auto* encode = &quantize;
  if (out.encoding != Encoding::kInt8) {
    with_float_type(out.encoding, [&]<class Stored>(Stored) { encode = &narrow<Stored>; });
  }
  struct Misfit {
    int64_t index;
  };
  try {
    parallel_ranges(std::ssize(values) / width, ceil_div(kValuesPerTask, width), threads,
                    [&](int64_t begin, int64_t end) {
                      for (int64_t row = begin; row < end; ++row) {
                        const int64_t misfit =
                            encode(values.subspan(row * width, width),
                                   out.data + row * row_bytes(out.encoding, width));
                        if (misfit >= 0) throw Misfit{row * width + misfit};
                      }
                    });
  } catch (const Misfit& misfit) {
    return misfit.index;
  }
  return -1;
}

}  // namespace stoker
