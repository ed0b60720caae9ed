#include "kernels/common/scorers.h"
#include "kernels/cuda/divisor.h"
#include "kernels/cuda/teams.cuh"

namespace stoker::layers {
namespace {

// A thread sums one column of one head, for both ends.
struct Fold {
  Scorers op;
  Divisor width;

  STOKER_HOST_DEVICE void operator()(int64_t index) const {
    const AttentionWeights& in = op.in;
    const Divisor::Result at = width.divide(index);
    float source = 0, target = 0;
    for (int64_t row = at.quotient * in.channels; row < (at.quotient + 1) * in.channels; ++row) {
      const float weight = in.weight[row * in.width + at.remainder];
      source += in.of_sources[row] * weight;
      target += in.of_targets[row] * weight;
    }
    store(op.dtype, op.out, index, source);
    store(op.dtype, op.out, in.heads * in.width + index, target);
  }
};

// A group takes one row of the weight.
template <class T>
struct FoldGradient {
  ScorersGradient op;
  Divisor channels;

  STOKER_HOST_DEVICE void operator()(const Group& group, int64_t row) const {
    const AttentionWeights& in = op.in;
    const T* const sources =
        static_cast<const T*>(op.grad) + channels.divide(row).quotient * in.width;
    const T* const targets = sources + in.heads * in.width;
    const auto width = static_cast<int>(in.width);
    const auto times_row = [&](const T* grad) {
      return group.sum([&](int lane) {
        float sum = 0;
        STOKER_NO_UNROLL
        for (int i = lane; i < width; i += group.size()) {
          sum += float(grad[i]) * in.weight[row * in.width + i];
        }
        return sum;
      });
    };
    const float source = times_row(sources), target = times_row(targets);
    group.each([&](int lane) {
      STOKER_NO_UNROLL
      for (int i = lane; i < width; i += group.size()) {
        op.grad_weight[row * in.width + i] =
            in.of_sources[row] * float(sources[i]) + in.of_targets[row] * float(targets[i]);
      }
      if (lane != 0) return;
      op.grad_sources[row] = source;
      op.grad_targets[row] = target;
    });
  }
};

}  // namespace

void scorers(const Stream& stream, const Scorers& op) {
  const Launch launch(stream, "stoker::scorers");
  for_each(stream, op.in.heads * op.in.width, Fold{op, Divisor(op.in.width)});
}

void scorers_backward(const Stream& stream, const ScorersGradient& op) {
  const Launch launch(stream, "stoker::scorers_backward");
  dispatch(op.dtype, [&]<class T>(T) {
    for_each_group(stream, op.in.heads * op.in.channels, Lanes::covering(op.in.width),
                   FoldGradient<T>{op, Divisor(op.in.channels)});
  });
}

}  // namespace stoker::layers
