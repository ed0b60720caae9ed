// Size-constrained label propagation, a window at a time. Results do not depend on `threads`.
#pragma once

#include "graph/partition/window.h"

namespace stoker::partition {

// Views arrays with one entry for each node. A cluster is named after the node that began it.
struct Clusters {
  std::span<const uint32_t> sizes;  // Of nodes; each from 1 to 2^30.
  std::span<Node> of_node;
  std::span<uint32_t> filled;  // The sum of a cluster's sizes.
  uint32_t capacity = 0;       // At most 2^30. A larger node stays alone.
};

struct Propagated {
  int64_t moved = 0;
  int64_t crossing = 0;  // About how much of the edges' weight now joins two clusters.
};

// Moves each node to the cluster that most of its edges lead to, among those with room.
Propagated propagate(const Window& window, const Clusters& clusters, Random random, int threads);

// Joins nodes that are still alone, if they want the same full cluster or have no edges. Without
// this, the leaves of a hub and isolated nodes would never shrink. `waiting` has an entry for each
// node and one more, all -1 before a graph's first window.
void join_loners(const Window& window, const Clusters& clusters, std::span<Node> waiting,
                 Random random, int threads);

}  // namespace stoker::partition
