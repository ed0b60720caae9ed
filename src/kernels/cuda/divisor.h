// A GPU has no instruction for integer division: at 64 bits it calls a routine of about a hundred.
#pragma once

#include <cstdint>

#include "core/random.h"

namespace stoker {

// Divides by multiplying. It is exact while the dividend times the divisor is below 2^64.
class Divisor {
 public:
  struct Result {
    int64_t quotient;
    int remainder;
  };

  // One that is 0 may exist, but not divide.
  explicit Divisor(int64_t divisor)
      : divisor_(static_cast<int>(divisor)), inverse_(divisor > 1 ? UINT64_MAX / divisor + 1 : 0) {}

  STOKER_HOST_DEVICE Result divide(int64_t dividend) const {
    const auto quotient =
        inverse_ == 0 ? dividend : static_cast<int64_t>(multiply_high(dividend, inverse_));
    return {quotient, static_cast<int>(dividend - quotient * divisor_)};
  }

 private:
  int divisor_;
  uint64_t inverse_;
};

}  // namespace stoker
