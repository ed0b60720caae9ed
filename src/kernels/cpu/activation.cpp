#include "kernels/common/activation.h"

#include "kernels/cpu/row_loops.h"
#include "kernels/cpu/simd.h"

namespace stoker::layers {

void activate(const Activation& op) {
  dispatch(op.x.dtype, [&]<class T>(T) {
    for_ranges(op.x.count, op.x.count * op.x.width,
               [&](int64_t first, int64_t last) { activate_rows<T>(op, first, last); });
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
