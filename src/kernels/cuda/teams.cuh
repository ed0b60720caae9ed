// Threads that work together: a block, and a group of lanes within a warp.
//
// A team's code is written once for the whole team, and only the functions that it hands to `each`,
// `sum` and the like learn which member they are. Its own branches and loops are therefore taken by
// all members alike, so every shuffle and barrier is reached by all that it names. The host runs
// those functions member by member, and aborts if a part of a team uses the whole.
//
// A GPU has a copy of the team's variables per thread, so a member may assign only to its own value
// in a `PerLane`. A group's lanes exchange values only through `broadcast` and such reductions; a
// block's threads also through memory.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "kernels/cuda/steps.cuh"
#include "stoker/error.h"

// A loop over an array must be unrolled for the array to stay in registers. One with a stride must
// not be, for nvcc would divide to count its turns.
#ifdef __CUDA_ARCH__
#define STOKER_UNROLL _Pragma("unroll")
#define STOKER_NO_UNROLL _Pragma("unroll 1")
#else
#define STOKER_UNROLL
#define STOKER_NO_UNROLL
#endif

namespace stoker {

// A group's size: a power of two, up to a warp.
class Lanes {
 public:
  // The least that gives each of `items` a lane, or else a warp.
  static constexpr Lanes covering(int64_t items) {
    return Lanes(
        std::bit_width(static_cast<unsigned>(std::clamp<int64_t>(items, 1, kWarpSize) - 1)));
  }

  STOKER_HOST_DEVICE constexpr int count() const { return 1 << shift_; }
  STOKER_HOST_DEVICE constexpr int groups_per_block() const { return kBlockSize >> shift_; }
  STOKER_HOST_DEVICE constexpr int group_of(int thread) const { return thread >> shift_; }
  STOKER_HOST_DEVICE constexpr int lane_of(int thread) const { return thread & (count() - 1); }

  // A bit for each lane of the warp that is in this thread's group.
  STOKER_HOST_DEVICE constexpr uint32_t mask_of(int thread) const {
    return (~0U >> (kWarpSize - count())) << (thread & (kWarpSize - count()));
  }

 private:
  STOKER_HOST_DEVICE constexpr explicit Lanes(int shift) : shift_(shift) {}

  int shift_;
};

namespace detail {

// All are commutative, so every lane of a butterfly ends with the same bits.
struct Add {
  STOKER_HOST_DEVICE float operator()(float a, float b) const { return a + b; }
};
struct Larger {
  STOKER_HOST_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
};
struct Smaller {
  STOKER_HOST_DEVICE uint64_t operator()(uint64_t a, uint64_t b) const { return a < b ? a : b; }
};

#ifdef __CUDACC__
template <class T, class Combine>
__device__ T butterfly(unsigned mask, int lanes, T value, Combine combine) {
  for (int step = 1; step < lanes; step *= 2) {
    value = combine(value, __shfl_xor_sync(mask, value, step));
  }
  return value;
}
#endif

inline void require_all(const HostBlock& block, Scope scope) {
  if (block.scope != scope) fail_kernel("a shuffle or barrier that not all of its threads reach");
}

// Calls `body(i)` for each i in [0, count), a power of two, on behalf of the team of `scope`.
template <class Body>
void split(HostBlock& block, Scope scope, Scope part, int count, int threads_each,
           const Body& body) {
  require_all(block, scope);
  const int first = block.thread, shuffle = block.shuffle & (count - 1);
  block.scope = part;
  for (int i = 0; i < count; ++i) {
    block.thread = first + (i ^ shuffle) * threads_each;
    body(i ^ shuffle);
  }
  block.scope = scope;
  block.thread = first;
}

// Combines in the butterfly's order.
template <class T, class Team, class Body, class Combine>
T reduce_on_host(const Team& team, const Body& body, Combine combine) {
  std::array<T, kBlockSize> values;
  team.each([&](int member) { values[member] = body(member); });
  for (int step = 1; step < team.size(); step *= 2) {
    for (int i = 0; i < team.size(); i += 2 * step) {
      values[i] = combine(values[i], values[i + step]);
    }
  }
  return values[0];
}

}  // namespace detail

// A value in each lane's registers, zero at first.
template <class T>
class PerLane {
  friend class Group;
#ifdef __CUDA_ARCH__
  T value_{};
#else
  std::array<T, kWarpSize> values_{};
#endif
};

class Group {
 public:
  STOKER_HOST_DEVICE Group(Lanes lanes, detail::HostBlock* host) : lanes_(lanes), host_(host) {}

  STOKER_HOST_DEVICE int size() const { return lanes_.count(); }

  template <class Body>
  STOKER_HOST_DEVICE void each(const Body& body) const {
#ifdef __CUDA_ARCH__
    body(lanes_.lane_of(threadIdx.x));
#else
    detail::split(*host_, detail::Scope::kGroup, detail::Scope::kLane, size(), 1, body);
#endif
  }

  // For a lane's function.
  template <class T>
  STOKER_HOST_DEVICE T& own(PerLane<T>& values) const {
#ifdef __CUDA_ARCH__
    return values.value_;
#else
    if (host_->scope != detail::Scope::kLane) detail::fail_kernel("a group that acts as one lane");
    return values.values_[lanes_.lane_of(host_->thread)];
#endif
  }

  // One lane's value, for all.
  template <class T>
  STOKER_HOST_DEVICE T broadcast(const PerLane<T>& values, int lane) const {
#ifdef __CUDA_ARCH__
    auto words = std::bit_cast<std::array<unsigned, sizeof(T) / sizeof(unsigned)>>(values.value_);
    for (unsigned& word : words) word = __shfl_sync(mask(), word, lane, size());
    return std::bit_cast<T>(words);
#else
    detail::require_all(*host_, detail::Scope::kGroup);
    if (!in_range(lane, size())) detail::fail_kernel("a shuffle from outside its group");
    return values.values_[lane];
#endif
  }

  // Of `body(lane)` over the lanes, in a fixed order. `max` passes over NaN.
  template <class Body>
  STOKER_HOST_DEVICE float sum(const Body& body) const {
    return reduce<float>(body, detail::Add{});
  }
  template <class Body>
  STOKER_HOST_DEVICE float max(const Body& body) const {
    return reduce<float>(body, detail::Larger{});
  }
  template <class Body>
  STOKER_HOST_DEVICE uint64_t min(const Body& body) const {
    return reduce<uint64_t>(body, detail::Smaller{});
  }

 private:
  template <class T, class Body, class Combine>
  STOKER_HOST_DEVICE T reduce(const Body& body, Combine combine) const {
#ifdef __CUDA_ARCH__
    return detail::butterfly<T>(mask(), size(), body(lanes_.lane_of(threadIdx.x)), combine);
#else
    return detail::reduce_on_host<T>(*this, body, combine);
#endif
  }

#ifdef __CUDACC__
  __device__ unsigned mask() const {
    return lanes_.mask_of(threadIdx.x);
  }
#endif

  Lanes lanes_;
  detail::HostBlock* host_;  // Null on a GPU.
};

class Block {
 public:
  STOKER_HOST_DEVICE explicit Block(detail::HostBlock* host) : host_(host) {}

  STOKER_HOST_DEVICE static constexpr int size() { return kBlockSize; }

  // Between two barriers, so the block's own code may read what `body` writes to shared memory.
  template <class Body>
  STOKER_HOST_DEVICE void each(const Body& body) const {
#ifdef __CUDA_ARCH__
    barrier();
    body(static_cast<int>(threadIdx.x));
    barrier();
#else
    detail::split(*host_, detail::Scope::kBlock, detail::Scope::kLane, size(), 1, body);
#endif
  }

  // Likewise, calls `body(group, its index in the block)`.
  template <class Body>
  STOKER_HOST_DEVICE void each_group(Lanes lanes, const Body& body) const {
    barrier();
    disperse(lanes, body);
    barrier();
  }

  // The same without barriers, for a `body` that leaves shared memory alone.
  template <class Body>
  STOKER_HOST_DEVICE void disperse(Lanes lanes, const Body& body) const {
    const Group group(lanes, host_);
#ifdef __CUDA_ARCH__
    body(group, lanes.group_of(threadIdx.x));
#else
    detail::split(*host_, detail::Scope::kBlock, detail::Scope::kGroup, lanes.groups_per_block(),
                  lanes.count(), [&](int index) { body(group, index); });
#endif
  }

  template <class Body>
  STOKER_HOST_DEVICE float sum(const Body& body) const {
    return reduce(body, detail::Add{});
  }
  template <class Body>
  STOKER_HOST_DEVICE float max(const Body& body) const {
    return reduce(body, detail::Larger{});
  }

 private:
  STOKER_HOST_DEVICE static void barrier() {
#ifdef __CUDA_ARCH__
    __syncthreads();
#endif
  }

  template <class Body, class Combine>
  STOKER_HOST_DEVICE float reduce(const Body& body, Combine combine) const {
#ifdef __CUDA_ARCH__
    constexpr int kWarps = kBlockSize / kWarpSize;
    __shared__ float of_warps[kWarps];
    each([&](int thread) {
      const float value = detail::butterfly<float>(~0U, kWarpSize, body(thread), combine);
      if (thread % kWarpSize == 0) of_warps[thread / kWarpSize] = value;
    });
    return detail::butterfly(~0U, kWarps, of_warps[threadIdx.x % kWarps], combine);
#else
    return detail::reduce_on_host<float>(*this, body, combine);
#endif
  }

  detail::HostBlock* host_;  // Null on a GPU.
};

struct NothingShared {};

#ifdef __CUDACC__
namespace detail {

// Room for `kResident` blocks on a multiprocessor is 256 / kResident registers a thread.
template <int kResident, class Body>
__global__ void __launch_bounds__(kBlockSize, kResident)
    block_kernel(const __grid_constant__ Body body) {
  __shared__ typename Body::Shared shared;
  body(Block(nullptr), shared, blockIdx.x);
}

}  // namespace detail
#endif

// Calls `body(block, shared, i)` for each i in [0, count). `shared` is the block's shared memory, a
// `Body::Shared`, and holds anything at first.
template <int kResident = 4, class Body>
void for_each_block(const Stream& stream, int64_t count, const Body& body) {
  if (count <= 0) return;
  STOKER_ASSERT(count <= INT32_MAX);
#ifdef __CUDACC__
  if (!detail::on_host(stream)) {
    detail::block_kernel<kResident>
        <<<static_cast<unsigned>(count), kBlockSize, 0, static_cast<cudaStream_t>(stream.handle)>>>(
            body);
    return detail::check(cudaGetLastError());
  }
#endif
  detail::enqueue(stream, detail::Work::kKernel, [count, body] {
    detail::run_blocks(count, [&](int64_t i, detail::HostBlock& host) {
      typename Body::Shared shared;
      std::memset(static_cast<void*>(&shared), 0xff, sizeof(shared));  // NaN, or -1.
      body(Block(&host), shared, i);
    });
  });
}

namespace detail {

template <class Body>
struct Groups {
  using Shared = NothingShared;

  int64_t count;
  int64_t blocks;
  Lanes lanes;
  Body body;

  STOKER_HOST_DEVICE void operator()(const Block& block, Shared& /*shared*/, int64_t index) const {
    block.disperse(lanes, [&](const Group& group, int within) {
      const int64_t step = blocks * lanes.groups_per_block();
      STOKER_NO_UNROLL
      for (int64_t i = index * lanes.groups_per_block() + within; i < count; i += step) {
        body(group, i);
      }
    });
  }
};

}  // namespace detail

// Calls `body(group, i)` for each i in [0, count). Consecutive indices share a warp.
template <class Body>
void for_each_group(const Stream& stream, int64_t count, Lanes lanes, const Body& body,
                    int64_t most_blocks = kMostBlocks) {
  const int64_t blocks = std::min(ceil_div(count, lanes.groups_per_block()), most_blocks);
  for_each_block(stream, blocks, detail::Groups<Body>{count, blocks, lanes, body});
}

}  // namespace stoker
