// A warp takes an edge, and a group within it each head. Narrow rows leave room for more edges.
#include "kernels/common/aggregate.h"
#include "kernels/cuda/divisor.h"
#include "kernels/cuda/packs.cuh"

namespace stoker::layers {
namespace {

constexpr int64_t kFewestLanes = 4;

template <class T, int kCount>
struct MultiplyEnds {
  static constexpr int kDepth = sizeof(Pack<T, kCount>) == kWidestAccess ? 2 : 4;

  struct Ends {
    Pack<T, kCount> x;
    Pack<T, kCount> y;
  };

  EdgeProducts op;
  Divisor heads;

  STOKER_HOST_DEVICE void operator()(const Group& group, int64_t index) const {
    const Divisor::Result at = heads.divide(index);
    const int64_t source = op.ids.of(op.sources[at.quotient]), target = op.targets[at.quotient];
    const bool present = in_range(source, op.x.count) && in_range(target, op.y.count);
    const float product = group.sum([&](int lane) {
      return present ? multiply(op.x.start(source, at.remainder), op.y.start(target, at.remainder),
                                lane, group.size())
                     : 0;
    });
    group.each([&](int lane) { store(op.out, index, Pack<float, 1>{product}, lane == 0); });
  }

  // Over every `step`-th pack from `first`.
  STOKER_HOST_DEVICE float multiply(int64_t x, int64_t y, int first, int step) const {
    float sum = 0;
    in_flight<kDepth>(
        first, static_cast<int>(op.x.width) / kCount, step,
        [&](int pack, bool active) {
          return Ends{load<kCount>(static_cast<const T*>(op.x.data), x + pack * kCount, active),
                      load<kCount>(static_cast<const T*>(op.y.data), y + pack * kCount, active)};
        },
        [&](int /*pack*/, const Ends& ends, bool /*active*/) {
          STOKER_UNROLL
          for (int i = 0; i < kCount; ++i) sum += widen(ends.x.values[i]) * widen(ends.y.values[i]);
        });
    return sum;
  }
};

}  // namespace

void edge_products(const Stream& stream, const EdgeProducts& op) {
  const Launch launch(stream, "stoker::edge_products");
  const int64_t share =
      std::max<int64_t>(kWarpSize / Lanes::covering(op.heads).count(), kFewestLanes);
  with_packs(op.x.dtype, multiples_of(op.x) | multiples_of(op.y), [&]<class T, int kCount>() {
    for_each_group(stream, op.num_edges * op.heads,
                   Lanes::covering(std::min(share, op.x.width / kCount)),
                   MultiplyEnds<T, kCount>{op, Divisor(op.heads)});
  });
}

}  // namespace stoker::layers
