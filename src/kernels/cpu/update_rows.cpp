#include "kernels/common/update_rows.h"

#include <algorithm>
#include <vector>

#include "kernels/cpu/ranges.h"

namespace stoker {
namespace {

constexpr int64_t kEntriesAhead = 4;
constexpr int64_t kFloatsPerLine = 16;
constexpr int64_t kMostPrefetched = 256;  // The hardware follows a longer row by itself.

// A range takes the rows that open in it, even if their entries run on past its end.
template <UpdateRule kRule>
void update_range(const RowUpdate op, int64_t first, int64_t last) {
  std::vector<float> sum(op.width);
  for (int64_t entry = first; entry < last; ++entry) {
    if (const int64_t next = entry + kEntriesAhead; next < op.count) {
      const int64_t start = std::clamp<int64_t>(op.rows[next], 0, op.num_rows) * op.width;
      for (int64_t i = 0; i < std::min(op.width, kMostPrefetched); i += kFloatsPerLine) {
        __builtin_prefetch(op.gradient(next) + i);
        __builtin_prefetch(op.weights + start + i);
        if constexpr (kRule != UpdateRule::kSgd) __builtin_prefetch(op.squares + start + i);
        if constexpr (kRule == UpdateRule::kAdam) __builtin_prefetch(op.means + start + i);
      }
    }
    if (!op.opens_row(entry)) continue;
    const float* gradient = op.gradient(entry);
    for (int64_t repeat = entry + 1; op.continues_row(repeat); ++repeat) {
      const float* const more = op.gradient(repeat);
      for (int64_t i = 0; i < op.width; ++i) sum[i] = gradient[i] + more[i];
      gradient = sum.data();
    }
    const int64_t start = op.rows[entry] * op.width;
#pragma omp simd
    for (int64_t i = 0; i < op.width; ++i) op.apply<kRule>(start + i, gradient[i]);
  }
}

}  // namespace

void update_rows(const RowUpdate& op) {
  dispatch(op.rule, [&]<UpdateRule kRule>(RuleTag<kRule>) {
    for_ranges(op.count, op.count * op.width,
               [&](int64_t first, int64_t last) { update_range<kRule>(op, first, last); });
  });
}

}  // namespace stoker
