// Replaces the self loops among sorted edges by one for each target, without sorting again.
#pragma once

#include "kernels/common/layer_views.h"
#include "stoker/stream.h"

namespace stoker::layers {

// A target's new loop follows its other edges. Old loops become padding at the end, with source 0
// and target `num_targets`, so the result always has an edge more for each target.
struct SelfLoops {
  SortedEdges edges;
  const int64_t* targets;
  const int64_t* kept;  // For each edge, how many are not self loops, up to and including it.
  int64_t* new_offsets;
  int64_t* new_sources;
  int64_t* new_targets;
  int64_t* order;  // Where each edge stood. The new loops count as following all the old edges.

  // One for each edge and each offset. They are independent of each other.
  int64_t steps() const { return edges.num_edges + edges.num_targets + 1; }

  STOKER_HOST_DEVICE void operator()(int64_t step) const {
    if (step < edges.num_edges) return move(step);
    const int64_t target = step - edges.num_edges;
    new_offsets[target] = kept_before(edges.begin(target)) + target;
    if (target < edges.num_targets)
      put(kept_before(edges.end(target)) + target, target, target, step);
  }

 private:
  STOKER_HOST_DEVICE int64_t kept_before(int64_t edge) const {
    return edge == 0 ? 0 : kept[edge - 1];
  }

  STOKER_HOST_DEVICE void move(int64_t edge) const {
    const int64_t loops = edges.num_targets, end = edges.begin(loops), rank = kept_before(edge);
    if (edge >= end) {
      put(edge + loops, 0, loops, edge);
    } else if (kept[edge] == rank) {
      put(kept_before(end) + loops + edge - rank, 0, loops, edge);
    } else {
      put(rank + targets[edge], edges.sources[edge], targets[edge], edge);
    }
  }

  STOKER_HOST_DEVICE void put(int64_t place, int64_t source, int64_t target, int64_t from) const {
    if (!in_range(place, edges.num_edges + edges.num_targets)) return;
    new_sources[place] = source;
    new_targets[place] = target;
    order[place] = from;
  }
};

void replace_self_loops(const SelfLoops& op);
void replace_self_loops(const Stream& stream, const SelfLoops& op);

}  // namespace stoker::layers
