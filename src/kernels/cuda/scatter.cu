// A group adds a target's gradient to its sources' rows. A lane takes single values, not packs:
// memory performs atomics a sector at a time, so those of one instruction should be neighbours.
#include "kernels/common/aggregate.h"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/targets.cuh"

namespace stoker::layers {
namespace {

constexpr int kDepth = 4;

// A hub's blocks share out its edges.
constexpr int kSlices = 8;

template <class T>
struct AddToSources {
  using Shared = NothingShared;

  Scatter op;
  Lanes lanes;

  STOKER_HOST_DEVICE void operator()(const Group& group, Target target, int head) const {
    group.each([&](int lane) { add_edges(target, 0, 1, head, lane); });
  }

  STOKER_HOST_DEVICE void operator()(const Block& block, Shared& /*shared*/, Target hub,
                                     int slice) const {
    block.disperse(lanes, [&](const Group& group, int within) {
      group.each([&](int lane) {
        for (int head = 0; head < op.out.heads; ++head) {
          add_edges(hub, within * kSlices + slice, lanes.groups_per_block() * kSlices, head, lane);
        }
      });
    });
  }

  // Every `step`-th of the target's edges from its `first`, and with the very first its root.
  STOKER_HOST_DEVICE void add_edges(Target target, int first, int step, int head, int lane) const {
    const float scale = share(op.mean, target.end - target.begin);
    // Heads that shared their input are summed first, and take one atomic.
    const int last_head = op.out.heads == 1 ? static_cast<int>(op.heads) : head + 1;
    for (int64_t edge = target.begin + first; edge < target.end; edge += step) {
      add_row(load_one(op.edges.sources, edge), head, lane, [&](int column) {
        Values sums{};
        STOKER_NO_UNROLL
        for (int h = head; h < last_head; ++h) {
          const float weight = op.weights == nullptr ? 1 : op.weights[edge * op.heads + h];
          accumulate(sums, weight * scale, op.grad.start(target.index, h), column);
        }
        return sums;
      });
    }
    if (!op.with_roots || first != 0) return;
    add_row(target.index, 0, lane, [&](int column) {
      Values sums{};
      accumulate(sums, 1, op.grad.end(target.index), column);
      return sums;
    });
  }

  // A lane's columns lie a group apart.
  using Values = std::array<float, kDepth>;

  STOKER_HOST_DEVICE void accumulate(Values& sums, float weight, int64_t start, int first) const {
    STOKER_UNROLL
    for (int k = 0; k < kDepth; ++k) {
      const int column = first + k * lanes.count();
      sums[k] += weight * widen(load_one(static_cast<const T*>(op.grad.data), start + column,
                                         column < op.out.width));
    }
  }

  template <class From>
  STOKER_HOST_DEVICE void add_row(int64_t row, int head, int lane, const From& from) const {
    if (!in_range(row, op.out.count)) return;
    float* const sums = static_cast<float*>(op.out.data) + op.out.start(row, head);
    for (int first = lane; first < op.out.width; first += kDepth * lanes.count()) {
      const Values values = from(first);
      STOKER_UNROLL
      for (int k = 0; k < kDepth; ++k) {
        const int column = first + k * lanes.count();
        add_atomically(sums, column, values[k], column < op.out.width);
      }
    }
  }
};

}  // namespace

void scatter(const Stream& stream, const Scatter& op) {
  const Launch launch(stream, "stoker::scatter");
  fill_zeros(stream, static_cast<float*>(op.out.data), op.out.count * op.out.heads * op.out.width);
  const Lanes lanes = Lanes::covering(op.out.width);
  dispatch(op.grad.dtype, [&]<class T>(T) {
    for_each_target(stream, op.edges, {lanes, op.out.heads, kSlices}, AddToSources<T>{op, lanes});
  });
}

}  // namespace stoker::layers
