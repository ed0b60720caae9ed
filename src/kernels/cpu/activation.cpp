#include "kernels/common/activation.h"

#include "kernels/cpu/activate_rows.h"
#include "kernels/cpu/ranges.h"

namespace stoker::layers {

void activate(const Activation& op) {
  dispatch(op.x.dtype, [&]<class T>(T) {
    for_rows(op.x.count, op.x.count * op.x.width, op.x.width,
             [&]<class Vector>(std::type_identity<Vector>, int64_t first, int64_t last) {
               const Activation local = op;
               for (int64_t row = first; row < last; ++row) {
                 activate_row<T, Vector>(local, row,
                                         static_cast<const T*>(local.x.data) + row * local.x.width);
               }
             });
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
