// Work over each target's edges, at any degree. A group takes an ordinary target. A hub is cut into
// slices, each for a block whose threads share out its edges: so nothing is combined across blocks,
// and one launch does all, repeatably and without scratch memory.
#pragma once

#include "core/search.h"
#include "kernels/common/layer_views.h"
#include "kernels/cuda/divisor.h"
#include "kernels/cuda/teams.cuh"

namespace stoker::layers {

// The least degree of a hub. Some edge of every hub has an index that is a multiple of this, so
// probing those edges finds them all.
inline constexpr int64_t kHubDegree = 512;

// A target, with its edges.
struct Target {
  int64_t index;
  int64_t begin;
  int64_t end;

  STOKER_HOST_DEVICE bool is_hub() const { return end - begin >= kHubDegree; }
};

// How a target's work divides into independent pieces.
struct Split {
  Lanes lanes;
  int64_t parts;   // Of an ordinary target, for a group each.
  int64_t slices;  // Of a hub, for a block each.
};

template <class Body>
class Targets {
 public:
  // A block makes several probes at once, so that few blocks are spent where there is no hub.
  static constexpr int kProbes = 16;

  struct Shared {
    Target found[kProbes];
    typename Body::Shared of_body;
  };

  Targets(SortedEdges edges, Split split, const Body& body)
      : body_(body),
        edges_(edges),
        lanes_(split.lanes),
        parts_(split.parts),
        slices_(split.slices),
        groups_(edges.num_targets * split.parts),
        hub_blocks_(groups_ == 0 || edges.num_edges < kHubDegree
                        ? 0
                        : ceil_div(edges.num_edges, kHubDegree * kProbes) * split.slices) {}

  int64_t blocks() const { return hub_blocks_ + ceil_div(groups_, lanes_.groups_per_block()); }

  // Hubs come first, as they take longest.
  STOKER_HOST_DEVICE void operator()(const Block& block, Shared& shared, int64_t index) const {
    index < hub_blocks_ ? take_hubs(block, shared, index) : take_others(block, index - hub_blocks_);
  }

 private:
  STOKER_HOST_DEVICE void take_others(const Block& block, int64_t index) const {
    block.disperse(lanes_, [&](const Group& group, int within) {
      const int64_t i = index * lanes_.groups_per_block() + within;
      if (i >= groups_) return;
      const Divisor::Result at = parts_.divide(i);
      const Target target = target_at(at.quotient);
      if (!target.is_hub()) body_(group, target, at.remainder);
    });
  }

  STOKER_HOST_DEVICE void take_hubs(const Block& block, Shared& shared, int64_t index) const {
    const Divisor::Result at = slices_.divide(index);
    block.each([&](int thread) {
      if (thread >= kProbes) return;
      shared.found[thread] = probe((at.quotient * kProbes + thread) * kHubDegree);
    });
    for (const Target& target : shared.found) {
      if (target.is_hub()) body_(block, shared.of_body, target, at.remainder);
    }
  }

  // The target of `edge` if no earlier probe meets it, and otherwise one without edges.
  STOKER_HOST_DEVICE Target probe(int64_t edge) const {
    const Target target = target_at(last_not_above(edges_.offsets, edges_.num_targets, edge));
    return in_range(edge - target.begin, kHubDegree) ? target : Target{};
  }

  STOKER_HOST_DEVICE Target target_at(int64_t index) const {
    return {index, edges_.begin(index), edges_.end(index)};
  }

  Body body_;
  SortedEdges edges_;
  Lanes lanes_;
  Divisor parts_;
  Divisor slices_;
  int64_t groups_;
  int64_t hub_blocks_;
};

// Calls `body(group, target, part)` for each part of an ordinary target, and
// `body(block, shared, target, slice)` for each slice of a hub, where `shared` is a `Body::Shared`.
template <int kResident = 4, class Body>
void for_each_target(const Stream& stream, SortedEdges edges, Split split, const Body& body) {
  const Targets<Body> targets(edges, split, body);
  for_each_block<kResident>(stream, targets.blocks(), targets);
}

}  // namespace stoker::layers
