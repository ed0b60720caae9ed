// A group takes a row, and a lane several packs of it, so that it derives the row's key once for
// all.
#include "kernels/common/activation.h"
#include "kernels/cuda/packs.cuh"

namespace stoker::layers {
namespace {

constexpr int kDepth = 4;

template <class T, int kCount>
struct ActivateRows {
  Activation op;

  STOKER_HOST_DEVICE void operator()(const Group& group, int64_t row) const {
    const uint64_t key = op.row_key(row);
    const int64_t start = row * op.x.width;
    group.each([&](int lane) {
      in_flight<kDepth>(
          lane * kCount, static_cast<int>(op.x.width), group.size() * kCount,
          [&](int column, bool active) {
            return load<kCount>(static_cast<const T*>(op.x.data), start + column, active);
          },
          [&](int column, const Pack<T, kCount>& x, bool active) {
            if (!active) return;
            const auto bias = load<kCount>(op.bias, column, op.bias != nullptr);
            store(static_cast<T*>(op.out), start + column, pack_of<T, kCount>([&](int i) {
                    return op.rectified(widen(x.values[i]) + bias.values[i]) *
                           op.dropout.factor(key, column + i);
                  }));
          });
    });
  }
};

// Rows do not matter here, so a warp takes consecutive packs of the whole matrix.
template <class T, int kCount>
struct PassGradient {
  ActivationGradient op;

  STOKER_HOST_DEVICE void operator()(const Group& warp, int64_t index) const {
    warp.each([&](int lane) {
      const int64_t at = (index * kWarpSize + lane) * kCount;
      if (at >= op.grad.count * op.grad.width) return;
      const auto grad = load<kCount>(static_cast<const T*>(op.grad.data), at);
      const auto output = load<kCount>(static_cast<const T*>(op.output), at);
      store(static_cast<T*>(op.out), at, pack_of<T, kCount>([&](int i) {
              return op.passed(widen(grad.values[i]), widen(output.values[i]));
            }));
    });
  }
};

}  // namespace

void activate(const Stream& stream, const Activation& op) {
  const Launch launch(stream, "stoker::activate");
  const int64_t multiples =
      multiples_of(op.x) | place_of(op.out, op.x.dtype) | place_of(op.bias, sizeof(float));
  with_packs(op.x.dtype, multiples, [&]<class T, int kCount>() {
    const Lanes lanes = lanes_for_row(op.x.width / kCount, sizeof(T) * kCount, kDepth);
    for_each_group(stream, op.x.count, lanes, ActivateRows<T, kCount>{op});
  });
}

void activate_backward(const Stream& stream, const ActivationGradient& op) {
  const Launch launch(stream, "stoker::activate_backward");
  const Dtype dtype = op.grad.dtype;
  const int64_t count = op.grad.count * op.grad.width;
  const int64_t multiples =
      count | place_of(op.grad.data, dtype) | place_of(op.output, dtype) | place_of(op.out, dtype);
  with_packs(dtype, multiples, [&]<class T, int kCount>() {
    for_each_group(stream, ceil_div(count / kCount, kWarpSize), Lanes::covering(kWarpSize),
                   PassGradient<T, kCount>{op});
  });
}

}  // namespace stoker::layers
