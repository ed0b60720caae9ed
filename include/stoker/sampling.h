// What to sample and what comes back. A sample is a function of the plan and the request alone: it
// is the same on any thread and on the CPU and the GPU.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

#include "stoker/csc.h"

namespace stoker {

// The fanout that takes every edge.
inline constexpr int64_t kAllNeighbors = -1;

// The most nodes, and the most edges, in one sample. Local ids take 32 bits.
inline constexpr int64_t kMostSampled = (int64_t{1} << 31) - 1;

class NeighborSource;

struct EdgeSet {
  int source = 0;  // Node sets, by index.
  int destination = 0;
  CscView csc;
  std::vector<int64_t> fanouts;  // One per hop; the first is next to the seeds.
  // From `weigh_edges`, for draws in proportion to weight; null for uniform ones.
  const uint64_t* cumulative_weights = nullptr;
  // For LABOR, from `mark_repeats`; null if no edge repeats another.
  const uint32_t* repeats = nullptr;
  // From `order_by_time`, whose order `csc` must have; null if the edges are there at all times.
  const int64_t* times = nullptr;
  // An edge id that is not below this is damage.
  int64_t num_edge_ids = INT64_MAX;
};

// Which edges a seed's subgraph may take, at every hop: those that are no later than the seed.
struct TimeRules {
  bool strict = false;            // Nor those of the seed's own time.
  bool last = false;              // Draws only from the latest of them, as many as the fanout.
  std::optional<int64_t> window;  // Nor those that are earlier than the seed by more than this.
};

// Every option of a sampler. It owns no graph memory: that must outlive every sampler made from the
// plan, and stay unchanged.
struct SamplingPlan {
  std::vector<int64_t> num_nodes;  // By node set. A homogeneous graph has one.
  std::vector<EdgeSet> edge_sets;
  int hops = 0;
  bool replace = false;
  bool disjoint = false;  // Each seed grows a subgraph of its own.
  bool induced = false;   // Gives every edge among the sampled nodes, not the edges followed.
  bool labor = false;  // A hop's nodes agree on common neighbours. Not with weights or `replace`.
  std::optional<TimeRules> time;  // Needs `disjoint`.
  // For the CPU: if set, each sampler makes a source with it, and reads no array of an edge set.
  std::function<std::unique_ptr<NeighborSource>(const SamplingPlan&)> source;
};

struct Request {
  // By node set. They open the sample in this order, repeats included.
  std::vector<std::span<const int64_t>> seeds;
  // Empty, or by edge set: (destination, source) pairs, flattened and in ascending order.
  // An edge between such a pair is dropped if it is drawn, in any hop.
  std::vector<std::span<const int64_t>> excluded;
  uint64_t key = 0;  // Decides every draw.
  // If the plan has time: that of each seed, counted over all node sets.
  std::span<const int64_t> times;
  // Lets a source give up waiting, and throw.
  std::stop_token stop;
};

struct SampleSizes {
  std::vector<std::vector<int64_t>> nodes;  // By node set: the seeds, then the new nodes per hop.
  std::vector<std::vector<int64_t>> edges;  // By edge set: per hop, or one count if induced.
};

// The key of one batch of one epoch.
uint64_t batch_key(uint64_t seed, uint64_t epoch, uint64_t index);

// Fills `order` with a uniformly random permutation of 0 to its size - 1.
void shuffle_epoch(uint64_t seed, uint64_t epoch, std::span<int64_t> order);

// Gives each seed to a rank, `quotas[r]` of them to rank r, so that the ranks' work is in
// proportion to their quotas. The quotas add up to the number of seeds.
void deal_by_work(std::span<const int64_t> work, std::span<const int64_t> quotas,
                  std::span<int64_t> owners);

}  // namespace stoker
