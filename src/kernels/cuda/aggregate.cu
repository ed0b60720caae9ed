// A group sums one row of the result. Its lanes first look up an edge each, so that all the ids
// wait for memory together. Then they go through those edges, each summing one pack of columns.
#include "kernels/common/aggregate.h"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/targets.cuh"

namespace stoker::layers {
namespace {

// Rows that a group has in flight. No group is smaller.
constexpr int kDepth = 4;

// Where heads share their input, a lane sums this many from one read of it, in packs of as many.
constexpr int kSharedHeads = 4;

// A hub is sliced by columns, into pieces that memory still delivers without waste.
constexpr int kSliceBytes = 2 * kSectorBytes;

template <class T, int kCount, int kHeads>
class SumRows {
  using Sum = Pack<float, kCount>;

 public:
  struct Shared {
    Sum sums[kBlockSize];
  };

  static void enqueue(const Stream& stream, const Aggregation& op) {
    const SumRows body(op);
    const Split split{.lanes = Lanes::covering(std::max(body.packs_, kDepth)),
                      .parts = op.out.heads / kHeads,
                      .slices = op.out.heads * ceil_div(body.packs_, kSliceLanes)};
    for_each_target<kResident>(stream, op.edges, split, body);
  }

  STOKER_HOST_DEVICE void operator()(const Group& group, Target target, int part) const {
    const int head = part * kHeads;
    const int64_t root = root_of(target, head);
    for (int first = 0; first < packs_; first += group.size()) {
      auto sums = sum<kHeads>(group, target.begin, target.end, group.size(), head, first);
      group.each([&](int lane) {
        const int pack = first + lane;
        if (pack >= packs_) return;
        STOKER_UNROLL
        for (int h = 0; h < kHeads; ++h) write(target, head + h, pack, group.own(sums)[h]);
        copy_root(target, head, pack, root);
      });
    }
  }

  STOKER_HOST_DEVICE void operator()(const Block& block, Shared& shared, Target hub,
                                     int slice) const {
    const Divisor::Result at = out_heads_.divide(slice);
    const int head = at.remainder, first = static_cast<int>(at.quotient) * kSliceLanes;
    constexpr Lanes kLanes = Lanes::covering(kSliceLanes);
    block.each_group(kLanes, [&](const Group& group, int within) {
      const int thread = within * kSliceLanes;
      auto sums = sum<1>(group, hub.begin + thread, hub.end, kBlockSize, head, first);
      group.each([&](int lane) { shared.sums[thread + lane] = group.own(sums)[0]; });
    });
    block.each([&](int thread) {
      if (thread >= kSliceLanes || first + thread >= packs_) return;
      Sum total{};
      for (int other = thread; other < kBlockSize; other += kSliceLanes) {
        add(total, 1, shared.sums[other]);
      }
      write(hub, head, first + thread, total);
      copy_root(hub, head, first + thread, root_of(hub, head));
    });
  }

 private:
  // More in flight, or more sums, take more registers.
  static constexpr int kResident = kHeads > 1 || sizeof(Pack<T, kCount>) == kWidestAccess ? 3 : 4;

  static constexpr int kSliceLanes = kSliceBytes / sizeof(Pack<T, kCount>);
  static_assert(kDepth <= kSliceLanes && kSliceLanes <= kWarpSize);

  template <int kTile>
  using Sums = std::array<Sum, kTile>;

  explicit SumRows(const Aggregation& op)
      : op_(op), packs_(static_cast<int>(op.x.width / kCount)), out_heads_(op.out.heads) {}

  // Of `kTile` heads from `out_head`, the packs from `first_pack`, one to a lane. It takes as many
  // edges as the group has lanes, every `step` from `first`.
  template <int kTile>
  STOKER_HOST_DEVICE PerLane<Sums<kTile>> sum(const Group& group, int64_t first, int64_t end,
                                              int step, int out_head, int first_pack) const {
    PerLane<Sums<kTile>> sums;
    const int last_head =
        kHeads == 1 && op_.out.heads == 1 ? static_cast<int>(op_.heads) : out_head + 1;
    for (; first < end; first += step) {
      const auto count = static_cast<int>(std::min<int64_t>(end - first, group.size()));
      for (int head = out_head; head < last_head; ++head) {
        add_edges<kTile>(group, sums, first, count, head, first_pack);
      }
    }
    return sums;
  }

  template <int kTile>
  STOKER_HOST_DEVICE void add_edges(const Group& group, PerLane<Sums<kTile>>& sums, int64_t first,
                                    int count, int head, int first_pack) const {
    // An absent edge has a negative start, and no weight.
    PerLane<int64_t> starts;
    PerLane<Pack<float, kTile>> weights;
    group.each([&](int lane) {
      const int64_t edge = first + lane;
      const int64_t source = load_one(op_.edges.sources, edge, lane < count);
      Pack<float, kTile> weight{{1}};
      if (kTile > 1 || op_.weights != nullptr) {
        weight = load<kTile>(op_.weights, edge * op_.heads + head, lane < count);
      }
      const int64_t row = lane < count ? op_.ids.of(source) : -1;
      const bool present = in_range(row, op_.x.count);
      group.own(starts) = present ? op_.x.start(row, head) : -1;
      if (present) group.own(weights) = weight;
    });
    STOKER_NO_UNROLL
    for (int done = 0; done < count; done += kDepth) {
      PerLane<Pack<T, kCount>> rows[kDepth];
      STOKER_UNROLL
      for (int k = 0; k < kDepth; ++k) {
        const int64_t start = group.broadcast(starts, done + k);
        group.each([&](int lane) {
          const int pack = first_pack + lane;
          group.own(rows[k]) =
              load<kCount>(x(), start + pack * kCount, start >= 0 && pack < packs_);
        });
      }
      STOKER_UNROLL
      for (int k = 0; k < kDepth; ++k) {
        const Pack<float, kTile> weight = group.broadcast(weights, done + k);
        group.each([&](int /*lane*/) {
          STOKER_UNROLL
          for (int h = 0; h < kTile; ++h)
            add(group.own(sums)[h], weight.values[h], group.own(rows[k]));
        });
      }
    }
  }

  template <class Value>
  STOKER_HOST_DEVICE static void add(Sum& sum, float weight, const Pack<Value, kCount>& row) {
    STOKER_UNROLL
    for (int i = 0; i < kCount; ++i) sum.values[i] += weight * widen(row.values[i]);
  }

  STOKER_HOST_DEVICE void write(Target target, int head, int pack, const Sum& sum) const {
    const float scale = op_.scale(target.end - target.begin);
    store_as<kCount>(op_.out.dtype, op_.out.data, op_.out.start(target.index, head) + pack * kCount,
                     [&](int i) { return sum.values[i] * scale; });
  }

  // Whoever sums a target's first head also copies its root.
  STOKER_HOST_DEVICE bool has_root(int head) const {
    return kHeads == 1 && op_.with_roots && head == 0;
  }

  STOKER_HOST_DEVICE int64_t root_of(Target target, int head) const {
    return has_root(head) ? op_.ids.of(target.index) : -1;
  }

  STOKER_HOST_DEVICE void copy_root(Target target, int head, int pack, int64_t root) const {
    if (!has_root(head)) return;
    const bool present = in_range(root, op_.x.count);
    const auto own = load<kCount>(x(), op_.x.start(present ? root : 0, 0) + pack * kCount, present);
    store_as<kCount>(op_.out.dtype, op_.out.data, op_.out.end(target.index) + pack * kCount,
                     [&](int i) { return widen(own.values[i]); });
  }

  STOKER_HOST_DEVICE const T* x() const { return static_cast<const T*>(op_.x.data); }

  Aggregation op_;
  int packs_;
  Divisor out_heads_;
};

bool shares_input(const Aggregation& op) {
  return op.x.heads == 1 && op.out.heads == op.heads && op.weights != nullptr && !op.with_roots &&
         (op.heads | place_of(op.weights, sizeof(float))) % kSharedHeads == 0;
}

}  // namespace

void aggregate(const Stream& stream, const Aggregation& op) {
  const Launch launch(stream, "stoker::aggregate");
  const int64_t multiples = multiples_of(op.x) | multiples_of(op.out);
  if (shares_input(op) && multiples % kSharedHeads == 0) {
    return dispatch(op.x.dtype, [&]<class T>(T) {
      SumRows<T, kSharedHeads, kSharedHeads>::enqueue(stream, op);
    });
  }
  with_packs(op.x.dtype, multiples,
             [&]<class T, int kCount>() { SumRows<T, kCount, 1>::enqueue(stream, op); });
}

}  // namespace stoker::layers
