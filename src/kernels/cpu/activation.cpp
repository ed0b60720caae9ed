#include "kernels/common/activation.h"

#include <vector>

#include "kernels/cpu/simd.h"

namespace stoker::layers {
namespace {

template <class T>
void activate_rows(const Activation op, const float* bias, int64_t first, int64_t last) {
  const auto width = static_cast<int32_t>(op.x.width);
  for (int64_t row = first; row < last; ++row) {
    const T* const x = static_cast<const T*>(op.x.data) + row * width;
    T* const out = static_cast<T*>(op.out) + row * width;
    const auto write = [&](const auto& factor) {
      for (int32_t i = 0; i < width; ++i) {
        out[i] = T(op.rectified(float(x[i]) + bias[i]) * factor(i));
      }
    };
    if (op.dropout.drops()) {
      write([&, key = op.row_key(row)](int32_t i) { return op.dropout.factor(key, i); });
    } else {
      write([](int32_t) { return 1.0F; });
    }
  }
}

}  // namespace

void activate(const Activation& op) {
  const std::vector<float> zeros(op.bias == nullptr ? op.x.width : 0);
  const float* const bias = op.bias == nullptr ? zeros.data() : op.bias;
  dispatch(op.x.dtype, [&]<class T>(T) {
    for_ranges(op.x.count, op.x.count * op.x.width,
               [&](int64_t first, int64_t last) { activate_rows<T>(op, bias, first, last); });
  });
}

void activate_backward(const ActivationGradient& op) {
  const int64_t count = op.grad.count * op.grad.width;
  dispatch(op.grad.dtype, [&]<class T>(T) {
    for_ranges(count, count, [&](int64_t begin, int64_t end) {
      const ActivationGradient local = op;
      for (int64_t i = begin; i < end; ++i) local.compute<T>(i);
    });
  });
}

}  // namespace stoker::layers
