#include "core/simd_widths.h"
#include "kernels/cpu/simd.h"
#include "stoker/error.h"

namespace stoker {
namespace {

TEST(SimdWidth, EachLimitSelectsItsOwnVectors) {
  int64_t expected = 4;
  at_each_simd_width([&] {
    int64_t lanes = 0;
    simd::widest([&](auto vector) { lanes = decltype(vector)::type::kLanes; });
    EXPECT_EQ(lanes, expected);
    expected *= 2;
  });
  EXPECT_THROW(limit_simd("mmx"), InputError);
}

}  // namespace
}  // namespace stoker
