// How a CPU sampler gets edges that it cannot read in place, such as those on a disk or on another
// machine. A node's draw is a function of its list, the hop, its local id and its seed's time, so
// it can be made wherever the list is, for any part of a frontier.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <vector>

#include "stoker/sampling.h"

namespace stoker {

// Nodes to expand over one edge set, in any order.
struct Frontier {
  std::span<const int64_t> nodes;   // Rows of the CSC that is drawn from.
  std::span<const int64_t> locals;  // Their ids in the sample.
  std::span<const int64_t> times;   // Of the seeds that they grew from; empty without time.

  int64_t size() const { return std::ssize(nodes); }

  Frontier slice(int64_t first, int64_t count) const {
    return {nodes.subspan(first, count), locals.subspan(first, count),
            times.empty() ? times : times.subspan(first, count)};
  }
};

struct Hop {
  uint64_t key = 0;  // The request's.
  int round = 0;     // From 0. An induced sample has one more than it has hops, which takes all.
  std::vector<Frontier> frontiers;  // By edge set; empty where the fanout is 0.
  std::stop_token stop;             // The request's.
};

// The edges drawn for consecutive nodes of one frontier. The sampler drops excluded edges itself.
struct DrawnEdges {
  size_t edge_set = 0;
  int64_t first = 0;                 // The place of the first node in its frontier.
  std::span<const int64_t> counts;   // Of edges, by node.
  std::span<const int64_t> sources;  // By edge, as the CSC has them.
  std::span<const int64_t> ids;      // From the CSC's `edge_ids`, or else positions in it.
};

// Each sampler has its own, so calls do not overlap.
class NeighborSource {
 public:
  using Take = std::function<void(const DrawnEdges&)>;

  virtual ~NeighborSource() = default;

  // Called once for each round, even if all frontiers are empty. It hands `take` what it draws, in
  // the order of edge sets and frontiers, in pieces of any size that need last only for that call.
  // A piece may begin with the node that the one before it ended with.
  virtual void draw(const Hop& hop, const Take& take) = 0;
};

// Draws from the plan's own arrays. Its CSCs may have any selection of whole lists as their rows.
// `draw` throws `InputError` for damaged topology or a row out of range.
std::unique_ptr<NeighborSource> resident_source(SamplingPlan plan);

}  // namespace stoker
