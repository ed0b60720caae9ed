// Bias, ReLU and dropout in one pass over contiguous matrices of one type.
#pragma once

#include "core/random.h"
#include "kernels/common/layer_views.h"
#include "stoker/stream.h"

namespace stoker::layers {

// The mask is a function of a seed, the row and the column, so it is the same on any device.
class Dropout {
 public:
  explicit Dropout(double probability)
      : threshold_(static_cast<int32_t>(probability * (1 << 24))),
        scale_(probability < 1 ? static_cast<float>(1 / (1 - probability)) : 0) {}

  bool drops() const { return threshold_ > 0; }

  // What the values that stay are multiplied by.
  STOKER_HOST_DEVICE float scale() const { return scale_; }

  // A value is dropped if its draw is below this.
  STOKER_HOST_DEVICE uint32_t threshold() const { return threshold_; }

  // 24 bits for a column, or for each of a vector's. The hash has 32 bits because those are the
  // lanes that SIMD can multiply.
  template <class Words>
  STOKER_HOST_DEVICE static Words draw(uint64_t row_key, Words column) {
    Words bits = static_cast<uint32_t>(row_key) + column * 0x9e3779b9U;
    bits = ((bits ^ (bits >> 16)) * 0x85ebca6bU) ^ static_cast<uint32_t>(row_key >> 32);
    return ((bits ^ (bits >> 13)) * 0xc2b2ae35U) >> 8;
  }

  // The scale, or 0.
  STOKER_HOST_DEVICE float factor(uint64_t row_key, uint32_t column) const {
    const bool stays = draw(row_key, column) >= threshold();
    return std::bit_cast<float>(detail::select(stays, std::bit_cast<uint32_t>(scale_), 0));
  }

 private:
  int32_t threshold_;  // Out of 2^24.
  float scale_;
};

// `value`, or 0 where `stopped`, without the branch that would keep a loop from vectorising.
STOKER_HOST_DEVICE inline float zero_if(bool stopped, float value) {
  return std::bit_cast<float>(detail::select(stopped, 0, std::bit_cast<uint32_t>(value)));
}

// out = dropout(relu(x + bias)). NaN stays NaN, so that a run that diverges is noticed.
struct Activation {
  Rows x;
  const float* bias;  // May be null.
  bool relu;
  Dropout dropout;
  const int64_t* seed;  // Beside x, so that the host need not know it. Null without dropout.
  int64_t first_row;    // Of x within the matrix that the mask covers.
  void* out;            // May be x.

  STOKER_HOST_DEVICE uint64_t row_key(int64_t row) const {
    return seed == nullptr ? 0 : Random(*seed).bits(first_row + row);
  }

  STOKER_HOST_DEVICE float rectified(float value) const {
    return zero_if(relu & (value < 0), value);
  }
};

void activate(const Activation& op);
void activate(const Stream& stream, const Activation& op);

// The gradient before ReLU and dropout. Their output is 0 just where either stops it.
struct ActivationGradient {
  Rows grad;
  const void* output;
  Dropout dropout;
  void* out;

  STOKER_HOST_DEVICE float passed(float gradient, float value) const {
    return zero_if(value <= 0, gradient * dropout.scale());
  }

  template <class T>
  void compute(int64_t i) const {
    static_cast<T*>(out)[i] = T(passed(float(static_cast<const T*>(grad.data)[i]),
                                       float(static_cast<const T*>(output)[i])));
  }
};

void activate_backward(const ActivationGradient& op);
void activate_backward(const Stream& stream, const ActivationGradient& op);

}  // namespace stoker::layers
