// A sparse optimiser's step: sums the gradients of each row that has any, and updates that row.
#pragma once

#include <cmath>
#include <cstdint>

#include "stoker/portable.h"
#include "stoker/stream.h"

namespace stoker {

enum class UpdateRule : uint8_t { kSgd, kAdagrad, kRmsProp, kAdam };

struct RowUpdate {
  UpdateRule rule;
  float rate;  // With any decay or bias correction in it.
  float weight_decay;
  float epsilon;
  float mean_gain;    // The newest gradient's share of the running mean,
  float square_gain;  // and of the running mean square.

  int64_t num_rows;
  int64_t width;
  float* weights;
  float* squares;  // Shaped like the weights; null for SGD.
  float* means;    // The same; null except for Adam.

  // Entry i gives row `rows[i]` the gradient in row `order[i]` of `gradients`. The rows ascend, and
  // a row's gradients are summed in this order, so that a step is repeatable.
  int64_t count;
  const int64_t* rows;
  const int64_t* order;
  const float* gradients;

  STOKER_HOST_DEVICE bool opens_row(int64_t entry) const {
    return (entry == 0 || rows[entry - 1] != rows[entry]) && in_range(rows[entry], num_rows);
  }

  STOKER_HOST_DEVICE bool continues_row(int64_t entry) const {
    return entry < count && rows[entry - 1] == rows[entry];
  }

  STOKER_HOST_DEVICE const float* gradient(int64_t entry) const {
    return gradients + order[entry] * width;
  }

  // Updates the value at `at` in the weights.
  template <UpdateRule kRule>
  STOKER_HOST_DEVICE void apply(int64_t at, float summed) const {
    float step = summed + weight_decay * weights[at];
    if constexpr (kRule != UpdateRule::kSgd) {
      const float old = squares[at];
      const float square = kRule == UpdateRule::kAdagrad ? old + step * step
                                                         : old + square_gain * (step * step - old);
      squares[at] = square;
      if constexpr (kRule == UpdateRule::kAdam) step = means[at] += mean_gain * (step - means[at]);
      step /= std::sqrt(square) + epsilon;
    }
    weights[at] -= rate * step;
  }
};

template <UpdateRule kRule>
struct RuleTag {
  static constexpr UpdateRule value = kRule;
};

// Calls `body` with the rule as a `RuleTag`.
template <class Body>
void dispatch(UpdateRule rule, const Body& body) {
  switch (rule) {
    case UpdateRule::kSgd:
      return body(RuleTag<UpdateRule::kSgd>{});
    case UpdateRule::kAdagrad:
      return body(RuleTag<UpdateRule::kAdagrad>{});
    case UpdateRule::kRmsProp:
      return body(RuleTag<UpdateRule::kRmsProp>{});
    case UpdateRule::kAdam:
      return body(RuleTag<UpdateRule::kAdam>{});
  }
}

// On the CPU, with torch's threads.
void update_rows(const RowUpdate& op);

// Enqueued; it does not wait for the device.
void update_rows(const Stream& stream, const RowUpdate& op);

}  // namespace stoker
