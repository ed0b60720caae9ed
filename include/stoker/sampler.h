// Multi-hop neighbour sampling on one CPU thread.
#pragma once

#include <memory>
#include <vector>

#include "stoker/buffer.h"
#include "stoker/sampling.h"

namespace stoker {

// Every buffer holds int64 values.
struct Sample {
  struct Nodes {
    Buffer ids;     // The seeds, then new nodes in the order first seen.
    Buffer groups;  // If disjoint: the seed that each node grew from, counted over all node sets.
  };
  struct Edges {
    Buffer index;  // [2, edges] local ids: sources, then ascending destinations.
    Buffer ids;    // Positions in the input that the CSC was built from.
    // The edges into node i are [offsets[i], offsets[i + 1]). It covers the nodes that were
    // expanded: those before the last hop, or all if the sample is induced.
    Buffer offsets;
  };

  std::vector<Nodes> nodes;  // By node set.
  std::vector<Edges> edges;  // By edge set.
  SampleSizes sizes;
  double sample_seconds = 0;
  double deduplicate_seconds = 0;
};

// Holds one thread's scratch memory, so calls must not overlap. Any number may share a graph.
class Sampler {
 public:
  // Throws `InputError` if the plan is inconsistent.
  explicit Sampler(SamplingPlan plan, std::shared_ptr<BufferPool> pool = BufferPool::create());
  ~Sampler();

  // Throws `InputError` for a seed out of range, damaged topology or a sample past `kMostSampled`,
  // and can be used again afterwards.
  Sample sample(const Request& request);

  // The same with edges from `source`, in place of the plan's.
  Sample sample(const Request& request, NeighborSource& source);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace stoker
