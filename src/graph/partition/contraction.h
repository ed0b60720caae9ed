// Builds the graph between clusters by a counting sort, in as many passes as memory requires.
#pragma once

#include "graph/partition/window.h"

namespace stoker::partition {

// An edge from u to v becomes one from v's cluster to u's, unless these are the same. So a graph
// with every edge's reverse stays one, and another, with no clusters, is turned round.
struct Contraction {
  std::span<const Node> clusters;  // By node. Empty if each node is its own.
  // Weights are divided by this and rounded at random, alike in both directions. Edges left with
  // none are dropped: on graphs without locality, contracting alone removes too few.
  uint32_t divisor = 1;
  Random random{0};
};

struct Edge {
  Node neighbor;
  uint32_t weight;
};

// Adds to the length of each cluster's list.
void count_edges(const Window& window, const Contraction& contraction, std::span<int64_t> lengths,
                 int threads);

// Appends to the lists of the clusters from `first` on, in no fixed order. Each has a cursor into
// `edges`. Throws `InputError` if they outgrow it, for then the graph has changed since the count.
void deal_edges(const Window& window, const Contraction& contraction, Node first,
                std::span<int64_t> cursors, std::span<Edge> edges, int threads);

// Sorts the lists that `offsets` cut `edges` into, joins repeated edges, and closes the gaps. The
// first offset stays; the others are rewritten.
void merge_edges(std::span<int64_t> offsets, std::span<Edge> edges, int threads);

}  // namespace stoker::partition
