// The lists of some consecutive nodes. A partitioner sees a graph one window at a time, so that
// its memory follows the nodes and not the edges.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

#include "core/prefetch.h"
#include "core/random.h"
#include "core/threads.h"

namespace stoker::partition {

using Node = int32_t;  // The nodes of all sets share one numbering.
using Part = uint8_t;

// What one edge set adds to a window's lists.
struct Slice {
  std::span<const int64_t> offsets;   // One more than the nodes. The first need not be 0.
  std::span<const Node> neighbors;    // Counted from `first_source`.
  std::span<const uint32_t> weights;  // Empty if all are 1.
  Node first_source = 0;
  Node num_sources = 0;
};

// Views its slices' arrays.
class Window {
 public:
  // The window is [first, first + size) of `num_nodes`. Throws `InputError` for an offset or a
  // neighbour that is out of range, so that nothing else need check.
  Window(Node num_nodes, Node first, Node size, std::vector<Slice> slices);

  Node num_nodes() const { return num_nodes_; }
  Node first() const { return first_; }
  Node end() const { return first_ + size_; }
  Node size() const { return size_; }
  const std::vector<Slice>& slices() const { return slices_; }

  std::span<const Node> list(const Slice& slice, Node node) const {
    const int64_t* const at = &slice.offsets[node - first_];
    return slice.neighbors.subspan(at[0] - slice.offsets[0], at[1] - at[0]);
  }

  size_t degree(Node node) const {
    size_t total = 0;
    for (const Slice& slice : slices_) total += list(slice, node).size();
    return total;
  }

  // Calls `visit(neighbor, weight)` for each edge into a node.
  template <class Visit>
  void for_each_edge(Node node, Visit&& visit) const {
    for (const Slice& slice : slices_) {
      const Node base = slice.first_source;
      if (slice.weights.empty()) {
        for (const Node neighbor : list(slice, node)) visit(base + neighbor, uint32_t{1});
      } else {
        const uint32_t* weight =
            slice.weights.data() + (slice.offsets[node - first_] - slice.offsets[0]);
        for (const Node neighbor : list(slice, node)) visit(base + neighbor, *weight++);
      }
    }
  }

  // Calls `task(begin, end)` on ranges of nodes that cover the window.
  template <class Task>
  void in_parallel(int threads, Task&& task) const {
    parallel_ranges(size_, kNodesPerTask, threads, [&](int64_t begin, int64_t end) {
      task(static_cast<Node>(first_ + begin), static_cast<Node>(first_ + end));
    });
  }

  // Lets each node move once, with the same result on any number of threads. The nodes are dealt
  // at random into turns. In a turn, copies of `propose` run in parallel and change nothing but
  // themselves; then `commit(node, proposal)` runs in order. Few neighbours share a turn, so few
  // decide on what the other is about to change. `labels` are what `propose` reads of neighbours.
  template <class Label, class Propose, class Commit>
  void take_turns(std::span<Label> labels, Random random, int threads, const Propose& propose,
                  Commit&& commit) const {
    std::vector<std::vector<Node>> turns(kTurns);
    for (Node node = first_; node < end(); ++node) {
      turns[random.below(kTurns, node)].push_back(node);
    }
    std::vector<std::invoke_result_t<Propose&, Node>> proposals;
    for (const std::vector<Node>& nodes : turns) {
      proposals.resize(nodes.size());
      parallel_ranges(std::ssize(nodes), kNodesPerTask, threads, [&](int64_t begin, int64_t end) {
        Propose own = propose;
        for (int64_t i = begin; i < end; ++i) {
          if (i + kAhead < end) prefetch_list(nodes[i + kAhead]);
          if (i + 1 < end) prefetch_labels(nodes[i + 1], labels.data());
          proposals[i] = own(nodes[i]);
        }
      });
      for (size_t i = 0; i < nodes.size(); ++i) commit(nodes[i], proposals[i]);
    }
  }

 private:
  static constexpr int64_t kNodesPerTask = 256;
  static constexpr int64_t kTurns = 8;
  static constexpr int64_t kAhead = 4;

  // A turn skips most lists, so the hardware cannot foresee where the next one begins.
  [[gnu::always_inline]] void prefetch_list(Node node) const {
    constexpr size_t kLine = 64 / sizeof(Node), kMost = 8 * kLine;
    for (const Slice& slice : slices_) {
      const std::span<const Node> neighbors = list(slice, node);
      for (size_t at = 0; at < std::min(neighbors.size(), kMost); at += kLine) {
        __builtin_prefetch(&neighbors[at]);
      }
    }
  }

  template <class Label>
  [[gnu::always_inline]] void prefetch_labels(Node node, const Label* labels) const {
    for (const Slice& slice : slices_) {
      const Label* const first = labels + slice.first_source;
      for (const Node neighbor : list(slice, node)) prefetch_to_l2(first + neighbor);
    }
  }

  Node num_nodes_;
  Node first_;
  Node size_;
  std::vector<Slice> slices_;
};

// Summed over a graph's windows, modulo 2^64, this is 0 if each edge has its reverse as often as
// itself, and otherwise almost never.
uint64_t skew(const Window& window, int threads);

struct Cut {
  int64_t edges = 0;  // Between two parts.
  int64_t loops = 0;  // Which no partition can cut.
};

Cut count_cut(const Window& window, std::span<const Part> owners, int threads);

}  // namespace stoker::partition
