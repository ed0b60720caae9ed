// Forward, a group takes one head of an edge. Backward, a lane takes one column of a target and
// goes through its edges, and a hub's edges are shared out among the warps of a block.
#include "kernels/common/pair_scores.h"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/targets.cuh"

namespace stoker::layers {
namespace {

STOKER_HOST_DEVICE inline float gain(float sum, float slope) {
  return sum > 0 ? 1 : slope;
}

template <class T, int kCount>
struct ScorePairs {
  PairScores op;
  Divisor heads;

  STOKER_HOST_DEVICE void operator()(const Group& group, int64_t index) const {
    const Pairs& pairs = op.pairs;
    const Divisor::Result at = heads.divide(index);
    const int64_t source = op.sources[at.quotient], target = op.targets[at.quotient];
    const bool present = in_range(source, pairs.x.count) && in_range(target, pairs.y.count);
    const int width = present ? static_cast<int>(pairs.x.width) : 0, head = at.remainder;
    const float score = group.sum([&](int lane) {
      float total = 0;
      STOKER_NO_UNROLL
      for (int column = lane * kCount; column < width; column += group.size() * kCount) {
        const auto x =
            load<kCount>(static_cast<const T*>(pairs.x.data), pairs.x.start(source, head) + column);
        const auto y =
            load<kCount>(static_cast<const T*>(pairs.y.data), pairs.y.start(target, head) + column);
        const auto att = load<kCount>(pairs.att, head * width + column);
        STOKER_UNROLL
        for (int i = 0; i < kCount; ++i) {
          const float sum = widen(x.values[i]) + widen(y.values[i]);
          total += att.values[i] * sum * gain(sum, pairs.slope);
        }
      }
      return total;
    });
    group.each([&](int lane) { store(op.out, index, Pack<float, 1>{score}, lane == 0); });
  }
};

template <class T>
struct SumGains {
  static constexpr int kDepth = 4;

  struct Sums {
    float gains;
    float of_att;
  };

  struct Shared {
    Sums sums[kBlockSize];
  };

  PairGradient op;
  Divisor width;

  STOKER_HOST_DEVICE void operator()(const Group& group, Target target, int part) const {
    group.each([&](int lane) {
      const int column = part * kWarpSize + lane;
      if (column < op.pairs.y.stride) write(target, column, sum(target, column, 0, 1));
    });
  }

  STOKER_HOST_DEVICE void operator()(const Block& block, Shared& shared, Target hub,
                                     int slice) const {
    block.each([&](int thread) {
      const int column = slice * kWarpSize + thread % kWarpSize;
      if (column >= op.pairs.y.stride) return;
      shared.sums[thread] = sum(hub, column, thread / kWarpSize, kBlockSize / kWarpSize);
    });
    block.each([&](int thread) {
      const int column = slice * kWarpSize + thread;
      if (thread >= kWarpSize || column >= op.pairs.y.stride) return;
      Sums total{};
      for (int other = thread; other < kBlockSize; other += kWarpSize) {
        total.gains += shared.sums[other].gains;
        total.of_att += shared.sums[other].of_att;
      }
      write(hub, column, total);
    });
  }

  // Over every `step`-th of the target's edges from its `first`.
  STOKER_HOST_DEVICE Sums sum(Target target, int column, int first, int step) const {
    struct Term {
      float x;
      float grad;
    };
    const Pairs& pairs = op.pairs;
    const int64_t head = width.divide(column).quotient, stride = pairs.y.stride;
    const float y =
        widen(load_one(static_cast<const T*>(pairs.y.data), target.index * stride + column));
    Sums sums{};
    in_flight<kDepth>(
        target.begin + first, target.end, step,
        [&](int64_t edge, bool active) {
          const int64_t source = load_one(op.edges.sources, edge, active);
          const bool present = active && in_range(source, pairs.x.count);
          const int64_t at = (present ? source : 0) * stride + column;
          return Term{widen(load_one(static_cast<const T*>(pairs.x.data), at, present)),
                      load_one(op.grad, edge * pairs.y.heads + head, present)};
        },
        [&](int64_t /*edge*/, const Term& term, bool /*active*/) {
          const float value = term.x + y, passed = term.grad * gain(value, pairs.slope);
          sums.gains += passed;
          sums.of_att += passed * value;
        });
    return sums;
  }

  STOKER_HOST_DEVICE void write(Target target, int column, Sums sums) const {
    const int64_t at = target.index * op.pairs.y.stride + column;
    const float grad = sums.gains * load_one(op.pairs.att, column);
    store(static_cast<T*>(op.grad_y), at, Pack<T, 1>{narrow<T>(grad)});
    store(op.grad_att, at, Pack<float, 1>{sums.of_att}, op.grad_att != nullptr);
  }
};

}  // namespace

void pair_scores(const Stream& stream, const PairScores& op) {
  const Launch launch(stream, "stoker::pair_scores");
  const Rows& x = op.pairs.x;
  const int64_t multiples =
      multiples_of(x) | multiples_of(op.pairs.y) | place_of(op.pairs.att, sizeof(float));
  with_packs(x.dtype, multiples, [&]<class T, int kCount>() {
    for_each_group(stream, op.num_edges * x.heads, Lanes::covering(x.width / kCount),
                   ScorePairs<T, kCount>{op, Divisor(x.heads)});
  });
}

void pair_scores_backward(const Stream& stream, const PairGradient& op) {
  const Launch launch(stream, "stoker::pair_scores_backward");
  const Rows& y = op.pairs.y;
  const int64_t parts = ceil_div(y.stride, kWarpSize);
  dispatch(y.dtype, [&]<class T>(T) {
    for_each_target(stream, op.edges, {Lanes::covering(y.stride), parts, parts},
                    SumGains<T>{op, Divisor(y.width)});
  });
}

}  // namespace stoker::layers
