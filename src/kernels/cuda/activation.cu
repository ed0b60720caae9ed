#include "kernels/common/activation.h"
#include "kernels/cuda/steps.cuh"

namespace stoker::layers {
namespace {

// A thread takes a few columns of a row, `lanes` apart, and so derives the row's key once for all.
constexpr int kColumns = 4;

template <class T>
struct ActivateColumns {
  Activation op;
  int64_t lanes;

  STOKER_HOST_DEVICE void operator()(int64_t index) const {
    const int64_t row = index / lanes;
    const uint64_t key = op.row_key(row);
    const T* const x = static_cast<const T*>(op.x.data) + row * op.x.width;
    T* const out = static_cast<T*>(op.out) + row * op.x.width;
    for (int64_t i = index - row * lanes; i < op.x.width; i += lanes) {
      const float value = float(x[i]) + (op.bias == nullptr ? 0 : op.bias[i]);
      out[i] = T(op.rectified(value) * op.dropout.factor(key, static_cast<uint32_t>(i)));
    }
  }
};

template <class T>
struct PassGradient {
  ActivationGradient op;

  STOKER_HOST_DEVICE void operator()(int64_t index) const { op.compute<T>(index); }
};

}  // namespace

void activate(const Stream& stream, const Activation& op) {
  const Launch launch(stream, "stoker::activate");
  const int64_t lanes = ceil_div(op.x.width, kColumns);
  dispatch(op.x.dtype, [&](auto value) {
    for_each(stream, op.x.count * lanes, ActivateColumns<decltype(value)>{op, lanes});
  });
}

void activate_backward(const Stream& stream, const ActivationGradient& op) {
  const Launch launch(stream, "stoker::activate_backward");
  dispatch(op.grad.dtype, [&](auto value) {
    for_each(stream, op.grad.count * op.grad.width, PassGradient<decltype(value)>{op});
  });
}

}  // namespace stoker::layers
